"""Builds the evidence for a finished value: finds each scalar in the source, and marks it in a notebook.

Nothing here runs until a caller asks for the record.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from html import escape
from itertools import pairwise
from typing import Any, Self

from shield_core._grounding.source import Scalar, Source, searchable_value
from shield_core._read.result import ParseResult
from shield_core._report.provenance import provenance_of
from shield_core._schema.index import Location, SchemaIndex
from shield_core._types import html
from shield_core._types.paths import Path, pointer
from shield_core._types.results import Evidence, Span, starting_with

_Distance = tuple[bool, bool, int]  # On different lines, overlapping, and the characters in between.

# An item whose values all occur many times could be anywhere, so the places tried for it are bounded.
_TRIES_IN_ALL, _FEWEST_TRIES = 20_000, 8

_ISO_DATE = re.compile(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)")
_MONTHS = "January February March April May June July August September October November December"

_CONTEXT = 400  # Characters shown on each side of a span.
_MAX_MARKED = 20  # Of a value with more spans than this, only the first is marked.
_MAX_LISTED = 5  # Spans in a row of the table, and fields in a tooltip.
_STYLE = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:monospace;margin:6px 0"


def evidence_for(
    schema_index: SchemaIndex, result: ParseResult, source: Source | None, *, is_private: bool
) -> dict[str, Evidence]:
    """Map the JSON Pointer of each scalar in the result to its evidence."""
    if result.json is None:  # The model called one of the caller's tools.
        return {}
    locations = [
        each for each in schema_index.walk(json.loads(result.json)) if not isinstance(each.value, dict | list)
    ]
    provenance = provenance_of(result.origin)
    spans = dict(_spans_by_path(locations, source, lambda path: provenance.at(path).chunk)) if source else {}
    by_pointer = {
        pointer(each.path): Evidence(spans.get(each.path, ()), provenance.probability_of(each))
        for each in locations
    }
    # Marking the spans in the source would show the values.
    return by_pointer if is_private else DrawnEvidence(by_pointer, source.text if source else "")


# Finding the spans.


def _spans_by_path(
    locations: Sequence[Location], source: Source, chunk_of: Callable[[Path], Span | None]
) -> Iterator[tuple[Path, Sequence[Span]]]:
    """Yield the spans of each scalar that has any, beginning with the one in its own item.

    So of all the places where a table says "EUR", an item's first span is the one in its own row.
    """
    spans_of = cache(partial(_spans_of, source))
    items: defaultdict[Path, defaultdict[tuple[Scalar, Span | None], list[Path]]]
    items = defaultdict(lambda: defaultdict(list))
    for location in locations:
        if (value := searchable_value(location)) is not None and spans_of(value):
            items[_item_of(location.path)][value, chunk_of(location.path)].append(location.path)
    finder = _NearestFinder(source.text, len(items))
    for item in items.values():
        values = [_Occurrences.within(spans_of(value), chunk) for value, chunk in item]
        for paths, each, first in zip(item.values(), values, finder.first_spans(values), strict=True):
            spans = starting_with(first, each.spans)
            yield from ((path, spans) for path in paths)


def _spans_of(source: Source, value: Scalar) -> Sequence[Span]:
    if isinstance(value, str) and (date := _ISO_DATE.fullmatch(value)):
        spellings = (value, *_date_spellings(*map(int, date.groups())))
        return tuple(sorted({span for each in spellings for span in source.spans(each)}))
    return source.spans(value)


def _date_spellings(year: int, month: int, day: int) -> Iterator[str]:
    """Yield the spellings that can mean no other day. 05/03/2026 is not among them."""
    yield f"{year}年{month}月{day}日"
    name = _MONTHS.split()[month - 1]
    ending = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}.get(day, "th")
    for word in {name, name[:3], f"{name[:3]}."}:
        for number in {str(day), f"{day:02}", f"{day}{ending}"}:
            yield from (f"{number} {word} {year}", f"{word} {number}, {year}")


def _item_of(path: Path) -> Path:
    """Return the innermost list item that holds the scalar among other values, or else the root."""
    return next((path[:end] for end in range(len(path) - 1, 0, -1) if isinstance(path[end - 1], int)), ())


@dataclass(frozen=True, eq=False, slots=True)
class _Occurrences:
    """All the spans of one value, and the indexes of those that may come first."""

    spans: Sequence[Span]
    candidates: range

    @classmethod
    def within(cls, spans: Sequence[Span], chunk: Span | None) -> Self:
        inside = range(bisect_left(spans, chunk[:1]), bisect_left(spans, chunk[1:])) if chunk else None
        return cls(spans, inside or range(len(spans)))

    def index_from(self, position: int) -> int:
        """Return the index of the first candidate that starts at or after `position`."""
        return bisect_left(self.spans, (position,), self.candidates.start, self.candidates.stop)

    def around(self, span: Span) -> list[int]:
        """Return the indexes of the candidates that may be nearest to `span`."""
        first = self.index_from(span[0])
        return [index for index in (first - 1, first, self.index_from(span[1])) if index in self.candidates]


class _NearestFinder:
    """Takes the items of one value in order, and finds where in `text` each stands."""

    def __init__(self, text: str, item_count: int) -> None:
        self._text = text
        self._tries = max(_FEWEST_TRIES, _TRIES_IN_ALL // max(item_count, 1))
        self._position = 0  # Just after the previous item.

    def first_spans(self, item: Sequence[_Occurrences]) -> list[int]:
        """Return, for each distinct value of an item, the index of its span nearest to the other values.

        The values that occur once anchor the item. Common ones cannot: they are neighbours in every row.
        """
        if len(item) == 1:
            return [item[0].candidates.start]
        chosen = {each: each.candidates.start for each in item if len(each.candidates) == 1}
        if not chosen:
            rarest = min(item, key=lambda each: len(each.candidates))
            chosen[rarest] = self._best_anchor(rarest, [each for each in item if each is not rarest])
        spans = sorted(each.spans[index] for each, index in chosen.items())
        anchors = _Occurrences.within(spans, None)
        self._position = spans[0][1]
        return [chosen[each] if each in chosen else self._nearest(each, anchors) for each in item]

    def _best_anchor(self, rarest: _Occurrences, others: Sequence[_Occurrences]) -> int:
        """Find the span with the other values closest around it. In a tie, items follow the text's order."""

        def spread(index: int) -> tuple[int, ...]:
            span = rarest.spans[index]
            nearest = (
                min(self._distance(span, each.spans[at]) for at in each.around(span)) for each in others
            )
            return tuple(map(sum, zip(*nearest, strict=True)))

        candidates = rarest.candidates
        skip = rarest.index_from(self._position) - candidates.start
        tried = (
            candidates[(skip + step) % len(candidates)] for step in range(min(self._tries, len(candidates)))
        )
        return min(tried, key=spread)

    def _nearest(self, value: _Occurrences, anchors: _Occurrences) -> int:
        if len(anchors.spans) < len(value.candidates):  # Go through the shorter, and search the longer.
            pairs = ((anchor, index) for anchor in anchors.spans for index in value.around(anchor))
        else:
            pairs = (
                (anchors.spans[at], index)
                for index in value.candidates
                for at in anchors.around(value.spans[index])
            )
        return min((self._distance(anchor, value.spans[index]), index) for anchor, index in pairs)[1]

    def _distance(self, one: Span, other: Span) -> _Distance:
        """Measure how far apart two spans are.

        Lines count first, since the end of the row above may be fewer characters away. An overlap counts
        next, since the 1 in "A-1" is a part of another value.
        """
        end, start = min(one[1], other[1]), max(one[0], other[0])
        if start < end:
            return False, True, 0
        return (
            bisect_right(self._line_starts, end) != bisect_right(self._line_starts, start),
            False,
            start - end,
        )

    @cached_property
    def _line_starts(self) -> list[int]:
        return [found.end() for found in re.finditer("\n", self._text)]


