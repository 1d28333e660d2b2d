"""Joining the chunks' answers into one value, and noting what that leaves open.

Lists are joined in order. Any other field takes the one value that the chunks found.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from shield_core._parse.decode import dump_exactly, fingerprint
from shield_core._read.result import FromChunk, Merged, Origin
from shield_core._schema.index import Node, SchemaIndex, declares_open_keys, required_in, types_in
from shield_core._split.findings import Finding, filled_values
from shield_core._types.paths import Path, outermost_lists, scalars
from shield_core._validate.derived import field_names, is_only, is_plain_list, is_plain_object

_ABSENT: Any = object()
_LONGEST_TO_REWRITE = 8000  # Characters. A model that copies more than this is apt to drop some.
_COUNT = re.compile(r"(?:\A|[_ ])count\b|Count\b|\A(?:count|n|num|number_?[oO]f)[_A-Z]")


class Reason(Enum):
    """Why the join cannot know a field's value."""

    DIFFERENT = auto()
    NOT_IN_TEXT = auto()  # Two chunks that each count 4 rows agree, and the answer is 8.
    NOT_FOUND = auto()  # For a boolean, whose absence may be the answer.
    REPEATED = auto()
    BREAKS_RULE = auto()


@dataclass(frozen=True)
class Decisions:
    """What the model has said of the open fields."""

    values: Mapping[Path, Finding] = field(default_factory=dict)
    wanted_once: Mapping[Path, Set[Hashable]] = field(default_factory=dict)  # The items, by fingerprint.


class JoinedList:
    """Joins one list from each chunk's items, in order."""

    def __init__(self, nodes: Sequence[Node], wanted_once: Set[Hashable] = frozenset()) -> None:
        self._is_set, self._wanted_once = any(node.get("uniqueItems") for node in nodes), wanted_once
        self._counts: Counter[Hashable] = Counter()
        self._values: set[Hashable] = set()  # Those in the items of earlier chunks.
        self._has_own_repeats = False
        self.items: list[list[Finding]] = []  # An item has several findings if it goes on in later chunks.

    def add(self, found: Sequence[Finding]) -> None:
        """Take the items of the next chunk."""
        keys = [fingerprint(item.value) for item in found]
        counts = Counter(keys)
        by_key = dict(zip(keys, found, strict=True))
        echoes = Counter({key: self._echoes(item, key, counts[key]) for key, item in by_key.items()})
        self._has_own_repeats |= any(count > 1 for count in (counts - echoes).values())
        is_first = True
        for index, (item, key) in enumerate(zip(found, keys, strict=True)):
            if echoes[key]:
                echoes[key] -= 1
                continue
            if is_first and self._continues_last(item, found[index + 1 : index + 2]):
                self.items[-1].append(item)
            elif not (self._counts[key] and (self._is_set or key in self._wanted_once)):
                self._counts[key] += 1
                self.items.append([item])
            is_first = False
        self._values.update(value for item in found for value in filled_values(item.value))

    @property
    def repeated(self) -> list[Finding]:
        """The equal items of different chunks. None if a chunk has shown that items may be equal."""
        if self._has_own_repeats or len(self._counts) == len(self.items):
            return []
        return [first for first, *_ in self.items if self._counts[fingerprint(first.value)] > 1]

    def _echoes(self, item: Finding, key: Hashable, times_given: int) -> int:
        """Count how many times an item was taken from the context, where an earlier chunk has found it."""
        chunk, values = item.chunk, filled_values(item.value)
        copied = [each for each in values if not isinstance(each, bool)]
        shared = list(filter(chunk.context_source.has, copied)) if chunk.context else []
        if not shared or any(chunk.own_source.has(each) for each in copied if each not in shared):
            return 0
        in_context = min(len(chunk.context_source.spans(each)) for each in shared)
        held = [len(chunk.own_source.spans(each)) for each in shared]
        if len(shared) < len(values):  # Rows that differ only in their text may give equal items.
            is_known = self._counts[key] == 1
        else:  # The chunk with the heading may have found more of the item.
            is_known = key in self._counts or (not any(held) and self._values.issuperset(values))
        surplus = times_given - min(held)
        return surplus if is_known and 0 < surplus <= in_context else 0

    def _continues_last(self, item: Finding, following: Sequence[Finding]) -> bool:
        """Whether the item is the rest of a section, as in `{"heading": "North", "rows": [...]}`.

        It is if a heading names it and the last item, and no item next to them, and all else fits.
        """
        if not (item.chunk.context and self.items and isinstance(item.value, dict)):
            return False
        own, last = _fields_of([item]), _fields_of(self.items[-1])
        shared = {path: value for path, value in own.items() if path in last}
        neighbours = [*self.items[-2:-1], following]
        has_lists = any(
            outermost_lists(item.value)
        )  # Without any, a row would pass for the rest of its equal.
        names = [each for each in shared.values() if isinstance(each, str) or not has_lists]
        return (
            bool(names)
            and all(isinstance(each, str) and item.chunk.context_source.has(each) for each in names)
            and (has_lists or own != last)
            and shared.items() <= last.items()
            and not any(shared.items() <= _fields_of(each).items() for each in neighbours)
        )


