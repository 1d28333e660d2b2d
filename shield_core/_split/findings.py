"""What a chunk's answer holds, and where in the document each part of it stands."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shield_core._grounding.source import Scalar
from shield_core._read.result import Origin
from shield_core._split.chunking import Chunk
from shield_core._types.paths import Path, scalars
from shield_core._types.results import Span

_FARTHEST = 500  # A value that stands farther from the rest of its item is there by chance.
_BETWEEN_ITEMS = re.compile(r"[\r\n。]|[.;]\s")


@dataclass(frozen=True, eq=False, slots=True)
class Finding:
    """A part of one chunk's answer. `path` is its place in that answer."""

    value: Any
    chunk: Chunk
    origin: Origin = None
    path: Path = ()
    indexes: Sequence[int] | None = None  # Set if only some items of the list in `value` count.

    def under(self, step: str | int) -> "Finding":
        return replace(self, value=self.value[step], path=(*self.path, step))

    @property
    def items(self) -> list["Finding"]:
        indexes = range(len(self.value)) if self.indexes is None else self.indexes
        return [Finding(self.value[at], self.chunk, self.origin, (*self.path, at)) for at in indexes]

    @property
    def is_in_text(self) -> bool:
        """Whether the chunk holds the value, as it would not hold a count, a summary or a boolean."""
        return all(
            not isinstance(each, bool) and self.chunk.source.has(each) for each in filled_values(self.value)
        )


def filled_values(data: Any) -> list[Scalar]:
    """Return the strings, numbers and booleans in JSON data, but for empty strings."""
    return [value for _, value in scalars(data) if value not in (None, "")]


def locate(items: Sequence[Any], chunk: Chunk) -> list[Span | None]:
    """Return the span of the document from each item's first value to its last, or None if it has none there.

    Items are taken to follow the order of the text, which tells equal rows apart.
    """
    values = [{each for each in filled_values(item) if not isinstance(each, bool)} for item in items]
    users = Counter(value for item in values for value in item)
    spans: list[Span | None] = []
    position = 0
    for item in values:
        found = _occurrences(item, chunk)
        # Items may share a value, such as their heading. It says nothing of where each one stands.
        own = [
            each
            for value, each in found.items()
            if len(each) >= users[value] and not _is_in_heading(each[-1], chunk.text)
        ]
        span = _extent(own or list(found.values()), position, chunk.text) if found else None
        spans.append(span and (chunk.start + span[0], chunk.start + span[1]))
        position = span[1] if span else position
    return spans


def _is_in_heading(span: Span, text: str) -> bool:
    line = text[max(span[0] - _FARTHEST, 0) : span[0]].rpartition("\n")[2]
    return line.lstrip("\ufeff").startswith("#")


def _occurrences(values: set[Scalar], chunk: Chunk) -> Mapping[Scalar, Sequence[Span]]:
    found = {value: spans for value in values if (spans := chunk.own_source.spans(value))}
    return found or {value: within for value in values if (within := _within_words(value, chunk.text))}


def _within_words(value: Scalar, text: str) -> Sequence[Span]:
    """Find a value in text that has no spaces."""
    return [match.span() for match in re.finditer(re.escape(str(value)), text)]


def _extent(occurrences: list[Sequence[Span]], position: int, text: str) -> Span:
    """Begin where all the values have occurred after `position`, and take in the nearest of each."""
    following = [spans[at : at + 1] for spans in occurrences for at in [bisect_left(spans, (position,))]]
    if all(following):
        anchor = max(spans[0] for spans in following)
    else:  # The item is out of order.
        rarest = min(occurrences, key=lambda spans: (len(spans), spans[0][0] - spans[0][1], spans[0]))
        anchor = rarest[min(bisect_left(rarest, (position,)), len(rarest) - 1)]
    start, end = anchor

    def distance(span: Span) -> tuple[bool, bool, bool, bool, int]:
        after, before = min(span[1], anchor[1]), max(span[0], anchor[0])
        is_apart = bool(_BETWEEN_ITEMS.search(text, after, min(before, after + _FARTHEST)))
        # The 7 in "part 7" is no sign of where the item's own 7 stands.
        is_inside = before < after and span != anchor
        return span[0] < position <= anchor[0], is_inside, is_apart, span > anchor, before - after

    for spans in occurrences:
        at = bisect_left(spans, anchor)
        nearest = min(spans[max(at - 1, 0) : at + 2], key=distance)
        if distance(nearest)[-1] <= _FARTHEST:
            start, end = min(start, nearest[0]), max(end, nearest[1])
    return start, end
