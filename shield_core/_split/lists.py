"""Getting a list that is too long for one reply, by chunks of its source or by continuation.

With a source, the same prompt is sent for each chunk, and the answers are joined as the extractor joins them.

Without one, the model is asked to continue the list, starting with its last whole item. The answer is
joined only if that item comes back the same. Where equal items would leave its place in doubt, the
overlap reaches back until it fits in one place only.
"""

import json
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from shield_core._loop.call import Call
from shield_core._loop.run import resume
from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import Flow, SourceChunk
from shield_core._loop.targets import AttemptResult, Fields, Plan, any_json
from shield_core._parse.decode import dump_exactly, fingerprint, load_exactly, same
from shield_core._parse.finished import repetition_at_end
from shield_core._prompt.feedback import TOO_LONG
from shield_core._read.context import ValidationContext
from shield_core._read.reader import read_text
from shield_core._read.result import Merged, Origin, ParseResult, Written
from shield_core._split.chunking import Chunk, Document
from shield_core._split.extraction import ChunkTarget
from shield_core._split.findings import Finding
from shield_core._split.join import Decisions, Join, Reason
from shield_core._split.open_fields import question, wanted_once
from shield_core._split.parts import PartialValue, SplitStopped, ask_for_part, shown_source, stop
from shield_core._split.sizing import chunks_between_items
from shield_core._split.slices import ListSlice, agrees
from shield_core._types.messages import Finish, Turn
from shield_core._types.paths import Path, holding, is_within, items_at, replaced, value_at
from shield_core._types.results import FailureKind
from shield_core._validate.derived import fields_at, has_list_at, list_validator, lists_within


def truncated_list(call: Call, truncated: AttemptResult, asked: list[Path]) -> Path | None:
    """Return the list that made the reply too long, if there is a way to get it."""
    schema_index, path, shown = (
        call.spec.validator.public_index,
        truncated.finished.open_list,
        truncated.finished.data,
    )
    if path is None or not is_within(path, asked):  # Of a truncated tool call, some providers show nothing.
        lists = lists_within(schema_index, asked)
        is_only_suspect = len(lists) == 1 and (lists == asked or not items_at(shown, lists[0]))
        path = lists[0] if is_only_suspect else None
    if path is None or not (shown_source(call) or items_at(shown, path)):
        return None
    # Unless all the keys around it are known, the fields that come after it would be lost.
    has_known_holders = all(fields_at(schema_index, path[:depth]) for depth in range(len(path)))
    return path if has_known_holders and has_list_at(schema_index, path) else None


