"""Checks quickly that a value has only declared keys, so that a usual reply needs no search for others.

All the objects at one place in the schema, such as the items of a list, are checked together as sets.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from shield_core._schema.annotations import FIELD_PATHS
from shield_core._schema.index import ALIASES, Node, SchemaIndex, items_of, keys_in, names_keys
from shield_core._schema.values import UnionBranch
from shield_core._types.paths import Path


class KnownKeys:
    """The keys that a schema declares at each place."""

    def __init__(self, schema_index: SchemaIndex) -> None:
        self.schema_index = schema_index
        self._with_keys = schema_index.leading_to(names_keys)
        self._places: dict[frozenset[int], _Place] = {}
        self._top = self.place([schema_index.root])

    def covers(self, data: Any) -> bool:
        """Tell whether every key of a valid value is declared, whichever union branch took its object."""
        pending = [(self._top, [data])] if self._top else []
        for place, values in pending:
            if objects := _only(dict, values):
                if not place.declares(objects):
                    return False
                for key, member in place.members.items():
                    pending.append((member, [each[key] for each in objects if key in each]))
                if place.others:
                    pending.append((place.others, place.other_values(objects)))
            if place.items and (lists := _only(list, values)):
                pending.append((place.items, list(chain.from_iterable(lists))))
        return True

    def branches_at(self, path: Path) -> Sequence[UnionBranch]:
        """Return every union branch that the value at `path` may be validated against."""
        place = self._top
        for step in path:
            if place:
                place = place.items if isinstance(step, int) else place.members.get(step, place.others)
        return place.branches if place else ()

    def place(self, declared: Iterable[Any]) -> "_Place | None":
        """Return the shared place for these nodes, or None if no keys are declared in or under them."""
        nodes = {id(node): node for node in declared if id(node) in self._with_keys}
        if nodes and frozenset(nodes) not in self._places:
            self._places[frozenset(nodes)] = _Place(self, list(nodes.values()))
        return self._places.get(frozenset(nodes))


class _Place:
    """A place in the schema. What lies further in is worked out when a value first gets there."""

    def __init__(self, known_keys: KnownKeys, declared: list[Node]) -> None:
        self._known_keys = known_keys
        self._nodes = [node for each in declared for node in known_keys.schema_index.expand(each)]
        self._keys = keys_in(self._nodes)
        self._alias_only = {name for node in self._nodes for name in alias_only_names(node)}
        branches = [branch for each in declared for branch in known_keys.schema_index.branches_of(each)]
        self.branches = [branch for branch in branches if not branch.takes_any_key]
        self._tags = {key for branch in self.branches for key in branch.tags}

    def declares(self, objects: list[dict[str, Any]]) -> bool:
        """Tell whether no branch that could accept one of the objects would drop any of its keys."""
        if not self.branches:
            return True
        sent = set().union(*objects)
        if (
            not sent <= self._keys
            or sent & self._alias_only
            or any(branch.has_branches for branch in self.branches)
        ):
            return False
        if len(self.branches) == 1:
            return True
        tags = self._tags & sent
        one_of_each_kind = {(*each, *(repr(each.get(tag)) for tag in tags)): each for each in objects}
        return all(
            each.keys() <= branch.keys or not branch.could_take(each)
            for each in one_of_each_kind.values()
            for branch in self.branches
        )

    def other_values(self, objects: list[dict[str, Any]]) -> list[Any]:
        return [value for each in objects for key, value in each.items() if key not in self.members]

    @cached_property
    def members(self) -> dict[str, "_Place"]:
        places = {
            key: self._known_keys.place(self._known_keys.schema_index.children(self._nodes, key))
            for key in self._keys
        }
        return {key: place for key, place in places.items() if place}

    @cached_property
    def others(self) -> "_Place | None":
        patterned = [sub for node in self._nodes for sub in node.get("patternProperties", {}).values()]
        return self._known_keys.place(
            [*patterned, *(node.get("additionalProperties") for node in self._nodes)]
        )

    @cached_property
    def items(self) -> "_Place | None":
        declared = []
        for node in self._nodes:
            leading, rest = items_of(node)
            by_alias = [sub for step, sub in node.get(ALIASES, {}).items() if step.lstrip("-").isdigit()]
            declared += [*leading, rest, *by_alias]
        return self._known_keys.place(declared)


def _only(kind: type, values: list[Any]) -> list[Any]:
    kinds = set(map(type, values))  # Usually just one, which saves a slower pass.
    if len(kinds) > 1:
        return [value for value in values if type(value) is kind]
    return values if kind in kinds else []


def alias_only_names(node: Node) -> set[str]:
    """Return the names that Pydantic's JSON Schema shows, although only their aliases are accepted."""
    fields = node.get(FIELD_PATHS, {})
    accepted = {path[0] for paths in fields.values() for path in paths}
    return {name for name in fields if name in node.get("properties", ()) and name not in accepted}