# Drawing them. Every text is escaped.


class DrawnEvidence(dict[str, Evidence]):
    """Evidence by JSON Pointer, which a notebook draws on its source.

    The source holds the values, so it is never pickled or copied: the copy is a plain dict.
    """

    __slots__ = ("_source",)

    def __init__(self, by_pointer: Any = (), source: str = "") -> None:
        super().__init__(by_pointer)
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        rows = [_row(pointer, evidence) for pointer, evidence in self.items()]
        table = html.table(("Field", "In the source", "Probability"), rows)
        source = f'<div style="{_STYLE}">{_marked(self._source, self)}</div>'
        drawn = f'<div class="tex2jax_ignore mathjax_ignore">{source}{table}</div>'
        return drawn.encode(errors="xmlcharrefreplace").decode()


def _marked(source: str, by_pointer: dict[str, Evidence]) -> str:
    """Mark the spans. They may overlap, so the source is divided wherever one starts or ends."""
    starting, ending = defaultdict(list), defaultdict(list)
    for place, evidence in by_pointer.items():
        for start, end in evidence.spans if len(evidence.spans) <= _MAX_MARKED else evidence.spans[:1]:
            starting[start].append(place)
            ending[end].append(place)
    pieces, covering = [], []
    for start, end in pairwise(sorted({0, *starting, *ending, len(source)})):
        covering += starting[start]
        for place in ending[start]:
            covering.remove(place)
        if covering:
            title = ", ".join(map(_name, covering[:_MAX_LISTED]))
            pieces.append(f'<mark title="{escape(title)}">{escape(source[start:end])}</mark>')
        else:
            pieces.append(escape(_shortened(source[start:end])))
    return "".join(pieces)


def _shortened(text: str) -> str:
    if len(text) <= 3 * _CONTEXT:
        return text
    return f"{text[:_CONTEXT]} … ({len(text) - 2 * _CONTEXT:,} characters left out) … {text[-_CONTEXT:]}"


def _row(pointer: str, evidence: Evidence) -> tuple[str, str, str]:
    places = [f"{start}:{end}" for start, end in evidence.spans[:_MAX_LISTED]]
    if len(evidence.spans) > _MAX_LISTED:
        places.append("…")
    probability = "unknown" if evidence.probability is None else f"{evidence.probability:.2f}"
    return _name(pointer), ", ".join(places) or "nowhere", probability


def _name(pointer: str) -> str:
    return pointer or "(root)"
