"""Compares a value with a schema without validating it: by its type, an enum's options and its keys.

That tells which branch of a union a value was meant for, even if the value is invalid under all of them.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from shield_core._schema.similarity import is_near
from shield_core._types.paths import children

_SCALAR = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|true|false", re.ASCII)
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    str: "string",
    list: "array",
    dict: "object",
}
_LOOKAHEAD = 3  # How many levels of nested keys are compared when branches tie at the top.


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "number")


def has_type(value: object, types: Set[str]) -> bool:
    """Tell whether the value has one of the types. An empty set allows any."""
    kind = json_type(value)
    return not types or kind in types or (kind == "integer" and "number" in types)


def is_quoted_scalar(value: object) -> bool:
    """Tell whether a value is a string that holds a JSON number or boolean, such as "42"."""
    if not (isinstance(value, str) and len(value) < 100 and _SCALAR.fullmatch(value.strip(" \t\r\n"))):
        return False
    return bool(abs(json.loads(value)) != float("inf"))


class Choices:
    """The options of an enum, as a set in which true is not 1."""

    def __init__(self, options: Iterable[Any]) -> None:
        self._scalars, self._containers = set(), []
        for option in options:
            if isinstance(option, dict | list):
                self._containers.append(option)
            else:
                self._scalars.add((option, isinstance(option, bool)))

    def __len__(self) -> int:
        return len(self._scalars) + len(self._containers)

    def __contains__(self, value: object) -> bool:
        if isinstance(value, dict | list):
            return value in self._containers
        return (value, isinstance(value, bool)) in self._scalars


@dataclass(frozen=True, eq=False)
class UnionBranch:
    """A summary of one branch: its types, keys and tags."""

    types: Set[str] = frozenset()  # Empty for any.
    keys: Set[str] = frozenset()
    takes_any_key: bool = True  # As a map does. A class does not, even one with no fields.
    required: Set[str] = frozenset()
    tags: Mapping[str, Choices] = field(default_factory=dict)  # The keys that take only certain values.
    has_branches: bool = False  # It has a union beside its own keys, and `keys` holds those of that too.
    # Returns the branches under a key or an index.
    inner: Callable[[str | int], Sequence["UnionBranch"]] = lambda _: ()

    def wrong_tags(self, value: dict[str, Any]) -> set[str]:
        return {key for key, choices in self.tags.items() if key in value and value[key] not in choices}

    def could_take(self, value: dict[str, Any]) -> bool:
        return has_type(value, self.types) and self.required <= value.keys() and not self.wrong_tags(value)


def best_matches(branches: Sequence[UnionBranch], value: Any) -> Sequence[UnionBranch]:
    """Return the branches that `value` fits best: several, if nothing tells them apart."""
    branches = _preferring(branches, lambda branch: has_type(value, branch.types))
    if len(branches) > 1 and isinstance(value, dict):
        branches = _by_keys(_by_tags(branches, value), value)
        branches = _preferring(branches, lambda branch: branch.could_take(value))
    if len(branches) > 1 and isinstance(value, dict | list):
        branches = _highest(branches, lambda branch: _known_further_in(branch, value, _LOOKAHEAD))
    return branches


def _by_tags(branches: Sequence[UnionBranch], value: dict[str, Any]) -> Sequence[UnionBranch]:
    """Drop each branch whose tag, such as `"kind": "cat"`, is wrong for it and right for another."""
    right = {
        key for branch in branches for key in branch.tags.keys() & value.keys() - branch.wrong_tags(value)
    }
    return _preferring(branches, lambda branch: right.isdisjoint(branch.wrong_tags(value)))


def _by_keys(branches: Sequence[UnionBranch], value: dict[str, Any]) -> Sequence[UnionBranch]:
    """Keep the branches that declare most of the keys, or similar ones. A map is always kept."""

    def known(branch: UnionBranch) -> int | None:
        return None if branch.takes_any_key else len(branch.keys & value.keys())

    def nearly_known(branch: UnionBranch) -> int | None:
        if branch.takes_any_key:
            return None
        absent = branch.keys - value.keys()
        return sum(any(is_near(key, name) for name in absent) for key in value.keys() - branch.keys)

    def is_a_catch_all(branch: UnionBranch) -> bool:
        """Tell whether the branch would accept any object, and drop a key that another requires."""
        return not (branch.required or branch.takes_any_key) and not needed <= branch.keys

    branches = _highest(branches, known)
    if len(branches) > 1:
        branches = _highest(branches, nearly_known)
    needed = {key for branch in branches for key in branch.required if key in value}
    return _preferring(branches, lambda branch: not is_a_catch_all(branch))


def _known_further_in(branch: UnionBranch, value: Any, levels: int) -> int | None:
    """Count the nested keys that the branch declares. None if it accepts any keys in some object."""
    total = 0
    for step, item in children(value):
        if not isinstance(item, dict | list) or (step not in branch.keys and not branch.takes_any_key):
            continue
        counts = [_known(inner, item, levels - 1) for inner in branch.inner(step) or [UnionBranch()]]
        if None in counts:
            return None
        total += max(count or 0 for count in counts)
    return total


def _known(branch: UnionBranch, value: dict[str, Any] | list[Any], levels: int) -> int | None:
    if not has_type(value, branch.types):
        return 0
    further = _known_further_in(branch, value, levels) if levels else 0
    if isinstance(value, list) or further is None:
        return further
    if branch.takes_any_key:
        return further or None
    return len(branch.keys & value.keys()) + further


def _highest(
    branches: Sequence[UnionBranch], score: Callable[[UnionBranch], int | None]
) -> list[UnionBranch]:
    """Keep the branches with the highest score, and those that have none."""
    scores = {branch: score(branch) for branch in branches}
    top = max((each for each in scores.values() if each is not None), default=None)
    return [branch for branch in branches if scores[branch] in (top, None)]


def _preferring(
    branches: Sequence[UnionBranch], is_preferred: Callable[[UnionBranch], bool]
) -> Sequence[UnionBranch]:
    return [branch for branch in branches if is_preferred(branch)] or branches