class LongList:
    """Gets all the items of one list into a value that is being put together."""

    PASS_A_SOURCE = (
        "For a long list, pass the text that it is taken from as `source`, so that it can be divided."
    )

    def __init__(self, call: Call, value: PartialValue, path: Path) -> None:
        self._call, self._path, self._source = call, path, shown_source(call)
        self._spec, self._document = _spec_for_list(call.spec, path), Document(call.source or "")
        self._has_divided_last = False  # Whether the latest truncated reply's text could be divided.
        self.value = PartialValue(load_exactly(dump_exactly(value.data)) if path else [], value.origin)
        self._places: dict[Hashable, list[int]] = defaultdict(list)  # Where each distinct item stands.

    @property
    def items(self) -> list[Any]:
        return items_at(self.value.data, self._path)

    def get(self, truncated: AttemptResult, asked: list[Path]) -> Flow[tuple[AttemptResult, list[Path]]]:
        """Return the last attempt, and those of the fields `asked` that the value still lacks."""
        self._keep_fields_before(truncated, asked)
        others = [each for each in self._spec.validator.left_out if is_within(each, asked)]
        whole_list = self._slice()
        context = replace(whole_list.context, wrapper=truncated.context.wrapper)
        attempt = replace(truncated, plan=Plan(whole_list, limit=truncated.plan.limit), context=context)
        if self._source and others and not self._took_the_room(attempt):
            # It may be a short list, such as a document's tags, which each chunk would repeat.
            attempt = yield from ask_for_part(self._call, whole_list, attempt, truncated)
        by_chunks = (yield from self._by_chunks(attempt)) if attempt.hit_limit else None
        attempt = by_chunks or (yield from self._by_continuation(attempt))
        return attempt, self._keep_fields_after(attempt, others)

    def advice(self, attempt: AttemptResult) -> str:
        """Say what the caller can do about a list that could not be fetched."""
        if self._call.source and not self._source:
            return "The source is not in the messages, word for word, so it cannot be divided."
        if self._source:
            part = _slice_of(attempt)
            is_stuck = part and (part.overlap or (attempt.hit_limit and not self._has_divided_last))
            return "The source cannot be divided further." if is_stuck else ""
        if self._call.spec.is_private:
            return "With include_previous_output=False no item is shown. Pass the text as `source`."
        return self.PASS_A_SOURCE

    def partial_data(self, attempt: AttemptResult) -> Any:
        """Return the value so far, with what the last attempt adds to it."""
        part, items = _slice_of(attempt), items_at(attempt.partial_data, self._path)
        is_new = part and part.start + len(items) > len(self.items) and not part.objection(items)
        return part.joined(items) if part and is_new else self.value.data

    def _by_continuation(self, attempt: AttemptResult) -> Flow[AttemptResult]:
        """Get the rest of the items that `attempt` was asked for. Return the attempt that ended them."""
        while attempt.hit_limit:
            attempt = yield from self._continue(attempt)
        if not attempt.is_ok or attempt.result.json is None:
            raise SplitStopped(attempt)
        self._add(attempt)
        return attempt

    def _by_chunks(self, truncated: AttemptResult) -> Flow[AttemptResult | None]:
        """Divide the source. Return None if it cannot be, or if the chunks disagree with the whole."""
        call, attempt, origin = self._call, truncated, self.value.origin
        waiting = self._divide(self._document.whole, truncated)[::-1]
        if len(waiting) < 2:
            return None
        control, answers, items = self._control(truncated), list[Finding](), list[Any]()
        while waiting:
            if len(waiting) > call.budget.left["split_calls"]:
                allowed = call.spec.settings.split_calls
                raise stop(attempt, f"split_calls={allowed} is not enough for every chunk.", truncated)
            chunk, start, self.value.origin = waiting.pop(), len(self.items), None
            attempt = yield from ask_for_part(call, self._slice(chunk), attempt, truncated)
            if attempt.hit_limit and len(pieces := self._divide(chunk, attempt)) > 1:
                waiting += reversed(pieces)
                continue
            attempt = yield from self._by_continuation(attempt)
            indexes = range(start, len(self.items))
            answers.append(Finding(holding(self.items, self._path), chunk, self.value.origin, (), indexes))
            if len(items) < len(control):
                items = items_at(Join(call.spec.validator.public_index, answers).data, self._path)
                if not all(agrees(item, each[0]) for item, each in zip(items, control, strict=False) if each):
                    self._start_over([], origin)
                    return None
        if len(items) < len(control):
            raise stop(attempt, "The chunks gave fewer items than the truncated reply had.", truncated)
        join = Join(call.spec.validator.public_index, answers)
        if once := (yield from self._items_wanted_once(join, attempt, truncated)):
            join = Join(call.spec.validator.public_index, answers, Decisions(wanted_once={self._path: once}))
        self._start_over(
            items_at(join.data, self._path), Merged(origin, join.origin, {self._path: self._path})
        )
        return attempt

    def _items_wanted_once(
        self, join: Join, last: AttemptResult, truncated: AttemptResult
    ) -> Flow[set[Hashable]]:
        """Ask about the equal items of different chunks. They all stay if there is no answer."""
        call, repeated, finished = self._call, join.repeated.get(self._path), self._finished_items(truncated)
        has_repeats = len(set(map(fingerprint, finished))) < len(finished)
        is_spent = call.objection("split_calls") or call.budget.left["split_calls"] <= bool(self._path)
        if not repeated or has_repeats or is_spent:
            return set()
        if not (text := question(call.spec, self._document, join, {self._path: Reason.REPEATED}, [])):
            return set()
        target = ChunkTarget(self._spec, self._slice().context, (), SourceChunk(self._source, text))
        answer = yield from ask_for_part(call, target, last, truncated)
        given = items_at(answer.result.data, self._path) if answer.is_ok else []
        return wanted_once(join, self._path, given)

    def _divide(self, chunk: Chunk, truncated: AttemptResult) -> list[Chunk]:
        calls = self._call.budget.left["split_calls"] - bool(self._path)  # One is kept for the other fields.
        chunks = chunks_between_items(self._document, chunk, truncated, calls) if self._source else []
        self._has_divided_last = len(chunks) > 1
        return chunks

    def _control(self, truncated: AttemptResult) -> list[tuple[Any, ...]]:
        """Return what the chunks' items must begin with: the reply that was truncated saw all of them.

        Each entry holds one item, or nothing if that item was invalid or only begun.
        """
        items, result = self._finished_items(truncated), self._read_finished(truncated, truncated.context)
        if repetition_at_end(truncated.reply.content):  # A model that is stuck in a loop proves no length.
            return [()] * len(set(map(fingerprint, items)))
        failed = {issue.path[: len(self._path) + 1] for issue in (*result.issues, *result.suspicions)}
        control = [() if is_within((*self._path, at), failed) else (item,) for at, item in enumerate(items)]
        return control + [()] * self._had_begun_an_item(truncated)

    def _continue(self, truncated: AttemptResult) -> Flow[AttemptResult]:
        """Keep the reply's whole items, and ask for those that follow."""
        call, part, target = self._call, _slice_of(truncated), truncated.plan.target
        assert part
        # A patch may be answered with only the failed items, and those are not the start of the list.
        needed = len(items_at(target.patch.data, self._path)) if isinstance(target, Fields) else 1
        if len(self._finished_items(truncated)) < needed:
            raise stop(truncated, "The reply holds no whole item to continue from.")
        finished = truncated.finished
        has_ended = finished.has_more if finished.open_list is None else finished.open_list != self._path
        part = part if has_ended else replace(part, owes_more=False)
        result = part.joinable(self._read_finished(truncated, truncated.context))
        plan = replace(truncated.plan, target=part)
        attempt = yield from resume(call, replace(truncated, plan=plan, finish=Finish.STOP, result=result))
        if has_ended or not attempt.is_ok or attempt.result.json is None:
            return attempt
        # Even if a retry has closed the list: a model that corrects a truncated reply may just round it off.
        self._add(attempt)
        return (
            yield from ask_for_part(call, self._continuation(part, truncated, attempt), attempt, truncated)
        )

    def _continuation(self, part: ListSlice, truncated: AttemptResult, last: AttemptResult) -> ListSlice:
        items = self.items
        earliest = part.start + bool(part.overlap)  # Or it would gain no ground.
        starts = (
            at for at in reversed(range(earliest, len(items))) if self._fits_once(at, part.first_in_view)
        )
        if (start := next(starts, None)) is None:
            raise stop(
                last, "The reply holds no new item whose place is certain, to continue from.", truncated
            )
        owes_more = self._had_begun_an_item(truncated) and len(items) <= part.start + len(
            self._finished_items(truncated)
        )
        is_as_written = owes_more and last.reply is truncated.reply
        return replace(
            part,
            turns=(Turn("user", self._request(start, part.first_in_view)),),
            start=start,
            overlap=tuple(items[start:]),
            owes_more=owes_more,
            next_item=truncated.finished.unfinished_item if is_as_written else None,
        )

    def _equals_of(self, index: int, first_in_view: int) -> list[int]:
        """Return where else the item at `index` stands. The model knows nothing of other chunks."""
        return [at for at in self._places[fingerprint(self.items[index])] if first_in_view <= at != index]

    def _fits_once(self, start: int, first_in_view: int) -> bool:
        """Whether a reply that began at any other item would differ from the items from `start` on."""
        items = self.items
        overlap = items[start:]
        others = self._equals_of(start, first_in_view)
        return not any(all(map(same, overlap, items[at : at + len(overlap)])) for at in others)

    def _request(self, start: int, first_in_view: int) -> str:
        name = f"the list {dump_exactly(self._path[-1])}" if self._path else "the list"
        go_on = f"{TOO_LONG} Go on with {name}, in JSON of the same shape."
        rest = "then give all the items after it, to the end. Leave out the items before it."
        place, overlap = start - first_in_view + 1, self.items[start:]
        if self._call.spec.is_private:
            return f"{go_on} Start with item number {place}, counting from 1, and {rest}"
        if not self._equals_of(start, first_in_view):
            item = dump_exactly(overlap[0])
            return f"{go_on} Start with this item, unchanged, where it first occurs, and {rest}\n{item}"
        return f"{go_on} Start with this run, from item number {place}, and {rest}\n{dump_exactly(overlap)}"

    def _slice(self, chunk: Chunk | None = None) -> ListSlice:
        """Return the target for the items that come next, from a chunk of the source or from all of it."""
        whole, start = self._call.context, len(self.items)
        context = self._spec.context_within(whole, chunk.source if chunk else whole.source)
        return ListSlice(
            self._spec,
            context,
            (),
            SourceChunk(self._source, chunk.shown) if chunk else None,
            path=self._path,
            value=self.value,
            start=start,
            first_in_view=start,
        )

    def _add(self, good: AttemptResult) -> None:
        part, items = _slice_of(good), self.items
        assert part
        given, taken = items_at(load_exactly(good.result.json or ""), self._path), {}
        for index in range(len(part.overlap), len(given)):
            taken[(*self._path, len(items))] = (*self._path, index)
            self._places[fingerprint(given[index])].append(len(items))
            items.append(given[index])
        self.value.origin = Merged(self.value.origin, good.result.origin, taken)

    def _start_over(self, items: list[Any], origin: Origin) -> None:
        self.items[:], self.value.origin = items, origin
        self._places.clear()

    def _keep_fields_before(self, truncated: AttemptResult, asked: list[Path]) -> None:
        """Put the fields that were finished when the list began into the value, and an empty list."""
        result = self._read_finished(truncated, any_json(truncated.context))
        is_usable = result.json and not result.suspicions and truncated.finished.open_list == self._path
        given = load_exactly(result.json) if result.json and is_usable else {}
        holder, taken = self.value.data, {}
        for depth, key in enumerate(self._path):
            for name in given:
                path = (*self._path[:depth], name)
                if name != key and (is_within(path, asked) or not isinstance(truncated.plan.target, Fields)):
                    holder[name], taken[path] = given[name], path
            holder, given = holder.setdefault(key, {} if self._path[depth + 1 :] else []), given.get(key, {})
        self.value.origin = Merged(self.value.origin, result.origin, taken)

    def _keep_fields_after(self, last: AttemptResult, others: list[Path]) -> list[Path]:
        """Keep what a reply that saw the whole source gave unasked. Return the fields that are left."""
        given = None if last.plan.target.chunk else load_exactly(last.result.json or "null")
        taken, lacking = {}, []
        for path in (each for each in others if not _has(self.value.data, each)):
            value = value_at(given, path) if _has(given, path) else None
            if value and not isinstance(value, dict | list):  # Anything else may only fill the place.
                replaced(self.value.data, path, value)
                taken[path] = path
            else:
                lacking.append(path)
        self.value.origin = Merged(self.value.origin, last.result.origin, taken)
        return lacking

    def _read_finished(self, truncated: AttemptResult, context: ValidationContext) -> ParseResult:
        """Parse what was finished of a truncated reply."""
        finished = truncated.finished
        if not finished.text:
            return ParseResult.failure(
                FailureKind.SYNTAX, "The reply is not just one well-formed JSON value."
            )
        result = read_text(finished.text, Finish.STOP, context)
        return replace(
            result, origin=Written(truncated.reply, result.json, finished.start) if result.json else None
        )

    def _finished_items(self, truncated: AttemptResult) -> list[Any]:
        return items_at(truncated.finished.data, self._path)

    def _had_begun_an_item(self, truncated: AttemptResult) -> bool:
        return truncated.finished.has_more and truncated.finished.open_list == self._path

    def _took_the_room(self, truncated: AttemptResult) -> bool:
        items = self._finished_items(truncated)
        return bool(items) and 3 * len(json.dumps(items)) >= len(json.dumps(truncated.finished.data))


def _slice_of(attempt: AttemptResult) -> ListSlice | None:
    base = attempt.plan.target.base
    return base if isinstance(base, ListSlice) else None


def _spec_for_list(spec: OutputSpec, path: Path) -> OutputSpec:
    example: Any = spec.settings.example
    if example is not None and not isinstance(example, bool):
        example = holding(items_at(json.loads(to_json(example, by_alias=True)), path), path)
    return spec.for_part(list_validator(spec.validator, path), example=example)


def _has(data: Any, path: Path) -> bool:
    try:
        value_at(data, path)
    except (KeyError, TypeError):
        return False
    return True
