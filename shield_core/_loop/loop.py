"""The loop: a generator that yields requests and is sent replies. Every retry decision is made here.

What bounds it:
- an answered call after the first uses one of `max_repairs`, or during a split one of `split_calls`;
- a rejected request uses up one of at most four routes, or ends the asking for a stream's usage;
- no call starts once `token_budget` is spent.
"""

import json
from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import Any

from shield_core._extract.partials import Partial, PartialReader
from shield_core._loop.channel import Model, Request
from shield_core._loop.ledger import Ledger, Outcome
from shield_core._loop.limits import raised_limit
from shield_core._loop.question import Question, follow_up
from shield_core._loop.replies import read_parts, read_real_call, read_reply
from shield_core._loop.requests import request_for, wrapper_key
from shield_core._loop.routes import Ladder
from shield_core._loop.split import Split, can_split
from shield_core._prompt.brief import Brief
from shield_core._prompt.feedback import as_text, repair_turns, without_feedback
from shield_core._providers.finish import classify
from shield_core._providers.rejections import Rejection, rejection, rejects_usage_option
from shield_core._providers.wire import wire_schema
from shield_core._read.judge import Reading
from shield_core._read.reader import Reader
from shield_core._records.attempts import Attempts
from shield_core._records.exchange import Finish, Reply
from shield_core._records.verdict import FailureKind
from shield_core._watch.events import Event, EventName

Step = Request | Event | Partial
Flow = Generator[Step, Any, Outcome]
Steps = Generator[Step, Any, None]


class _GiveUp(Exception):
    """Its text tells the caller why no further call was made."""


