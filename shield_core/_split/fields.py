"""Getting a value in parts after a truncation that no higher limit can cure, and validating the whole.

A long list is left to `lists.py`. Other fields are asked for in groups, and a group that is truncated
too is halved.
"""

from dataclasses import dataclass, replace
from typing import Any

from shield_core._loop.call import Call
from shield_core._loop.patch import Patch
from shield_core._loop.run import resume
from shield_core._loop.steps import Flow
from shield_core._loop.targets import AttemptResult, Fields, Plan, Target
from shield_core._parse.decode import load_exactly
from shield_core._parse.finished import repetition_at_end
from shield_core._prompt.feedback import TOO_LONG
from shield_core._providers.errors import exceeds_context
from shield_core._read.result import Origin, ParseResult
from shield_core._split.chunking import Chunk, Document
from shield_core._split.extraction import Extraction
from shield_core._split.lists import LongList, truncated_list
from shield_core._split.parts import InSameCall, PartialValue, SplitStopped, ask_for_part, shown_source, stop
from shield_core._split.sizing import smaller_chunks
from shield_core._types.messages import Finish, Turn
from shield_core._types.paths import Path, is_within, items_at
from shield_core._types.results import FailureKind
from shield_core._validate.derived import fields_at

_SHORTER = "The reply leaves out items of a list that is too long for one reply."


@dataclass(frozen=True, kw_only=True)
class JoinedValue(Target):
    """The whole value, once it is known not to fit one reply. Only its fields can be asked for again."""

    lengths: dict[Path, int]  # Of the lists that were joined from several replies.

    @property
    def fits_one_reply(self) -> bool:
        return not self.lengths and self.spec.settings.repair_strategy == "reply"

    def can_ask_for(self, path: Path) -> bool:
        return not any(is_within(joined, [path]) for joined in self.lengths)

    def validate(self, data: Any, origin: Origin) -> ParseResult:
        if any(len(items_at(data, path)) < length for path, length in self.lengths.items()):
            return ParseResult.failure(FailureKind.TRUNCATED, _SHORTER)
        result = super().validate(data, origin)
        # Only the suspicions that a request for one field could settle. The parts have had their own.
        suspicions = [each for each in result.suspicions if each.needs_confirming and each.path]
        return replace(result, suspicions=suspicions)


