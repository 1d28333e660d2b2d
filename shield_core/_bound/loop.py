"""The loop: a generator that yields requests and is sent replies. Every retry decision is made here.

What bounds it:
- an answered call after the first uses one of `max_repairs`, or during a split one of `split_calls`;
- a rejected request uses up one of at most four routes;
- no call starts once `token_budget` is spent.
"""

import json
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any

from shield_core._attempts import Attempts
from shield_core._bound.ledger import Ledger, Outcome
from shield_core._bound.limits import raised_limit
from shield_core._bound.rejections import Rejection, rejection
from shield_core._bound.replies import read_parts, read_real_call, read_reply
from shield_core._bound.routes import Ladder
from shield_core._exchange import Model, Reply, Request, Turn
from shield_core._extract.finish import Finish, classify
from shield_core._extract.partials import Partial, PartialReader
from shield_core._instruct.wire import WRAPPER_KEY, to_wire, wire_schema
from shield_core._read.judge import Reading
from shield_core._read.reader import Reader
from shield_core._repair.feedback import (
    MAX_ISSUES,
    TOO_LONG,
    WHOLE_VALUE,
    as_text,
    feedback,
    repair_turns,
    without_feedback,
)
from shield_core._repair.patch import Patch
from shield_core._validate.shape import declares_open_keys, types_in
from shield_core._verdict import FailureKind, Flaw
from shield_core._watch.events import Event

Step = Request | Event | Partial
Flow = Generator[Step, Any, Outcome]

_LARGE_VALUE = 2048


class _GiveUp(Exception):
    """Its text tells the caller why no further call was made."""


@dataclass(frozen=True)
class _Question:
    turns: tuple[Turn, ...] = ()
    patch: Patch | None = None
    flaws: tuple[Flaw, ...] = ()  # What the question is meant to mend.
    repeats: int = 0


