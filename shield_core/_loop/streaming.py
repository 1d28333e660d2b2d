"""Decides what a stream shows before its result is known: snapshots, whole items, or an agent's words."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from shield_core._loop.spec import OutputSpec
from shield_core._loop.targets import Fields, Target
from shield_core._parse.decode import dump_exactly, load_exactly, same
from shield_core._parse.finished import ListItems
from shield_core._parse.streaming import IncrementalParser, Partial, snapshot_at
from shield_core._parse.written_calls import LONGEST_OPENING, possible_call_start
from shield_core._read.context import ValidationContext
from shield_core._read.reader import read_text
from shield_core._read.result import ParseResult
from shield_core._types.messages import Delta, Finish
from shield_core._types.paths import Path, items_at, outermost_lists, pointer, with_parents
from shield_core._types.results import Item
from shield_core._validate.derived import has_list_at, list_validator

_MAY_OPEN_ANSWER = re.compile(r"[\[{`]")


class Previews:
    """Turns the pieces of one call's replies into snapshots or items, as `partials` asks."""

    def __init__(self, spec: OutputSpec) -> None:
        self._spec, self._wanted = spec, spec.settings.partials
        self._shown: dict[Path, tuple[Any, Any]] = {}  # Each item as data, and as its own type.
        self._parsers: list[Any] = []  # One for the text, and one for a call's arguments.
        self._attempt = 0

    def begin(self, target: Target, attempt: int) -> None:
        self._target, self._attempt, self._parsers = target, attempt, []
        self._contexts: dict[Path, ValidationContext | None] = {}

    def of_result(self, target: Target, result: ParseResult) -> Iterator[Partial | Item]:
        """Yield what could not be shown while the reply streamed, such as a value with fields merged in."""
        if not self._parsers or result.json is None:
            return
        if self._wanted == "items":
            # The strings have been checked as part of the result, so they are trusted here.
            failed = with_parents(issue.path for issue in result.issues)
            for path, items in outermost_lists(load_exactly(result.json)):
                for index, item in enumerate(items):
                    if not (result.suspicions and result.kind) and (*path, index) not in failed:
                        yield from self._offer(target.base, path, index, dump_exactly(item), trusts=True)
        elif (data := target.snapshot(result)) is not None:
            yield Partial(json.loads(dump_exactly(data)), self._attempt)

    def of_joined(self, whole: Target, data: Any) -> Iterator[Partial | Item]:
        """Yield what there is so far of a value that is being joined from chunks."""
        self.begin(whole, self._attempt)
        if self._wanted == "items":
            for path, items in outermost_lists(data):
                for index, item in enumerate(items):
                    yield from self._offer(whole, path, index, dump_exactly(item), trusts=True)
        elif data is not None:
            yield Partial(json.loads(dump_exactly(data)), self._attempt)

    def feed(self, delta: Delta, wrapper: str | None) -> Iterator[Partial | Item]:
        """Yield what a piece of the reply adds to the value."""
        validator, target = self._spec.validator, self._target
        kind = ListItems if self._wanted == "items" else IncrementalParser
        self._parsers = self._parsers or [kind(validator.types, validator.names, wrapper) for _ in range(2)]
        for parser, piece in zip(self._parsers, (delta.text, delta.arguments), strict=True):
            if piece and self._wanted == "items":
                for path, index, text in parser.feed(piece):
                    yield from self._offer(target, path, index, text)
            elif piece and target.is_complete and not isinstance(target, Fields):
                yield from (snapshot_at(step, wrapper, self._attempt) for step in parser.feed(piece))

    def _offer(
        self, target: Target, path: Path, index: int, text: str, *, trusts: bool = False
    ) -> Iterator[Item]:
        """Yield an item if it is valid and has not been shown as it is now."""
        data = json.loads(text)
        place = target.index_of(path, index, data)
        shown = self._shown.get((*path, place or 0))
        if place is None or (shown and same(shown[0], data)) or not (context := self._context_for(path)):
            return
        alone = f"[{text}]"
        for key in reversed(path):
            alone = f"{{{dump_exactly(key)}: {alone}}}"
        result = read_text(alone, Finish.STOP, replace(context, trusts_strings=trusts))
        is_suspect = result.suspicions and not trusts
        if result.kind or is_suspect or len(values := items_at(result.value, path)) != 1:
            return
        self._shown[(*path, place)] = data, values[0]
        if not (shown and type(shown[1]) is type(values[0]) and same(shown[1], values[0])):
            yield Item(pointer((*path, place)), values[0], self._attempt)

    def _context_for(self, path: Path) -> ValidationContext | None:
        """Return what validates the items at `path`, or None if the schema has no list there."""
        if path not in self._contexts:
            whole, context = self._spec.validator, None
            if has_list_at(whole.public_index, path):
                context = replace(self._target.context, validator=list_validator(whole, path))
            self._contexts[path] = context
        return self._contexts[path]


class StreamBuffer:
    """Passes an agent's words on at once, and holds back everything from the start of a tool call.

    The call may yet be repaired or retried, and what has been shown cannot be taken back.
    """

    def __init__(self, spec: OutputSpec, tools: Collection[str]) -> None:
        self._spec, self._tools = spec, tools
        self.shown: list[Delta] = []
        self.restart()

    def restart(self) -> None:
        """Forget what is held, because something between us and the model has begun the reply anew."""
        self.held: list[Delta] = []
        self.holds_the_rest = False
        self._undecided = ""  # The held text. It begins with "." if part of its line has been shown.

    def feed(self, delta: Delta) -> list[Delta]:
        self.held.append(delta)
        if self._spec.is_truncated is None and self._must_wait(delta):
            return []
        self._undecided = "." if self._undecided.rpartition("\n")[2].strip() else ""
        released, self.held = self.held, []
        self.shown += released
        return released

    def _must_wait(self, delta: Delta) -> bool:
        """Tell whether the held text may be the start of a tool call or of the answer."""
        self.holds_the_rest |= delta.calls or bool(
            self._spec.wants_value and _MAY_OPEN_ANSWER.search(delta.text)
        )
        if self.holds_the_rest:
            return True
        self._undecided += delta.text
        start = possible_call_start(self._undecided, self._tools)
        if start is not None:
            self.holds_the_rest = len(self._undecided) - start > LONGEST_OPENING
            return True
        # A piece with nothing to show may carry the finish reason of a reply that is going to be retried.
        return not (delta.thinks or delta.text.strip() or (delta.text and self.shown))