class Split:
    """Gets one call's value in parts, and keeps what it has so far for an error's `partial_data`."""

    def __init__(self, call: Call) -> None:
        self._call, self._index = call, call.spec.validator.public_index
        self._whole = JoinedValue(call.spec, call.context, lengths={})
        self._value = PartialValue({})
        self._list: LongList | None = None  # The one that is being fetched.
        self._document = Document(call.source or "")
        self._found: Any = None  # What the source's chunks gave, if they were read and one failed.

    def after(self, attempt: AttemptResult) -> Flow[AttemptResult]:
        """Split, if that is allowed and may cure the attempt's failure. Return the last attempt."""
        call, settings = self._call, self._call.spec.settings
        if attempt.finish is Finish.CONTEXT_FULL and (chunks := self._chunks_of_source()):
            return (yield from self._in_chunks(chunks, attempt))
        is_runaway = (repetition_at_end(attempt.reply.content) or "").isspace()
        if not (settings.split_calls and attempt.hit_limit and call.model.can_be_asked) or is_runaway:
            return attempt
        top = fields_at(self._index, ()) or [()]  # The value itself stands for a list, or for open keys.
        can_group = len(top) > 1 and not call.model.own_route  # A bound format demands every field.
        if isinstance(attempt.plan.target, Fields) or not (
            can_group or self._list_in(attempt, top) is not None
        ):
            why = "split_calls finds no way to divide this value."
            return replace(attempt, why_stopped=f"{attempt.why_stopped} {why}")
        call.sender.highest_limit = 0  # Parts keep to the limit that has been reached.
        try:
            return (yield from self._in_parts(attempt, top))
        except SplitStopped as stopped:
            return stopped.attempt

    def after_error(self, error: Exception) -> Flow[AttemptResult]:
        """Divide the source if the error says that it overruns the context window. Raise any other."""
        if exceeds_context(error) and (chunks := self._chunks_of_source()):
            return (yield from self._in_chunks(chunks, None))
        raise error

    def advice(self, attempt: AttemptResult) -> str:
        """Say what the caller can do about a value that did not fit."""
        call = self._call
        is_too_long = attempt.result.kind is FailureKind.TRUNCATED and (self._list or attempt.hit_limit)
        if not is_too_long or not call.model.can_be_asked:
            return ""
        if not call.spec.settings.split_calls:
            return (
                "Allow more output tokens, or set split_calls to get a long list or a large object in parts. "
                "For a long document, use ShieldExtractor."
            )
        if self._list:
            return self._list.advice(attempt)
        return "" if call.source else LongList.PASS_A_SOURCE

    def partial_data(self, attempt: AttemptResult) -> Any:
        if attempt.is_ok:
            return None
        if self._found is not None:
            return self._found
        return self._list.partial_data(attempt) if self._list else attempt.partial_data

    def _chunks_of_source(self) -> list[Chunk]:
        call = self._call
        can_divide = call.spec.settings.split_calls and call.model.can_be_asked and shown_source(call)
        chunks = smaller_chunks(self._document, self._document.whole, None) if can_divide else []
        return chunks if len(chunks) > 1 else []

    def _in_chunks(self, chunks: list[Chunk], cause: AttemptResult | None) -> Flow[AttemptResult]:
        """No request can hold the whole source, so every field has to come from its chunks."""
        call = self._call
        extraction = Extraction(call, self._document, InSameCall(call))
        try:
            attempt, self._found = yield from extraction.read(chunks, cause)
        except SplitStopped as stopped:
            return stopped.attempt
        return attempt

    def _in_parts(self, truncated: AttemptResult, group: list[Path]) -> Flow[AttemptResult]:
        call, attempt = self._call, truncated
        waiting: list[list[Path]] = []
        while True:
            if attempt.is_ok and attempt.result.json is not None:
                self._value = PartialValue(load_exactly(attempt.result.json), attempt.result.origin)
            elif (path := self._list_in(attempt, group)) is not None:
                attempt, lacking = yield from self._get_list(attempt, group, path)
                waiting[:0] = [lacking] if lacking else []
                if not waiting:
                    return (yield from self._as_a_whole(attempt))
            elif attempt.hit_limit and len(group) > 1:
                waiting[:0] = group[: len(group) // 2], group[len(group) // 2 :]
            elif attempt.hit_limit:
                raise stop(attempt, f"The split stopped at {group[0][-1]}.")
            else:
                return attempt

            if not waiting:
                return attempt
            if len(waiting) > call.budget.left["split_calls"]:
                allowed = call.spec.settings.split_calls
                raise stop(attempt, f"split_calls={allowed} is not enough to get every field.", truncated)
            group = waiting.pop(0)
            attempt = yield from ask_for_part(
                call, self._asking_for(group, is_last=not waiting), attempt, truncated
            )

    def _list_in(self, attempt: AttemptResult, group: list[Path]) -> Path | None:
        return truncated_list(self._call, attempt, group) if attempt.hit_limit else None

    def _get_list(
        self, truncated: AttemptResult, group: list[Path], path: Path
    ) -> Flow[tuple[AttemptResult, list[Path]]]:
        self._list = long_list = LongList(self._call, self._value, path)
        attempt, lacking = yield from long_list.get(truncated, group)
        self._list, self._value = None, long_list.value
        self._whole = replace(self._whole, lengths={**self._whole.lengths, path: len(long_list.items)})
        return attempt, lacking

    def _asking_for(self, group: list[Path], *, is_last: bool) -> Fields:
        patch = Patch(self._value.data, tuple(group), may_omit=True, origin=self._value.origin)
        opening = f"{TOO_LONG} Leave any other list empty." if self._call.model.own_route else TOO_LONG
        turn = Turn("user", f"{opening} {patch.request(self._index)}")
        return replace(Fields.of(self._whole, patch, validates=is_last), turns=(turn,))

    def _as_a_whole(self, last: AttemptResult) -> Flow[AttemptResult]:
        """Validate the value that `last` has completed, and retry whichever of its fields fail."""
        result = replace(
            self._whole.validate(self._value.data, self._value.origin), repairs=last.result.repairs
        )
        plan = Plan(self._whole, limit=last.plan.limit)
        return (yield from resume(self._call, replace(last, plan=plan, finish=Finish.STOP, result=result)))