class Call:
    """One run of the loop."""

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
        self._judge = reader.judge(context, source)
        self._ladder = Ladder(
            model, reader.contract, self.settings.route if self.settings.enabled else "auto"
        )
        self._ledger = Ledger(reader, model.name, session_id or self.settings.session_id)
        self._question = _Question()
        self._reading = Reading()
        self._repairs_left = self.settings.max_repairs
        self._limit: int | None = None
        self._limit_is_untried = self._has_split = False

    def flow(self) -> Flow:
        why_stopped = ""
        if not self.settings.enabled:
            reply = yield Request("text", wire_schema(self.reader.contract))
            self._ledger.record("text", reply, Reading())
            return self._ledger.outcome(Reading(value=reply.text))
        try:
            yield from self._attempt()
            while self._reading.kind:
                if (yield from self._prepare_next()):
                    yield self._ledger.event("repair.attempt", self._reading, self._ladder.route)
                    yield from self._attempt()
        except _GiveUp as stop:
            why_stopped = str(stop)
        name = "repair.failed" if self._reading.kind else "repair.success"
        yield self._ledger.event(name, self._reading, self._ladder.route)
        return self._ledger.outcome(self._reading, why_stopped)

    def aborted(self, error: BaseException) -> Event:
        """The last event of a call that an exception or a cancellation ends."""
        return self._ledger.event("repair.failed", Reading(), self._ladder.route, type(error).__name__)

    def partial_reader(self) -> PartialReader | None:
        """A reader of the snapshots in the reply that is about to stream, if any are wanted."""
        if not (self.settings.partials and self.settings.enabled) or self._question.patch:
            return None
        contract, wrapper = self.reader.contract, self._wrapper()
        types = types_in(contract.shape.top) or {"object", "array"}
        openers = "{" * ("object" in types or bool(wrapper and "array" in types)) + "[" * ("array" in types)
        names = contract.names or ({wrapper} if wrapper and "object" not in types else set())
        return PartialReader(len(self._ledger.attempts), openers, names, wrapper)

    # Asking and reading.

    def _attempt(self) -> Generator[Step, Any, None]:
        request, reply = yield from self._ask()
        calls_real_tool = self.model.other_tools and any(
            call.name != request.wire.name for call in reply.calls
        )
        if calls_real_tool:
            reading = read_real_call(reply, is_welcome=self.model.runs_tools)
        elif patch := self._question.patch:
            reading = read_parts(
                self.reader, reply, patch, WRAPPER_KEY if self._wraps(request.route) else None
            )
            if reading.json is not None and not patch.may_omit:
                reading = yield from self._whole(reading)
        else:
            reading = read_reply(self.reader, replace(self._judge, wrapper=self._wrapper()), reply)
        if reading.kind not in (FailureKind.NO_JSON, FailureKind.REFUSAL):
            self._ladder.remember()
        self._ledger.record(request.route, reply, reading)
        self._reading = reading

    def _ask(self) -> Generator[Step, Any, tuple[Request, Reply]]:
        rejected: list[Exception] = []
        while True:
            request = self._request()
            try:
                reply = yield request
            except Exception as error:
                refused = rejection(error)
                if refused is Rejection.LASTING and self._limit_is_untried:
                    raise _GiveUp(f"The server rejected a higher limit, of {self._limit} tokens.") from None
                rejected.append(error)
                if refused and self._ladder.step_down(refused):
                    continue
                if not refused:
                    raise
            else:
                self._limit_is_untried = False
                return request, reply
            raise rejected[0]

    def _request(self) -> Request:
        contract, question, route = self.reader.contract, self._question, self._ladder.route
        wire = wire_schema(contract)
        if question.patch:
            wire = to_wire(question.patch.schema(contract.public_shape), contract.title)
        # A re-ask always has them: the server may be enforcing a schema that the model never saw.
        instructs = self.settings.instructions and (self._ladder.instructs or bool(question.turns))
        instructions = (
            self.reader.instructions(None if question.patch else self._wrapper()) if instructs else ""
        )
        return Request(route, wire, instructions, question.turns, self._limit)

    def _wraps(self, route: str) -> bool:
        contract = self.reader.contract
        if self.model.own_format or route == "text":
            return False
        if route == "json_mode":  # It promises an object, and asks for no particular one.
            return "object" not in (types_in(contract.shape.top) or {"object"})
        return wire_schema(contract).wrapped

    def _wrapper(self) -> str | None:
        return WRAPPER_KEY if self._wraps(self._ladder.route) else None

    def _whole(self, merged: Reading) -> Generator[Step, Any, Reading]:
        reading = self.reader.read(merged.json or "", Finish.STOP, self._judge)
        reading.repairs = merged.repairs
        if self.settings.partials and reading.json:
            yield Partial(json.loads(reading.json), len(self._ledger.attempts))
        return reading

    # Deciding what comes next.

    def _prepare_next(self) -> Generator[Step, Any, bool]:
        """Set up the next question, or give up. False if a split has been made instead."""
        kind, finish = self._reading.kind, classify(self._ledger.last.finish_reason)
        is_hopeless = kind in (FailureKind.REFUSAL, FailureKind.TOO_LARGE) or finish is Finish.CONTEXT_FULL
        if is_hopeless or not self.model.can_be_asked:
            raise _GiveUp
        if finish is Finish.LIMIT:
            limit = raised_limit(self.model, self._limit, self._ledger.last, self.settings.max_output_tokens)
            if not (limit and self._repairs_left) and self._can_split():
                yield from self._split()
                return False
            if not limit:
                raise _GiveUp("The limit cannot be raised. Allow more output tokens, or set split_calls.")
            self._spend_repair()
            self._limit, self._limit_is_untried = limit, True
            self._ledger.carry_on(as_text(self._ledger.last))
            return True
        was_instructed = self._ladder.instructs or self._question.turns or not self.settings.instructions
        if kind is FailureKind.NO_JSON and not was_instructed:
            self._spend_repair()
            self._ladder.note_ignored(step_down=True)
            self._ledger.carry_on(as_text(self._ledger.last))
            return True
        if kind is FailureKind.NO_JSON and not self.settings.retry_no_json:
            raise _GiveUp("Set retry_no_json=True to ask again after such a reply.")
        self._spend_repair()
        if not was_instructed and self._route_was_ignored():
            self._ladder.note_ignored(step_down=self._ladder.route == "tool")
        self._question = self._follow_up()
        return True

    def _route_was_ignored(self) -> bool:
        if self._ladder.route == "tool":
            return not self._ledger.last.calls
        return any(repair.code in ("fence", "prose") for repair in self._reading.repairs)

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

    def _follow_up(self) -> _Question:
        asked, reading, reply = self._question, self._reading, self._ledger.last
        flaws = tuple(reading.flaws)
        if asked.patch and reading.json is None:  # No parts came, so the value's own flaws still stand.
            patch, flaws = asked.patch, asked.flaws
        repeats = asked.repeats + 1 if _gist(flaws) == _gist(asked.flaws) else 0
        if not (asked.patch and reading.json is None):
            patch = self._patch_for(reading, repeated=bool(repeats))
        issues = [self.reader.issue(flaw) for flaw in dict.fromkeys((*reading.flaws, *flaws))]
        request = patch.request(self.reader.contract.public_shape) if patch else WHOLE_VALUE
        message = feedback(issues, request, repeats)
        turns = repair_turns(reply, message)
        self._ledger.carry_on(turns, message)
        if not self.settings.include_previous_output:
            turns = [Turn("user", message)]
        elif patch and len(patch.json) > _LARGE_VALUE:
            turns = [Turn("assistant", patch.excerpt()), Turn("user", message)]
        elif asked.patch:  # The reply was only a part, and the issues are about the whole.
            turns = [Turn("assistant", patch.json if patch else reading.json or ""), Turn("user", message)]
        elif reply.calls and self._ladder.route != "tool" and not self.model.other_tools:
            turns = [*as_text(reply), Turn("user", message)]
        return _Question(tuple(turns), patch, flaws, repeats)

    def _patch_for(self, reading: Reading, *, repeated: bool) -> Patch | None:
        strategy = self.settings.repair_strategy
        if reading.kind is not FailureKind.SCHEMA or reading.json is None or len(reading.flaws) > MAX_ISSUES:
            return None
        is_large = self._has_split or len(reading.json.encode()) > _LARGE_VALUE
        if strategy == "reply" or (strategy == "auto" and not (is_large or repeated)):
            return None
        if self.model.own_format and strategy == "auto":  # The bound format demands the whole value.
            return None
        patch = Patch.for_flaws(reading.json, reading.flaws)
        is_private = not self.settings.include_previous_output
        if patch and is_private and any(self.reader.masked(path) != path for path in patch.paths):
            return None
        return patch

    # The split.

    def _can_split(self) -> bool:
        top = self.reader.contract.shape.top
        is_plain_object = not any(
            declares_open_keys(node) or node.keys() & {"anyOf", "oneOf"} for node in top
        )
        is_first = not (self._has_split or self._question.patch or self.model.own_format)
        return (
            is_first
            and self.settings.split_calls > 1
            and is_plain_object
            and len(self.reader.contract.names) > 1
        )

    def _split(self) -> Generator[Step, Any, None]:
        """Ask for the top-level fields in two groups, halving any group whose reply is cut too."""
        self._has_split = True
        top = self.reader.contract.shape.top
        groups = _halves(list(dict.fromkeys(name for node in top for name in node.get("properties", ()))))
        value, cut = "{}", self._reading
        for calls_left in range(self.settings.split_calls, 0, -1):
            if len(groups) > calls_left:
                break
            before, self._reading = self._reading, cut  # Should the split stop here, the cut is its failure.
            self._check_budget()
            patch = Patch(value, tuple((name,) for name in groups[0]), may_omit=True)
            ask = Turn("user", f"{TOO_LONG} {patch.request(self.reader.contract.public_shape)}")
            self._ledger.carry_on([*as_text(self._ledger.last), ask], ask.text)
            self._question = _Question((ask,), patch)
            yield self._ledger.event("repair.attempt", before, self._ladder.route)
            yield from self._attempt()
            if self._reading.json is not None:
                value, groups = self._reading.json, groups[1:]
            elif self._reading.kind is FailureKind.REFUSAL or len(groups[0]) == 1:
                raise _GiveUp(f"The split stopped at {', '.join(groups[0])}.")
            else:
                groups[:1] = _halves(groups[0])
            if not groups:
                self._reading = yield from self._whole(self._reading)
                self._ledger.amend(self._reading)
                return
        self._reading = cut
        raise _GiveUp(f"split_calls={self.settings.split_calls} is not enough to get every field.")


def _halves(names: list[str]) -> list[list[str]]:
    return [names[: len(names) // 2], names[len(names) // 2 :]]


def _gist(flaws: tuple[Flaw, ...]) -> set[object]:
    return {(flaw.path, flaw.message) for flaw in flaws}
