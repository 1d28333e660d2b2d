"""Finds undeclared keys that may hold a part of the answer, which a validator would silently ignore.

A misspelt or misplaced key is an error. One that may be just what the model meant is a suspicion.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from shield_core._schema.annotations import FIELD_PATHS
from shield_core._schema.index import (
    Location,
    Node,
    SchemaIndex,
    declares_open_keys,
    implied_types,
    keys_in,
    matching,
    required_in,
    types_in,
    unions_of,
)
from shield_core._schema.known_keys import alias_only_names
from shield_core._schema.similarity import NameIndex, differs_by_ending, is_misspelt, is_near, normalize_key
from shield_core._schema.values import has_type, is_quoted_scalar, json_type
from shield_core._types.issues import RawIssue, Suspicion
from shield_core._types.paths import Path, pointer
from shield_core._types.results import FailureKind
from shield_core._validate.instances import Instances

_MAX_LEVELS = 2  # By how many levels of objects a key may miss its place.
_MANY_FIELDS = 12  # Among more missing fields than this, almost any key shares a word with one.
_MAX_SUGGESTIONS = 8

_MISNAMED = "This key is not in the schema. If it means {wanted}, write it so."
_SECOND_ANSWER = "This holds the fields of the object around it. If it is the answer, give it alone."
_NO_KNOWN_KEY = "None of these keys is in the schema. Use the schema's keys."
_OR_REMOVE = " If it is something else, remove it."
_OR_REPEAT = " If it is something else, send the same again: it will not be used for any field."

_name_index = lru_cache(256)(NameIndex)


@dataclass(frozen=True)
class UnknownKey(RawIssue):
    """The key at `path` holds what should be at `belongs_at`."""

    belongs_at: Path = ()


@dataclass(frozen=True)
class _SuspectKey(Suspicion, UnknownKey):
    """An unknown key that may be harmless. As with any unknown key, only a whole new reply can move it."""


def unknown_keys_in(
    schema_index: SchemaIndex,
    objects: Sequence[Location],
    *,
    for_tool: bool,
    instances: Instances | None = None,
) -> Iterator[RawIssue]:
    """Report the undeclared keys in a value's `objects`, which are given parents first.

    Args:
        instances: Shows which fields a validator filled, perhaps from those keys.
    """
    around: list[_Object] = []
    for location in objects:
        while around and location.path[: len(around[-1].path)] != around[-1].path:
            around.pop()
        here = _Object(schema_index, location, for_tool, instances)
        for key in here.undeclared:
            if error := here.misspelt(key) or here.misplaced(key, around[-_MAX_LEVELS:]):
                if not here.was_filled(error.belongs_at):
                    yield error
            elif suspicion := here.second_answer(key) or here.inflected(key) or here.synonym(key):
                yield suspicion
        around.append(here)


def without_known_keys(objects: Iterable[Location], *, for_tool: bool) -> Iterator[RawIssue]:
    """Report the objects that have keys, none of which the schema declares or allows for."""
    for path, value, nodes in objects:
        known = keys_in(nodes)
        if not (known and value) or any(map(declares_open_keys, nodes)):
            continue
        if not (known | required_in(nodes)).isdisjoint(value):
            continue
        if for_tool:  # An answer with no field is worthless, but a tool may well run on its defaults.
            message = _NO_KNOWN_KEY + " If none of them is needed, send the same again."
            yield _suspicion(path, message, f"keys:{sorted(value)}", needs_confirming=True)
        else:
            yield RawIssue(path, _NO_KNOWN_KEY)


def with_unknown_keys(
    issues: list[RawIssue], found: list[RawIssue]
) -> tuple[list[RawIssue], list[Suspicion]]:
    """Merge a validator's issues with the findings about keys. Return the issues and the suspicions."""
    failed = {issue.path for issue in issues}
    errors = {each.path: each for each in found if type(each) is UnknownKey and each.belongs_at not in failed}
    forbidden = {issue.path for issue in issues if issue.unexpected}
    for each in found:
        if isinstance(each, Suspicion) and each.path in forbidden:  # Repeating this key cannot confirm it.
            errors[each.path] = UnknownKey(each.path, each.message.replace(_OR_REPEAT, _OR_REMOVE))
    explained = {path[:-1] for path in (*failed, *errors)} | failed
    blank = {each.path: each for each in found if type(each) is RawIssue and each.path not in explained}
    suspicions = [
        each
        for each in found
        if isinstance(each, Suspicion) and each.path not in explained and each.path[:-1] not in blank
    ]
    # The validator's "Unexpected field: remove it" would lose the key's value.
    return [
        *(each for each in issues if each.path not in errors),
        *errors.values(),
        *blank.values(),
    ], suspicions


