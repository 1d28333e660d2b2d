"""Holds all that changes during one call: its budget, its route, and the attempts so far."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from shield_core._loop.configurable import raise_for_clash, settle
from shield_core._loop.routes import INSTRUCTED
from shield_core._loop.send import RequestSender
from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import ChooseExamples, Flow, Preview, Run
from shield_core._loop.streaming import Previews, StreamBuffer
from shield_core._loop.targets import Allowance, AttemptResult, Plan
from shield_core._loop.tools import ToolCalls
from shield_core._prompt.feedback import as_text, repair_turns
from shield_core._prompt.few_shot import FewShot
from shield_core._providers.responses import finish_of
from shield_core._providers.vendors import ModelInfo
from shield_core._read.result import ParseResult
from shield_core._read.tool_arguments import Tool
from shield_core._read.tool_calls import Toolbox
from shield_core._report.events import Event, EventName, event_about
from shield_core._types.errors import AbortedCall
from shield_core._types.issues import Suspicion
from shield_core._types.messages import NO_REPLY, Delta, History, Reply, Turn, Usage
from shield_core._types.options import Settings
from shield_core._types.results import Attempt

if TYPE_CHECKING:
    from shield_core._loop.outcome import Outcome  # noqa: F401


class Budget:
    """Counts the requests that may follow the first."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.left: dict[Allowance, int] = {
            "max_repairs": settings.max_repairs,
            "split_calls": settings.split_calls,
        }
        self._retries_of_part = 0

    def objection(self, allowance: Allowance, spent: Usage) -> str | None:
        """Say why no further request may be made, or return None if one may."""
        if not self.left[payer := self._payer(allowance)]:
            return f"{payer}={getattr(self._settings, payer)} allows no further request."
        return self.token_objection(spent)

    def token_objection(self, spent: Usage) -> str | None:
        """Say why `token_budget` allows no further request, or return None if it does."""
        tokens = self._settings.token_budget
        if tokens is not None and spent.partial:
            return "The model reported no usage, so token_budget cannot be kept."
        if tokens is not None and spent.total_tokens >= tokens:
            return f"token_budget={tokens} is spent."
        return None

    def pay(self, allowance: Allowance) -> None:
        self.left[self._payer(allowance)] -= 1
        is_new_part = allowance == "split_calls"
        self._retries_of_part = (
            self._settings.max_repairs if is_new_part else max(self._retries_of_part - 1, 0)
        )

    def _payer(self, allowance: Allowance) -> Allowance:
        """Return the option that pays. After `max_repairs`, `split_calls` pays for a part's retries."""
        return "split_calls" if self._retries_of_part and not self.left["max_repairs"] else allowance


class AttemptLog:
    """Keeps one call's attempts, and builds its events from them."""

    def __init__(self, spec: OutputSpec, model_name: str = "", session_id: str | None = None) -> None:
        self._spec, self._model_name, self._session_id = spec, model_name, session_id
        self._started = time.monotonic()
        self.earlier_turns: list[Turn] = []  # Every reply and feedback turn before the last reply.
        self.attempts: list[Attempt] = []
        self.usage = Usage()
        self.last = NO_REPLY
        self._first_attempts: list[Attempt] = []  # Not retries. A document has one for each chunk.

    def add(self, route: str, reply: Reply, feedback: str | None = None) -> None:
        """Record an answered request, and the feedback on the reply before it. `set_result` completes it."""
        if self.attempts:
            self.earlier_turns += repair_turns(self.last, feedback) if feedback else as_text(self.last)
            self.attempts[-1] = replace(self.attempts[-1], feedback=feedback)
        spent = Usage() if reply.is_cached else reply.usage
        self.usage = self.usage + spent if self.attempts else spent
        self.last = reply
        shown = None if self._spec.is_private else reply.content
        self.attempts.append(Attempt(route, shown, reply.finish_reason, [], None, spent))
        self._first_attempts = self._first_attempts or self.attempts[:1]

    def add_part(self, part: "AttemptLog", *, is_retry: bool) -> None:
        """Add the attempts of the call that read one chunk of a document."""
        if part.attempts:
            self.earlier_turns += (*as_text(self.last), *part.earlier_turns)
            self.attempts += part.attempts
            self.usage += part.usage
            self.last = part.last
            self._first_attempts += () if is_retry else part._first_attempts

    def set_result(self, attempt: AttemptResult) -> None:
        result = attempt.result
        if result.repairs or result.kind:
            failure = self._spec.failure(result, attempt.validator)
            self.attempts[-1] = replace(self.attempts[-1], repairs=result.repairs, error=failure)

    def abort(self, route: str, error: BaseException) -> Event:
        """Return the last event of a call that an exception has ended, and leave its cost for `to_row`."""
        AbortedCall(len(self.attempts), self.usage, self._spec.is_private).attach_to(error)
        return self.event("repair.failed", route, None, type(error).__name__)

    def event(
        self, name: EventName, route: str, attempt: AttemptResult | None, exception: str | None = None
    ) -> Event:
        is_about_tool = attempt and not attempt.is_about_value
        is_answered = name != "repair.attempt" and not exception
        first_tokens = sum(each.usage.total_tokens for each in self._first_attempts)
        return event_about(
            name,
            attempt.validator if attempt and is_about_tool else self._spec.validator,
            attempt.result if attempt else ParseResult(),
            attempt=len(self.attempts) - (len(self._first_attempts) if is_answered else 0),
            route=route,
            session_id=self._session_id,
            usage=self.usage,
            repair_tokens=self.usage.total_tokens - first_tokens,
            model=self._model_name,
            exception=exception,
            seconds=time.monotonic() - self._started,
        )


