"""Matches the scalars of a value with those of its label, whether each is an instance or plain data.

`Field` brings both into one form, a `Tree`. `Matcher` then walks the two trees side by side.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from shield_core._report.assignment import best_pairs
from shield_core._report.rows import key_text
from shield_core._types.paths import Path, pointer

_WRITTEN_AS_STRINGS = (Decimal, datetime, date, time, timedelta)
_PANDAS_NULLS = ("NAType", "NaTType")


class Scalar(NamedTuple):
    """A string, a number, a boolean or a date in a value or a label."""

    value: Any
    key: Hashable  # Equal for two scalars that count as the same by default.
    path: str  # With `*` for a list's index.


Tree: TypeAlias = dict[str, "Tree"] | list["Tree"] | Scalar | None
_Items = dict[int, Tree]  # Some items of a list, by their indexes.


class Field:
    """Holds the aliases and the type that the instances of a batch have at one path.

    A label is often plain JSON where the result is an instance. So a label may name a field where the
    result has an alias, or hold "12.50" where the result has a `Decimal`.
    """

    def __init__(self, path: str = "") -> None:
        self.path = path
        self._children: dict[str, Field] = {}
        self._json_keys: dict[str, str] = {}  # By each name and alias of a field.
        self._scalar_type: type | None = None
        self._is_set = False

    def to_data(self, value: Any) -> Any:
        """Return a value as dicts, lists and scalars, and take note of its aliases and types."""
        if value is None or type(value) in (str, int, bool):
            return value
        if isinstance(value, Enum):
            return self.to_data(value.value)
        if getattr(type(value), "__pydantic_root_model__", False):
            return self.to_data(value.root)
        if (members := self._members(value)) is not None:
            return {key: self._child(key).to_data(each) for key, each in members.items()}
        if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
            self._is_set |= isinstance(value, Set)
            return list(map(self._child("*").to_data, value))
        return self._to_scalar(value)

    def to_tree(self, data: Any) -> Tree:
        """Turn data into a tree. Call it only after `to_data` has seen the whole batch."""
        if isinstance(data, dict):
            return {key: self._child(key).to_tree(each) for key, each in self._renamed(data).items()}
        if isinstance(data, list):
            return list(map(self._child("*").to_tree, data))
        if self._scalar_type and isinstance(data, str):
            with suppress(ValidationError):
                data = _adapter(self._scalar_type).validate_python(data.strip())
        return None if data is None else Scalar(data, _key(data), self.path)

    def locate(self, written: str) -> str | None:
        """Translate a pointer into the reply to one into the tree. None within a set, which has no order."""
        field, steps = self, []
        for step in written.split("/")[1:]:
            if field._is_set:
                return None
            key = step.replace("~1", "/").replace("~0", "~")
            steps.append(field._json_keys.get(key, key))
            field = field._children.get(steps[-1]) or field._child("*")
        return pointer(tuple(steps))

    def _child(self, key: str) -> "Field":
        if key not in self._children:
            self._children[key] = Field(self.path + pointer((key,)))
        return self._children[key]

    def _renamed(self, members: dict[str, Any]) -> dict[str, Any]:
        if not self._json_keys:
            return members
        renamed = {self._json_keys.get(key, key): each for key, each in members.items()}
        return renamed if len(renamed) == len(members) else members

    def _members(self, value: Any) -> dict[str, Any] | None:
        """Return the members of a mapping, a model or a dataclass by their JSON keys, and otherwise None."""
        if isinstance(value, Mapping):
            return self._renamed({key_text(key): each for key, each in value.items()})
        if (fields := _keys_of_fields(type(value))) is None:  # type: ignore[arg-type]
            return None
        for json_key, *others in fields.values():
            self._json_keys[json_key] = json_key
            for other in others:
                self._json_keys.setdefault(other, json_key)
        members = {keys[0]: getattr(value, name, None) for name, keys in fields.items()}
        return members | (getattr(value, "__pydantic_extra__", None) or {})

    def _to_scalar(self, value: Any) -> Any:
        """Return a scalar as a plain one, or raise if it is not data."""
        if type(value).__name__ in _PANDAS_NULLS:
            return None
        if hasattr(type(value), "get_secret_value"):  # As JSON, all secrets are the same row of asterisks.
            return self.to_data(value.get_secret_value())
        if hasattr(type(value), "tolist"):  # NumPy's arrays and numbers, as in labels read from Parquet.
            return self.to_data(value.tolist())
        if isinstance(value, float | Decimal) and Decimal(value).is_nan():  # An empty cell, to pandas.
            return None
        if isinstance(value, _WRITTEN_AS_STRINGS):
            own_type = next(each for each in _WRITTEN_AS_STRINGS if isinstance(value, each))
            self._scalar_type = self._scalar_type or own_type
        if isinstance(value, (str, int, float, *_WRITTEN_AS_STRINGS)):
            return value
        with suppress(PydanticSerializationError, UnicodeError):
            if isinstance(text := to_jsonable_python(value), str):  # A UUID, a URL, a path and the like.
                return text
        what = f"the class {value.__name__}" if isinstance(value, type) else f"of type {type(value).__name__}"
        raise TypeError(f"{self.path or 'it'} is {what}")


@lru_cache(256)
def _keys_of_fields(cls: Any) -> dict[str, list[str]] | None:
    """Return the keys that each field of a class may have. The first is the one that a model writes."""
    if issubclass(cls, BaseModel) or hasattr(cls, "__pydantic_fields__"):
        return {name: _keys_of(name, info) for name, info in cls.__pydantic_fields__.items()}
    if dataclasses.is_dataclass(cls):
        return {field.name: [field.name] for field in dataclasses.fields(cls)}
    if isinstance(fields := getattr(cls, "__fields__", None), dict):  # LangChain takes `pydantic.v1` too.
        return {name: [field.alias, name] for name, field in fields.items()}
    return None


def _keys_of(name: str, info: Any) -> list[str]:
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    return [key for key in (*aliases, name, info.serialization_alias) if isinstance(key, str)]


@cache
def _adapter(scalar_type: type) -> TypeAdapter[Any]:
    return TypeAdapter(scalar_type)


def _key(value: Any) -> Hashable:
    """Return what two scalars are compared by, unless the caller gives a test."""
    if isinstance(value, str):
        return value.strip().casefold()
    if isinstance(value, bool):  # Python holds that True == 1.
        return bool, value
    if isinstance(value, int | float):  # By its digits, so that 0.1 equals Decimal("0.1").
        return Decimal(repr(value) if isinstance(value, float) else value)
    if isinstance(value, datetime) and value.tzinfo is None and value.time() == time.min:
        return value.date()  # pandas turns a date into its midnight.
    return value  # type: ignore[no-any-return]


class Match(NamedTuple):
    """A scalar that was given, one that was expected, or one of each."""

    path: Path
    got: Scalar | None
    expected: Scalar | None
    is_right: bool

    @property
    def outcome(self) -> str:
        if self.got and self.expected:
            return "right" if self.is_right else "wrong"
        return "invented" if self.got else "missed"

    @property
    def field(self) -> str:
        return next(scalar.path for scalar in (self.got, self.expected) if scalar)


class Matcher:
    """Walks one value and its label side by side. `same` is the caller's test of two scalars, if any."""

    def __init__(self, same: Callable[[Any, Any], object] | None) -> None:
        self._same = same
        # Items are matched once to weigh them and again to report them, which would double at each level.
        self._pairings: dict[tuple[int, int], dict[int, int]] = {}

    def matches(self, got: Tree, expected: Tree, path: Path = ()) -> Iterator[Match]:
        if got is not None and expected is not None and type(got) is not type(expected):
            yield from self.matches(got, None, path)
            yield from self.matches(None, expected, path)
        elif isinstance(got, dict | None) and isinstance(expected, dict | None):
            got, expected = got or {}, expected or {}
            for key in expected | got:
                yield from self.matches(got.get(key), expected.get(key), (*path, key))
        elif isinstance(got, list | None) and isinstance(expected, list | None):
            yield from self._match_items(got, expected, path)
        elif isinstance(got, Scalar | None) and isinstance(expected, Scalar | None):
            yield Match(path, got, expected, bool(got and expected and self._is_same(got, expected)))

    def _match_items(
        self, got: list[Tree] | None, expected: list[Tree] | None, path: Path
    ) -> Iterator[Match]:
        given, labels, key = _present(got), _present(expected), (id(got), id(expected))
        if key not in self._pairings:
            self._pairings[key] = self._pair(given, labels)
        pairs = self._pairings[key]
        for index, item in given.items():
            yield from self.matches(
                item, labels.pop(pairs[index]) if index in pairs else None, (*path, index)
            )
        for index, label in labels.items():
            yield from self.matches(None, label, (*path, index))

    def _is_same(self, got: Scalar, expected: Scalar) -> bool:
        if self._same:
            try:
                return bool(self._same(got.value, expected.value))
            except (TypeError, AttributeError):
                # A test that was written for strings, such as `a.lower() in b.lower()`, has met a number.
                if isinstance(got.value, str) and isinstance(expected.value, str):
                    raise
        return got.key == expected.key

    def _pair(self, given: _Items, labels: _Items) -> dict[int, int]:
        """Pair the items of two lists by their indexes, so that the most scalars are right."""
        if not given or not labels or len(given) == len(labels) == 1:
            return dict(zip(given, labels, strict=False))
        pairs: dict[int, int] = {}
        # No other pairing beats that of two equal items, unless the caller's test is a loose one.
        first = [] if self._same else [_pair_equal]
        for step in (*first, self._pair_similar, _pair_by_shape):
            pairs |= step(given, labels)
            given, labels = _without(given, pairs.keys()), _without(labels, pairs.values())
            if not given or not labels:
                break
        return pairs

    def _pair_similar(self, given: _Items, labels: _Items) -> dict[int, int]:
        """Pair the items that have scalars in common."""
        # Sorted, so that a tie is settled in the same way whatever the order of the lists.
        rows, columns = (sorted(items, key=lambda index: _text(items[index])) for items in (given, labels))
        holders = self._index(labels[index] for index in columns)

        @cache
        def count_right(row: int, column: int) -> int:
            return sum(match.is_right for match in self.matches(given[rows[row]], labels[columns[column]]))

        features = (map(holders, _scalars(given[index])) for index in rows)
        return {rows[row]: columns[column] for row, column in best_pairs(features, count_right).items()}

    def _index(self, items: Iterable[Tree]) -> Callable[[Scalar], int]:
        """Return a function that finds the items which hold a scalar, as one bit for each."""
        by_path: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(int))
        for position, item in enumerate(items):
            for scalar in _scalars(item):
                by_path[scalar.path][scalar if self._same else scalar.key] |= 1 << position

        @cache
        def ask_of_each(scalar: Scalar) -> int:
            found = 0
            for other, holders in by_path[scalar.path].items():
                if self._is_same(scalar, other):
                    found |= holders
            return found

        return ask_of_each if self._same else lambda scalar: by_path[scalar.path].get(scalar.key, 0)