class Call:
    """One run of the loop. `inputs` are the texts of the caller's messages."""

    def __init__(
        self,
        reader: Reader,
        model: Model,
        *,
        inputs: Iterable[str] = (),
        context: Any = None,
        source: str | None = None,
        session_id: str | None = None,
    ) -> None:
        self.reader, self.model, self.settings = reader, model, reader.settings
        source = source or self.settings.source or "\n".join(map(without_feedback, inputs))
        self._judge = Brief(reader).judge(context, source)
        self._ladder = Ladder(
            model, reader.contract, self.settings.route if self.settings.enabled else "auto"
        )
        self._ledger = Ledger(reader, model.name, session_id or self.settings.session_id)
        self._question, self._reading = Question(), Reading()
        self._repairs_left = self.settings.max_repairs
        self._limit: int | None = None
        self._limit_is_untried = self._has_split = False
        self._wants_usage = True

    def flow(self) -> Flow:
        if not self.settings.enabled:
            reply = yield Request("text", wire_schema(self.reader.contract))
            self._ledger.record("text", reply, Reading())
            return self._ledger.outcome(Reading(value=reply.text))
        why_stopped = ""
        try:
            yield from self._attempt()
            while self._reading.kind:
                yield from self._recover()
        except _GiveUp as stop:
            why_stopped = str(stop)
        name: EventName = "repair.failed" if self._reading.kind else "repair.success"
        outcome = self._ledger.outcome(self._reading, why_stopped)
        if not outcome.is_only_tool_use:  # An agent's ordinary steps would water down the repair rate.
            yield self._ledger.event(name, self._reading, self._ladder.route)
        return outcome

    def aborted(self, error: BaseException) -> Event:
        """The last event of a call that an exception or a cancellation ends."""
        return self._ledger.event("repair.failed", Reading(), self._ladder.route, type(error).__name__)

    def partial_reader(self) -> PartialReader | None:
        """A reader of the snapshots in the reply that is about to stream, if any are wanted."""
        if not (self.settings.partials and self.settings.enabled) or self._question.patch:
            return None
        contract = self.reader.contract
        return PartialReader(len(self._ledger.attempts), contract.types, contract.names, self._wrapper)

    # Deciding what comes next.

    def _recover(self) -> Steps:
        kind, finish = self._reading.kind, classify(self._ledger.last.finish_reason)
        is_hopeless = kind in (FailureKind.REFUSAL, FailureKind.TOO_LARGE) or finish is Finish.CONTEXT_FULL
        if is_hopeless or not self.model.can_be_asked:
            raise _GiveUp
        if finish is Finish.LIMIT:
            yield from self._recover_from_cut()
            return
        was_uninstructed = self.settings.instructions and not self._instructs
        if kind is FailureKind.NO_JSON and not (was_uninstructed or self.settings.retry_no_json):
            raise _GiveUp("Set retry_no_json=True to ask again after such a reply.")
        self._spend_repair()
        if was_uninstructed:
            self._ladder.check_promise(self._ledger.last, self._reading)
        if was_uninstructed and kind is FailureKind.NO_JSON:  # It was never told to write JSON.
            self._ledger.carry_on(as_text(self._ledger.last))
        else:
            self._give_feedback()
        yield from self._attempt()

    def _recover_from_cut(self) -> Steps:
        limit = raised_limit(self.model, self._limit, self._ledger.last, self.settings.max_output_tokens)
        may_split = self.settings.split_calls and not (self._question.patch or self.model.own_format)
        if not (limit and self._repairs_left) and may_split and can_split(self.reader.contract):
            yield from self._split()
            return
        if not limit:
            raise _GiveUp("The limit cannot be raised. Allow more output tokens, or set split_calls.")
        self._spend_repair()
        self._limit, self._limit_is_untried = limit, True
        self._ledger.carry_on(as_text(self._ledger.last))
        yield from self._attempt()

    def _give_feedback(self) -> None:
        strategy, reply = self.settings.repair_strategy, self._ledger.last
        if strategy == "auto" and self._has_split:  # The whole value is known not to fit.
            strategy = "fields"
        elif strategy == "auto" and self.model.own_format:  # The bound format demands the whole value.
            strategy = "reply"
        offers_tools = self._ladder.route == "tool" or self.model.other_tools
        self._question = follow_up(
            self.reader, self._question, reply, self._reading, strategy=strategy, offers_tools=offers_tools
        )
        self._ledger.carry_on(repair_turns(reply, self._question.feedback), self._question.feedback)

    def _split(self) -> Steps:
        if self._has_split:
            raise _GiveUp("The value was cut again after a split.")
        self._has_split, split, cut = True, Split(self.reader.contract), self._reading
        calls_left = self.settings.split_calls
        while split.groups:
            self._reading = cut  # Should the split stop here, the cut is the call's failure.
            if len(split.groups) > calls_left:
                raise _GiveUp(f"split_calls={self.settings.split_calls} is not enough to get every field.")
            self._check_budget()
            calls_left -= 1
            self._question = split.question()
            self._ledger.carry_on(
                [*as_text(self._ledger.last), *self._question.turns], self._question.feedback
            )
            yield from self._attempt()
            if self._reading.json is not None:
                split.accept(self._reading.json)
            elif self._reading.kind is FailureKind.REFUSAL or not split.halve():
                raise _GiveUp(f"The split stopped at {', '.join(split.groups[0])}.")
        self._reading = yield from self._validate_merged(self._reading, len(self._ledger.attempts) - 1)
        self._ledger.amend(self._reading)

    def _spend_repair(self) -> None:
        if not self._repairs_left:
            raise _GiveUp(f"max_repairs={self.settings.max_repairs} allows no further call.")
        self._check_budget()
        self._repairs_left -= 1

    def _check_budget(self) -> None:
        budget, spent = self.settings.token_budget, Attempts(self._ledger.attempts).usage
        if budget is not None and spent.partial:
            raise _GiveUp("The model reported no usage, so token_budget cannot be kept.")
        if budget is not None and spent.total_tokens >= budget:
            raise _GiveUp(f"token_budget={budget} is spent.")

    # Asking and reading.

    @property
    def _instructs(self) -> bool:
        # Feedback always comes with them: the server may be enforcing a schema that the model never saw.
        return self.settings.instructions and (self._ladder.instructs or bool(self._question.turns))

    @property
    def _shows_schema(self) -> bool:
        return self.settings.instructions and self.model.hides_schema and self._ladder.route == "native"

    @property
    def _wrapper(self) -> str | None:
        return wrapper_key(self.reader.contract, self.model, self._ladder.route)

    def _attempt(self) -> Steps:
        if self._ledger.attempts:
            yield self._ledger.event("repair.attempt", self._reading, self._ladder.route)
        request, reply = yield from self._ask()
        if self.model.other_tools and not all(request.wire.is_named(call.name) for call in reply.calls):
            reading = read_real_call(reply, is_welcome=self.model.runs_tools)
        elif patch := self._question.patch:
            reading = read_parts(self.reader, reply, patch, self._wrapper)
            if reading.json is not None and not patch.may_omit:
                reading = yield from self._validate_merged(reading, len(self._ledger.attempts))
        else:
            reading = read_reply(self.reader, replace(self._judge, wrapper=self._wrapper), reply)
        if reading.kind not in (FailureKind.NO_JSON, FailureKind.REFUSAL):
            self._ladder.remember()
        self._ledger.record(request.route, reply, reading)
        self._reading = reading

    def _ask(self) -> Generator[Step, Any, tuple[Request, Reply]]:
        """Send the question, stepping down for as long as the server rejects the route."""
        rejected: list[Exception] = []
        while True:
            request = request_for(
                self.reader,
                self._question,
                self._ladder.route,
                wrapper=self._wrapper,
                instructs=self._instructs,
                shows_schema=self._shows_schema,
                limit=self._limit,
            )
            try:
                reply = yield replace(request, wants_usage=self._wants_usage)
            except Exception as error:
                if self._wants_usage and rejects_usage_option(error):
                    self._wants_usage = False
                    continue
                if not (refused := rejection(error)):
                    raise
                rejected.append(error)
            else:
                self._limit_is_untried = False
                return request, reply
            if refused is Rejection.LASTING and self._limit_is_untried:
                raise _GiveUp(f"The server rejected a higher limit, of {self._limit} tokens.")
            if not self._ladder.step_down(refused):
                raise rejected[0]

    def _validate_merged(self, merged: Reading, attempt: int) -> Generator[Step, Any, Reading]:
        text = merged.json or ""
        if self.settings.partials:
            yield Partial(json.loads(text), attempt)
        return replace(self.reader.read(text, Finish.STOP, self._judge), repairs=merged.repairs)