class Join:
    """The value that the chunks' answers make. It is not validated, and an open field holds a stand-in."""

    def __init__(
        self, schema_index: SchemaIndex, answers: Sequence[Finding], decisions: Decisions | None = None
    ) -> None:
        self._index, self._answers, self._decisions = schema_index, answers, decisions or Decisions()
        self._taken: dict[Path, Finding] = {}
        self.findings: dict[Path, Sequence[Finding]] = {}  # For each field. Those of a list are its items.
        self.open: dict[Path, Reason] = {}
        self.repeated: dict[Path, Sequence[Finding]] = {}
        self.lists: dict[Path, int | None] = {}  # The most items that each may have.
        self.missing: list[Path] = []  # The required fields that no chunk found.
        data = self._value((), schema_index.top, answers, is_required=True)
        self.data = None if data is _ABSENT else data

    @property
    def origin(self) -> Origin:
        by_answer: dict[tuple[int, int], tuple[Origin, dict[Path, Path]]] = {}
        for path, finding in self._taken.items():
            answer = FromChunk(finding.origin, (finding.chunk.start, finding.chunk.end))
            key = id(finding.origin), id(finding.chunk)
            by_answer.setdefault(key, (answer, {}))[1][path] = finding.path
        origin: Origin = None
        for part, taken in by_answer.values():
            origin = Merged(origin, part, taken)
        return origin

    @property
    def settled_data(self) -> Any:
        """The value without the fields whose stand-ins may be wrong."""
        unsettled = {path for path, reason in self.open.items() if reason is not Reason.REPEATED}

        def part(data: Any, path: Path) -> Any:
            if not isinstance(data, dict):
                return data
            kept = (key for key in data if (*path, key) not in unsettled)
            return {key: part(data[key], (*path, key)) for key in kept}

        return None if () in unsettled else part(self.data, ())

    def _value(
        self,
        path: Path,
        nodes: list[Node],
        found: Sequence[Finding],
        *,
        is_required: bool,
        asks: bool = False,
    ) -> Any:
        if decided := self._decisions.values.get(path):
            return self._take(path, decided)
        found = [each for each in found if each.value is not None]
        if is_plain_list(nodes) or _is_untyped(list, nodes, found):
            return self._list(path, nodes, found) if found else self._nothing(path, nodes, is_required)
        filled = [each for each in found if filled_values(each.value)]
        if is_plain_object(nodes) or _is_untyped(dict, nodes, found):
            if filled or (found and not path and "null" not in types_in(nodes)):
                return self._object(path, nodes, filled or found, asks=asks)
            return self._nothing(path, nodes, is_required)
        if filled or found:
            return self._single(path, filled or found[:1], asks=asks)
        return self._nothing(path, nodes, is_required)

    def _nothing(self, path: Path, nodes: list[Node], is_required: bool) -> Any:
        """Return what stands for a field that no chunk found."""
        has_default = any(node.get("default") is not None for node in nodes)
        if ("null" in types_in(nodes) or (is_required and not any(nodes))) and not has_default:
            return None
        if not is_required:
            return _ABSENT
        if is_plain_list(nodes):
            return []
        if is_plain_object(nodes):
            return self._fields(path, nodes, [], asks=False)
        if is_only("boolean", nodes):
            self._note(path, [], Reason.NOT_FOUND)
            return False
        self.missing.append(path)
        return _ABSENT

    def _single(self, path: Path, found: Sequence[Finding], *, asks: bool) -> Any:
        reason = None
        if asks or len({fingerprint(each.value) for each in found}) > 1:
            reason = Reason.DIFFERENT
        elif len(found) > 1 and (not all(each.is_in_text for each in found) or self._may_count(path, found)):
            reason = Reason.NOT_IN_TEXT
        self._note(path, found, reason)
        return self._take(path, found[0])

    def _may_count(self, path: Path, found: Sequence[Finding]) -> bool:
        """Whether a number may be a count, by its name or its size. Then a chunk holds it only by chance."""
        number = found[0].value
        counted = (
            each.chunk
            for each in self._answers
            for _, items in outermost_lists(each.value)
            if len(items) == number
        )
        is_named = any(_COUNT.search(str(name)) for name in path[-1:])
        return type(number) is int and (is_named or {each.chunk for each in found} <= set(counted))

    def _object(self, path: Path, nodes: list[Node], found: Sequence[Finding], *, asks: bool) -> Any:
        """A nested object is one value. Two chunks that fill it differently may speak of two things."""
        is_mapping = any(map(declares_open_keys, nodes)) and not field_names(nodes)
        fillings = [filling for each in found if (filling := _without_lists(each.value))]
        if not path or is_mapping or len(set(map(fingerprint, fillings))) < 2:
            return self._fields(path, nodes, found, asks=asks)
        has_items = any(items for each in found for _, items in outermost_lists(each.value))
        if has_items and not (_contradict(fillings) and can_rewrite(found)):
            return self._fields(path, nodes, found, asks=True)
        return self._single(path, found, asks=True)

    def _fields(self, path: Path, nodes: list[Node], found: Sequence[Finding], *, asks: bool) -> Any:
        declared, required = field_names(nodes), required_in(nodes)
        takes_any_key = not declared or any(map(declares_open_keys, nodes))
        by_key: dict[str, list[Finding]] = {name: [] for name in declared}
        for finding in found:
            for key in (key for key in finding.value if takes_any_key or key in by_key):
                by_key.setdefault(key, []).append(finding.under(key))
        values = {
            key: self._value(
                (*path, key),
                self._index.nodes_under(nodes, key),
                each,
                is_required=key in required,
                asks=asks,
            )
            for key, each in by_key.items()
        }
        return {key: value for key, value in values.items() if value is not _ABSENT}

    def _list(self, path: Path, nodes: list[Node], found: Sequence[Finding]) -> list[Any]:
        joined = JoinedList(nodes, self._decisions.wanted_once.get(path, frozenset()))
        for finding in found:
            joined.add(finding.items)
        self.lists[path] = min((int(node["maxItems"]) for node in nodes if "maxItems" in node), default=None)
        self.repeated[path] = joined.repeated
        self._note(
            path, [first for first, *_ in joined.items], Reason.REPEATED if self.repeated[path] else None
        )
        item_nodes = self._index.nodes_under(nodes, 0)
        return [
            self._take((*path, index), item[0])
            if len(item) == 1
            else self._continued((*path, index), item_nodes, item)
            for index, item in enumerate(joined.items)
        ]

    def _continued(self, path: Path, nodes: list[Node], found: Sequence[Finding]) -> Any:
        """Join an item that several chunks gave. They do not contradict each other."""
        values = [each.value for each in found]
        if all(isinstance(value, list) for value in values):
            return self._list(path, nodes, found)
        if not all(isinstance(value, dict) for value in values):
            return self._take(path, found[0])
        return {
            key: self._continued(
                (*path, key),
                self._index.nodes_under(nodes, key),
                [each.under(key) for each in found if each.value.get(key) not in (None, "")]
                or [next(each for each in found if key in each.value).under(key)],
            )
            for key in dict.fromkeys(key for value in values for key in value)
        }

    def _note(self, path: Path, found: Sequence[Finding], reason: Reason | None) -> None:
        if not any(isinstance(step, int) for step in path):  # A part of an item is no field to ask for.
            self.findings[path] = found
            if reason:
                self.open[path] = reason

    def _take(self, path: Path, finding: Finding) -> Any:
        self._taken[path] = finding
        return finding.value