def _present(items: list[Tree] | None) -> _Items:
    return {index: item for index, item in enumerate(items or ()) if item is not None}


def _without(items: _Items, indexes: Iterable[int]) -> _Items:
    gone = set(indexes)
    return {index: item for index, item in items.items() if index not in gone}


def _scalars(tree: Tree) -> Iterator[Scalar]:
    if isinstance(tree, Scalar):
        yield tree
    elif tree:
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from _scalars(each)


def _text(tree: Tree) -> str:
    """Spell a tree in a way that does not depend on the order of its keys and items."""
    if isinstance(tree, dict):
        return "{" + ",".join(sorted(f"{key!r}:{_text(each)}" for key, each in tree.items() if each)) + "}"
    if isinstance(tree, list):
        return "[" + ",".join(sorted(map(_text, tree))) + "]"
    return repr(tree.key) if tree else ""


def _shape(tree: Tree) -> tuple[str, ...]:
    """Return the paths that a tree fills."""
    return tuple(sorted(scalar.path for scalar in _scalars(tree)))


def _pair_equal(given: _Items, labels: _Items, key: Callable[[Tree], Hashable] = _text) -> dict[int, int]:
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, label in labels.items():
        waiting[key(label)].append(index)
    return {index: queue.popleft() for index, item in given.items() if (queue := waiting[key(item)])}


def _pair_by_shape(given: _Items, labels: _Items) -> dict[int, int]:
    """Pair items that have no scalar in common: first those that fill the same fields, and then any."""
    pairs = _pair_equal(given, labels, _shape)
    rest = _without(given, pairs.keys()), _without(labels, pairs.values())
    rows, columns = (sorted(items, key=lambda index: _shape(items[index])) for items in rest)
    return pairs | dict(zip(rows, columns, strict=False))