class _Object:
    """An object of the reply, beside what the schema declares for it."""

    def __init__(
        self, schema_index: SchemaIndex, location: Location, for_tool: bool, instances: Instances | None
    ) -> None:
        self.schema_index, self.for_tool, self.instances = schema_index, for_tool, instances
        self.path, self.value, self.nodes = location
        self.keys = keys_in(self.nodes).difference(*map(alias_only_names, self.nodes))
        self._advice_by_type: dict[tuple[str, str], str | None] = {}

    def misspelt(self, key: str) -> UnknownKey | None:
        """Match a key to a missing field of this object: `dueDate` or `task_due_date` for `due_date`."""
        if self.expects_other_keys and key.startswith(("@", "$")):  # A keyword of JSON-LD or the like.
            return None
        names = self.missing_names.candidates(key)
        loose = [is_near] if self.trusts_loose_matches else []
        tests = [str.__eq__, is_misspelt, *loose]  # The closest first.
        subpath = next(
            (self.missing_fields[name] for test in tests for name in names if test(key, name)), None
        )
        if subpath is None:
            return None
        message = _MISNAMED.format(wanted=_quoted(subpath)) + _OR_REMOVE
        return UnknownKey((*self.path, key), message, belongs_at=(*self.path, *subpath))

    def misplaced(self, key: str, around: Sequence["_Object"]) -> UnknownKey | None:
        """Match a key, or one inside its value, to a field at another level: /height for /size/height."""
        levels = [self.own_places, self.inner_places, *(outer.own_places for outer in reversed(around))]
        nearest_first = [
            places for count, places in enumerate(levels, 1) if self.is_selective(*levels[:count])
        ]
        for sent in (key, *_keys_inside(self.value[key], _MAX_LEVELS)):
            for places in nearest_first:
                if place := places.get(normalize_key(sent)):
                    subject = "This key" if sent is key else "A key in here"
                    message = (
                        f"{subject} belongs at {pointer(self.schema_index.masked(place))}. Move it there."
                    )
                    return UnknownKey((*self.path, key), message + _OR_REMOVE, belongs_at=place)
        return None

    def second_answer(self, key: str) -> Suspicion | None:
        """Suspect a value that could replace this object: `{"name": "add", "eingabe": {"name": "rye"}}`."""
        inner = _as_object(self.value[key])
        if not inner or self.expects_other_keys:
            return None
        could_replace_it = self.value.keys() & self.keys <= inner.keys() <= self.keys
        if could_replace_it and any(self.value.get(name) != item for name, item in inner.items()):
            return self._suspect(key, _SECOND_ANSWER, needs_confirming=True)
        return None

    def inflected(self, key: str) -> Suspicion | None:
        """Suspect a key that differs from a missing field by its ending alone: `Kinder` for `kind`."""
        value = self.value[key]
        for name in self.missing_names.candidates(key) if self.trusts_loose_matches else ():
            if name in self.optional_types and differs_by_ending(key, name):
                types = self.optional_types[name]
                fits = has_type(value, types) or "array" in types or isinstance(value, list)
                if fits and (advice := self._rename_to([name])):
                    return self._suspect(key, advice, needs_confirming=True)
        return None

    def synonym(self, key: str) -> Suspicion | None:
        """Suspect a dropped key whose value a missing field could take: `deadline` for `due_date`."""
        value = self.value[key]
        if value is None or not self.drops_other_keys:
            return None
        as_converted = json.loads(value) if self.for_tool and is_quoted_scalar(value) else value
        kinds = json_type(value), json_type(as_converted)
        if kinds not in self._advice_by_type:  # So that many keys cost one pass over the fields.
            fields = self.optional_types.items()
            names = [
                name for name, types in fields if has_type(value, types) or has_type(as_converted, types)
            ]
            self._advice_by_type[kinds] = self._rename_to(names)
        advice = self._advice_by_type[kinds]
        return self._suspect(key, advice, needs_confirming=False) if advice else None

    def _rename_to(self, names: list[str]) -> str | None:
        """Advise the model to use one of these missing fields, unless a validator has filled one."""
        subpaths = list(dict.fromkeys(self.missing_fields[name] for name in names))
        if not subpaths or any(self.was_filled((*self.path, *subpath)) for subpath in subpaths):
            return None
        is_short = len(subpaths) <= _MAX_SUGGESTIONS
        return _MISNAMED.format(
            wanted=" or ".join(map(_quoted, subpaths)) if is_short else "a field that is left out"
        )

    def _suspect(self, key: str, message: str, *, needs_confirming: bool) -> Suspicion:
        return _suspicion(
            (*self.path, key), message + _OR_REPEAT, f"key:{key}", needs_confirming=needs_confirming
        )

    def was_filled(self, path: Path) -> bool:
        return bool(self.instances and self.instances.has_set(path))

    def is_selective(self, *candidates: Mapping[str, Path]) -> bool:
        """Tell whether a loose match with one of the candidates would be more than chance."""
        if self.is_class:  # A class would drop the key and lose its value, so even a loose match counts.
            return True
        places = {place for each in candidates for place in each.values()}
        return len(places) <= _MANY_FIELDS and not self.expects_other_keys

    @cached_property
    def trusts_loose_matches(self) -> bool:
        return self.is_selective(self.missing_fields)

    @cached_property
    def undeclared(self) -> list[str]:
        if not self.keys or self.value.keys() <= self.keys:
            return []
        known = self.keys | required_in(self.nodes)
        unknown = (key for key in self.value if key not in known)
        return [key for key in unknown if not any(matching(node, key) for node in self.nodes)]

    @cached_property
    def is_class(self) -> bool:
        return any(FIELD_PATHS in node for node in self.nodes)

    @cached_property
    def drops_other_keys(self) -> bool:
        """Whether an undeclared key would be lost. A JSON Schema keeps it, but a tool then ignores it."""
        if self.is_class:
            return not any(map(declares_open_keys, self.nodes))
        is_closed = any(node.get("additionalProperties") is False for node in self.nodes)
        return is_closed or (self.for_tool and not self.expects_other_keys)

    @cached_property
    def expects_other_keys(self) -> bool:
        """Whether a JSON Schema says that there may be more, or leaves open what kind of object this is."""
        declared = [each for node in self.nodes for union in unions_of(node) for each in union]
        branches = [branch for each in declared for branch in self.schema_index.branches_of(each)]
        may_be_a_map = any("object" in branch.types and branch.takes_any_key for branch in branches)
        is_undecided = sum(bool(branch.keys) for branch in set(branches)) > 1 and self.keys.isdisjoint(
            self.value
        )
        is_open = any(map(declares_open_keys, self.nodes))
        return not self.is_class and (is_open or may_be_a_map or is_undecided)

    @cached_property
    def missing_fields(self) -> dict[str, Path]:
        return _missing_fields(self.nodes, [self.value])

    @cached_property
    def missing_names(self) -> NameIndex:
        return _name_index(tuple(self.missing_fields))

    @cached_property
    def optional_types(self) -> dict[str, set[str]]:
        """The JSON types of each missing field that is optional. A required one is an error already."""
        required, types = required_in(self.nodes), {}
        for name, subpath in self.missing_fields.items():
            if required.isdisjoint((name, subpath[0])):
                nodes = self.schema_index.nodes_under(self.nodes, subpath[0] if len(subpath) == 1 else name)
                types[name] = types_in(nodes) | {kind for node in nodes for kind in implied_types(node)}
        return types

    @cached_property
    def own_places(self) -> dict[str, Path]:
        """The path of each missing field, by its normalized name."""
        return {normalize_key(name): (*self.path, *subpath) for name, subpath in self.missing_fields.items()}

    @cached_property
    def inner_places(self) -> dict[str, Path]:
        """The same for nested objects. A name may also follow its holder's: "size.height"."""
        places: dict[str, Path] = {}
        for holder, name, subpath in _nested_missing_fields(
            self.schema_index, self.nodes, self.value, _MAX_LEVELS
        ):
            for spelling in (name, f"{holder} {name}"):
                places.setdefault(normalize_key(spelling), (*self.path, *subpath))
        return places