def can_rewrite(found: Sequence[Finding]) -> bool:
    """Tell whether the findings are short enough for a model to write again."""
    return len(found) < _LONGEST_TO_REWRITE and (
        sum(len(dump_exactly(each.value)) for each in found) <= _LONGEST_TO_REWRITE
    )


def _is_untyped(kind: type, nodes: list[Node], found: Sequence[Finding]) -> bool:
    """Where the schema allows anything, the answers themselves show a list or an object."""
    is_free = not (types_in(nodes) or field_names(nodes))
    return is_free and bool(found) and all(isinstance(each.value, kind) for each in found)


def _without_lists(data: Any) -> Any:
    """Return an object's filled fields, but for its lists."""
    if not isinstance(data, dict):
        return None if isinstance(data, list) else data
    fields = ((key, _without_lists(value)) for key, value in data.items())
    return {key: value for key, value in fields if value not in (None, "", {})}


def _fields_of(found: Sequence[Finding]) -> dict[Path, Any]:
    """Return the values that an item's findings hold outside their lists."""
    return {path: value for each in found for path, value in scalars(_without_lists(each.value))}


def _contradict(objects: Sequence[Any]) -> bool:
    values: dict[Path, set[Hashable]] = defaultdict(set)
    for each in objects:
        for path, value in scalars(each):
            values[path].add(fingerprint(value))
    return any(len(each) > 1 for each in values.values())