class Call(Run["Outcome"]):
    """Holds the state of one call, and sends its requests. A subclass says in `flow` what it asks for."""

    def __init__(
        self,
        spec: OutputSpec,
        model: ModelInfo,
        history: History,
        options: Mapping[str, Any],
        tools: Sequence[Tool] = (),
    ) -> None:
        settings = spec.settings
        self.spec, self.model, self.history = spec, model, history
        self.listeners, self.checks = settings.listeners, settings.checks
        options, self.other_meanings = settle(spec, history, options) if options else ({}, {})
        self.session_id: str | None = options.get("session_id") or settings.session_id
        self.source: str | None = (options.get("source") or settings.source) if spec.wants_value else None
        source = (self.source or history.source) if spec.wants_value else None
        self.context = spec.context(source, options.get("context"))

        self.tools: ToolCalls | None = None  # The caller's. The model may call them whatever it is asked for.
        self.buffer: StreamBuffer | None = None
        if tools or model.other_tools or not spec.wants_value:
            toolbox = Toolbox(tools, settings, history, model.tool_choice)
            is_checked = not spec.wants_value or (bool(tools) and settings.check_tools)
            self.tools = ToolCalls(
                spec, self.context, toolbox=toolbox, is_checked=is_checked, runs_tools=model.runs_tools
            )
            self.buffer = StreamBuffer(spec, toolbox.tools) if is_checked else None
        self.previews = Previews(spec) if settings.partials else None

        self.budget = Budget(settings)
        self.sender = RequestSender(spec, model, history)
        self.log = AttemptLog(spec, model.name, self.session_id)
        self.asked_about: set[str] = set()  # The subjects of the suspicions that the model has been told of.

    @property
    def can_retry(self) -> bool:
        return self.model.can_be_asked and not self.objection("max_repairs")

    @property
    def spent(self) -> Usage:
        """The tokens that count against `token_budget`."""
        return self.log.usage

    def objection(self, allowance: Allowance) -> str | None:
        return self.budget.objection(allowance, self.spent)

    def choose_examples(self, text: str | None = None) -> Flow[FewShot]:
        """Return the worked examples for this call's input, which by default is its last user message."""
        choose = self.spec.settings.few_shot
        if not callable(choose):
            return self.spec.few_shot
        inputs = [
            "\n".join(each.texts)
            for each in self.history.messages
            if each.role == "user" and not each.is_feedback
        ]
        # Some models sign their thinking over the start of the request, so later turns must not change it.
        usual = inputs[:1] if self.sender.is_pinned else inputs[-1:]
        return FewShot.of((yield ChooseExamples(choose, text or "".join(usual))), self.spec.example_data)

    def send(self, plan: Plan) -> Flow[AttemptResult]:
        """Send one request, and parse the reply. Only a request that is answered is paid for."""
        if plan.cause:
            yield self.log.event("repair.attempt", self.sender.route, plan.cause)
        if self.previews:
            self.previews.begin(plan.target, attempt=len(self.log.attempts))
        sent = yield from self.sender.send(plan, self.spent)
        target, reply, route = plan.target, sent.reply, sent.route
        self.log.add(route, reply, plan.feedback)
        if plan.cause:
            self.budget.pay(plan.allowance)
        self.asked_about |= {issue.subject for issue in plan.issues if isinstance(issue, Suspicion)}

        finish = finish_of(reply.finish_reason, self.model.stop_sequences, has_calls=bool(reply.calls))
        if self.tools and not self.tools.is_answer(reply, route):
            target = self.tools
        result = target.parse(reply, finish, sent.context)
        if self.other_meanings:
            raise_for_clash(self.other_meanings, target, result)
        return AttemptResult(plan, finish=finish, result=result, **sent._asdict())

    def record(self, attempt: AttemptResult) -> None:
        self.log.set_result(attempt)
        self.sender.learn_from(attempt)

    def preview(self, delta: Delta) -> Iterable[Preview]:
        if self.buffer is None:
            return self.previews.feed(delta, self.sender.wrapper) if self.previews else ()
        if self.log.attempts:  # The words of a retry would repeat those that have been shown.
            return ()
        # Where the prompt asks for the value, any text may turn out to be part of the answer.
        self.buffer.holds_the_rest |= self.spec.wants_value and self.sender.route in INSTRUCTED
        return self.buffer.feed(delta)

    def restart_preview(self) -> None:
        if self.buffer:
            self.buffer.restart()

    def aborted(self, error: BaseException) -> Event | None:
        if not (self.spec.wants_value or self.log.attempts):  # An agent's own request failed.
            return None
        return self.log.abort(self.sender.route, error)