def _suspicion(path: Path, message: str, subject: str, *, needs_confirming: bool) -> Suspicion:
    return _SuspectKey(
        path, message, subject=subject, needs_confirming=needs_confirming, kind=FailureKind.SCHEMA
    )


def _quoted(subpath: Path) -> str:
    return (
        json.dumps(subpath[0], ensure_ascii=False) if len(subpath) == 1 else f"the nested {pointer(subpath)}"
    )


def _missing_fields(nodes: Sequence[Node], objects: Sequence[dict[str, Any]]) -> dict[str, Path]:
    """Map each name of a field that none of the objects has to the path at which it should be written."""
    sent = set().union(*objects)
    found: dict[str, Path] = {}
    for node in nodes:
        shown = node.get("properties", {})
        fields = node.get(FIELD_PATHS) or {name: [[name]] for name in shown if shown[name] is not False}
        for name, paths in fields.items():
            names = [*(path[0] for path in paths), name]
            if sent.isdisjoint(path[0] for path in paths) and not shown.keys().isdisjoint(names):
                subpath = next((path for path in paths if path[0] in shown), paths[0])
                found |= dict.fromkeys(names, tuple(subpath))
    return found


def _nested_missing_fields(
    schema_index: SchemaIndex, nodes: Sequence[Node], value: dict[str, Any], levels: int
) -> Iterator[tuple[str, str, Path]]:
    """Yield the holder, the name and the path of each missing field of the nested objects."""
    for holder in dict.fromkeys(name for node in nodes for name in node.get("properties", ())):
        declared, held = schema_index.children(nodes, holder), value.get(holder)
        subpath: Path = (holder,)
        if held is None:
            inner, objects = schema_index.nodes_under(nodes, holder), []
        elif isinstance(held, list):
            inner = schema_index.nodes_under(schema_index.under(declared, held), 0)
            objects, subpath = [item for item in held if isinstance(item, dict)], (holder, 0)
        elif isinstance(held, dict):
            inner, objects = schema_index.under(declared, held), [held]
        else:
            continue
        yield from ((holder, name, subpath + rest) for name, rest in _missing_fields(inner, objects).items())
        if levels > 1 and isinstance(held, dict):
            further = _nested_missing_fields(schema_index, inner, held, levels - 1)
            yield from ((deeper, name, subpath + rest) for deeper, name, rest in further)


def _keys_inside(value: Any, levels: int) -> Iterator[str]:
    if isinstance(value, list) and len(value) == 1:  # Several items cannot be meant for one field.
        value = value[0]
    if levels and isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _keys_inside(item, levels - 1)


def _as_object(value: Any) -> dict[str, Any] | None:
    """Return the value if it is an object, or the object that a string holds as JSON."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None
