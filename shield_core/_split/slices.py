"""Asking for some items of a list, and refusing an answer that cannot be joined to the items before it."""

from dataclasses import dataclass, field
from typing import Any

from shield_core._loop.targets import Target
from shield_core._parse.decode import same
from shield_core._read.context import ValidationContext
from shield_core._read.result import Origin, ParseResult
from shield_core._split.parts import PartialValue
from shield_core._types.messages import Finish, Reply
from shield_core._types.paths import Path, items_at
from shield_core._types.results import FailureKind

_NO_OVERLAP = "The list does not start again at the item that was named, so it cannot be joined."
_NOTHING_NEW = "The list ends where the last reply was cut off, but a further item had been begun there."
_SKIPS = "The item after the one that was named is not the one that had been begun, so it cannot be joined."
_REPLAYS = "After the item that was named, the list starts again from the top, so it cannot be joined."


@dataclass(frozen=True, kw_only=True)
class ListSlice(Target):
    """Asks for some items of one list, in a value of the caller's shape that holds only that list."""

    path: Path
    value: PartialValue = field(repr=False)  # What the items will be added to.
    start: int = 0  # The index in the whole list of the answer's first item.
    first_in_view: int = 0  # The index of the first item that the model's chunk holds.
    overlap: tuple[Any, ...] = ()  # Known items, which the answer must begin with.
    owes_more: bool = False  # There is known to be an item after them.
    next_item: Any = None  # The members of that item which had been finished.
    _is_astray: list[bool] = field(default_factory=lambda: [False], init=False)

    @property
    def is_complete(self) -> bool:
        return False

    def parse(self, reply: Reply, finish: Finish, context: ValidationContext) -> ParseResult:
        return self.joinable(super().parse(reply, finish, context))

    def validate(self, data: Any, origin: Origin) -> ParseResult:
        return self.joinable(super().validate(data, origin))

    def joinable(self, result: ParseResult) -> ParseResult:
        """Return the result, or a failure if its items cannot follow those before."""
        objection = not result.kind and self.objection(items_at(result.data, self.path))
        return ParseResult.failure(FailureKind.TRUNCATED, objection) if objection else result

    def objection(self, items: list[Any]) -> str | None:
        new = items[len(self.overlap) :]
        if not same(items[: len(self.overlap)], list(self.overlap)):
            return _NO_OVERLAP
        if not new:
            return _NOTHING_NEW if self.owes_more else None
        if self.next_item and not agrees(new[0], self.next_item):
            return _SKIPS
        known = self.value_items[self.first_in_view : self.start + len(self.overlap)][: len(new)]
        return _REPLAYS if self.overlap and len(known) > 1 and same(new[: len(known)], known) else None

    @property
    def value_items(self) -> list[Any]:
        return items_at(self.value.data, self.path)

    def index_of(self, path: Path, index: int, item: Any) -> int | None:
        if path == self.path and index < len(self.overlap):
            self._is_astray[0] = (index > 0 and self._is_astray[0]) or not same(item, self.overlap[index])
        return None if path != self.path or self._is_astray[0] else self.start + index

    def snapshot(self, result: ParseResult) -> Any:
        return None if result.kind else self.joined(items_at(result.data, self.path))

    def joined(self, items: list[Any]) -> Any:
        """Return the value so far with these items in their place, and leave that value as it is."""

        def with_items(data: Any, path: Path) -> Any:
            if not path:
                return self.value_items[: self.start] + items
            return data | {path[0]: with_items(data[path[0]], path[1:])}

        return with_items(self.value.data, self.path)


def agrees(item: Any, known: Any) -> bool:
    """Whether an item has all that is known of it. A member that is null may be left out."""
    if isinstance(item, dict) and isinstance(known, dict):
        return all(agrees(item.get(key), member) for key, member in known.items())
    return same(item, known)
