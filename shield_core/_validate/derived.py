"""Derives a validator for a part of a schema: one list alone, or what one chunk of a document holds.

A part is free of the rules for the whole, such as `minItems`. Each is derived as a JSON Schema, which the
model is shown. For a Python type it is also derived as a Pydantic core schema, which keeps the caller's
classes and validators.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from typing import Annotated, Any

from pydantic_core import core_schema

from shield_core._schema.annotations import Grounded, is_grounded_node
from shield_core._schema.index import (
    DEFINITIONS,
    Node,
    SchemaIndex,
    declares_open_keys,
    implied_types,
    is_union,
    items_of,
    listed,
    names_in,
    required_in,
    types_in,
)
from shield_core._types.paths import Path, is_within
from shield_core._validate import validator_for
from shield_core._validate.python_types import PydanticValidator
from shield_core._validate.validator import Validator

_ADDRESSING = {"$id", "id", "$schema", "$anchor", "$dynamicAnchor", *DEFINITIONS}
_REFERENCES = {"$ref", "$dynamicRef", "$recursiveRef"}
_DEEPEST = 4  # It ends a recursive schema. Below this depth an object keeps its own rules.
_OPEN_KEYS = ("additionalProperties", "patternProperties", "propertyNames")

CoreSchema = Any  # One of pydantic-core's schemas.


# What a schema declares at a path.


def declared_at(schema_index: SchemaIndex, path: Path) -> list[Node]:
    """Return the nodes that may apply at `path`, whatever the value."""
    nodes = schema_index.top
    for step in path:
        nodes = schema_index.nodes_under(nodes, step)
    return nodes


def is_list(nodes: list[Node]) -> bool:
    """Tell a list from a tuple, whose items cannot be moved."""
    is_array = any("array" in implied_types(node) for node in nodes)
    return is_array and not any(items_of(node)[0] for node in nodes)


def is_only(json_type: str, nodes: Sequence[Node]) -> bool:
    """Tell whether the nodes allow this type and, at most, null."""
    return {kind for node in nodes for kind in implied_types(node)} - {"null"} == {json_type}


def is_plain_list(nodes: list[Node]) -> bool:
    """Tell whether the nodes declare a list whose items can be joined from several chunks."""
    return is_only("array", nodes) and is_list(nodes)


def is_plain_object(nodes: Sequence[Node]) -> bool:
    """Tell whether the nodes declare one form of object, whose fields can come from several chunks."""
    has_forms = any(map(is_union, nodes)) and sum("properties" in node for node in nodes) > 1
    return is_only("object", nodes) and not has_forms


def field_names(nodes: Sequence[Node]) -> list[str]:
    return list(dict.fromkeys(name for node in nodes for name in node.get("properties", ())))


def has_list_at(schema_index: SchemaIndex, path: Path) -> bool:
    """Tell whether the schema declares a list there, or leaves the place free for anything."""
    if nodes := declared_at(schema_index, path):
        return is_list(nodes) or not (types_in(nodes) or any(map(implied_types, nodes)))
    holders = (declared_at(schema_index, path[:depth]) for depth in reversed(range(len(path))))
    return not names_in(next(filter(None, holders), []))


def fields_at(schema_index: SchemaIndex, path: Path) -> list[Path] | None:
    """Return the fields of the object at `path`, or None unless every key is known beforehand."""
    nodes = declared_at(schema_index, path)
    has_branches = any(map(is_union, nodes)) and sum("properties" in node for node in nodes) > 1
    if has_branches or any(map(declares_open_keys, nodes)):
        return None
    return list(dict.fromkeys((*path, name) for node in nodes for name in node.get("properties", ()))) or None


def fields_beside(schema_index: SchemaIndex, path: Path) -> list[Path]:
    """Return the other fields of each object on the way to `path`."""
    fields = (field for depth in range(len(path)) for field in fields_at(schema_index, path[:depth]) or ())
    return [field for field in fields if not is_within(path, [field])]


def lists_within(schema_index: SchemaIndex, paths: list[Path], depth: int = 3) -> list[Path]:
    """Find the outermost lists at or under `paths`. `depth` ends the search in a recursive schema."""
    found = []
    for path in paths:
        if is_list(declared_at(schema_index, path)):
            found.append(path)
        elif depth:
            found += lists_within(schema_index, fields_at(schema_index, path) or [], depth - 1)
    return found


# The validator for one list.


@lru_cache(256)
def list_validator(whole: Validator, path: Path) -> Validator:
    """Return a validator for values in the shape of the whole, with only the list at `path`."""
    schema = _list_json_schema(whole.public_index, path)
    if isinstance(whole, PydanticValidator):
        validator: Validator = PydanticValidator(_list_type(whole, path))
        validator.json_schema = schema  # With the caller's titles and descriptions.
    else:
        validator = copy(validator_for(schema))
    validator.left_out = fields_beside(whole.public_index, path)
    return validator


def _list_json_schema(schema_index: SchemaIndex, path: Path) -> Node:
    """Derive a schema with only the list at `path`, and no rule on its whole, such as `minItems`."""
    copier = SchemaCopier(schema_index)

    def level(depth: int) -> Node:
        nodes = declared_at(schema_index, path[:depth])
        if depth == len(path):
            schema = copier.plain_list(nodes)
        else:
            required = [path[depth]] if path[depth] in required_in(nodes) else []
            schema = {"type": "object", "properties": {path[depth]: level(depth + 1)}, "required": required}
        if "null" in types_in(nodes):
            schema = {"anyOf": [schema, {"type": "null"}]}
        return labels_of(nodes) | schema

    return copier.finished(level(0))


def _list_type(whole: PydanticValidator, path: Path) -> Any:
    """Make a type that holds only the list, and keeps its items' own classes and validators."""
    holders = (declared_at(whole.schema_index, path[:depth]) for depth in range(len(path) + 1))
    is_grounded = any(is_grounded_node(node) for nodes in holders for node in nodes)
    alone = _as_type(whole, _list_core_schema(whole, path))
    return Annotated[alone, Grounded()] if is_grounded else alone


def _list_core_schema(whole: PydanticValidator, path: Path) -> CoreSchema:
    schema, config = _plain_list_at(whole, path)
    for depth in reversed(range(len(path) + 1)):
        nodes = declared_at(whole.public_index, path[:depth])
        if depth < len(path):
            field = core_schema.typed_dict_field(schema, required=path[depth] in required_in(nodes))
            schema = core_schema.typed_dict_schema(
                {str(path[depth]): field}, extra_behavior="ignore", config=config
            )
        if "null" in types_in(nodes):
            schema = core_schema.nullable_schema(schema)
    return schema


# The validator for one chunk.


@lru_cache(256)
def chunk_validator(whole: Validator) -> Validator:
    """Return the validator for what one chunk of a document holds of the value.

    The model is shown every field, but may leave any out. No rule about the whole applies, but a list's
    items are validated in full.
    """
    if not whole.json_schema:
        return whole
    if isinstance(whole, PydanticValidator):
        validator: Validator = PydanticValidator(_as_type(whole, _chunk_core_schema(whole, ())[0]))
    else:
        validator = validator_for(_chunk_json_schema(whole.public_index, is_shown=False) or None)
    return validator.showing(_chunk_json_schema(whole.public_index, is_shown=True), like=whole)


def _has_own_fields(nodes: Sequence[Node], path: Path) -> bool:
    return is_plain_object(nodes) and bool(field_names(nodes)) and len(path) < _DEEPEST


def _may_be_null(nodes: list[Node], path: Path, *, is_shown: bool) -> bool:
    """Null is always taken. It is not offered for a list, or at the root, where it would need a wrapper."""
    if not is_shown or not (is_plain_list(nodes) or is_plain_object(nodes)):
        return True
    if path:
        return not is_plain_list(nodes)
    return any("null" in listed(node.get("type")) for node in nodes)


def _chunk_json_schema(schema_index: SchemaIndex, *, is_shown: bool) -> Node:
    copier = SchemaCopier(schema_index)

    def relaxed(declared: Sequence[Node], path: Path) -> Node:
        nodes = [node for each in declared for node in schema_index.expand(each)]
        if is_plain_list(nodes):
            schema = copier.plain_list(nodes)
        elif is_plain_object(nodes) and len(path) < _DEEPEST:
            schema = {key: copier.copy(node[key]) for node in nodes for key in _OPEN_KEYS if key in node}
            schema["type"] = "object"
            if names := field_names(nodes):
                fields = {name: relaxed(schema_index.children(nodes, name), (*path, name)) for name in names}
                schema |= {"properties": fields, "required": names if is_shown else []}
        else:
            schema = copier.copy(declared[0]) if declared else {}
            schema = {key: part for key, part in schema.items() if key not in ("default", *labels_of(nodes))}
            if any("null" in listed(node.get("type")) for node in nodes):
                return labels_of(nodes) | schema
        if schema and _may_be_null(nodes, path, is_shown=is_shown):
            schema = {"anyOf": [schema, {"type": "null"}]}
        return labels_of(nodes) | schema

    return copier.finished(relaxed([schema_index.root], ()))


def _chunk_core_schema(whole: PydanticValidator, path: Path) -> tuple[CoreSchema, object]:
    """Return the relaxed schema at `path`, and the configuration of the class that holds it."""
    nodes = declared_at(whole.public_index, path)
    schema, config = next(_core_schemas_at(whole, path), (core_schema.any_schema(), None))
    if is_plain_list(nodes):
        schema = _plain_list_at(whole, path)[0]
    elif _has_own_fields(nodes, path):
        schema = _chunk_object_schema(whole, path, nodes)
    # A validator that is handed the other fields has to wait for the joined value.
    while schema["type"] == "default" or ("schema" in schema and _reads_other_fields(schema)):
        schema = schema["schema"]  # type: ignore[typeddict-item]
    schema = core_schema.nullable_schema(schema)
    if any(map(is_grounded_node, declared_at(whole.schema_index, path))):
        hooks = {"pydantic_js_annotation_functions": [Grounded().__get_pydantic_json_schema__]}
        schema = {**schema, "metadata": hooks}
    return schema, config


def _chunk_object_schema(whole: PydanticValidator, path: Path, nodes: list[Node]) -> CoreSchema:
    found = {name: _chunk_core_schema(whole, (*path, name)) for name in field_names(nodes)}
    config: CoreSchema = next(iter(found.values()))[1]
    return core_schema.typed_dict_schema(
        {name: core_schema.typed_dict_field(schema, required=False) for name, (schema, _) in found.items()},
        extra_behavior="allow" if any(map(declares_open_keys, nodes)) else "ignore",
        config=config,
    )


def _reads_other_fields(schema: CoreSchema) -> bool:
    function = schema.get("function")
    return isinstance(function, dict) and function["type"] == "with-info"


# Copying parts of a JSON Schema.


def labels_of(nodes: list[Node]) -> Node:
    return {key: node[key] for node in reversed(nodes) for key in ("title", "description") if key in node}


class SchemaCopier:
    """Copies parts of a schema, and gathers whatever they refer to."""

    def __init__(self, schema_index: SchemaIndex) -> None:
        self._index, self._schemas = schema_index, set(map(id, schema_index.nodes))
        self._names: dict[int, str] = {}
        self.definitions: dict[str, Node] = {}

    def copy(self, part: Any) -> Any:
        if isinstance(part, list):
            return list(map(self.copy, part))
        if not isinstance(part, dict):
            return part
        dropped = _ADDRESSING | _REFERENCES if id(part) in self._schemas else ()
        copied = {key: self.copy(value) for key, value in part.items() if key not in dropped}
        if (target := self._index.target(part)) is not None:
            copied["$ref"] = f"#/$defs/{self._define(target, part.get('$ref', '').rpartition('/')[2])}"
        return copied

    def plain_list(self, nodes: list[Node]) -> Node:
        """Copy a list's schema without the rules for the whole list."""
        items = self.copy(self._index.children(nodes, 0)) or [{}]
        return {"type": "array", "items": items[0] if len(items) == 1 else {"anyOf": items}}

    def finished(self, schema: Node) -> Node:
        """Make a schema of copied parts stand alone."""
        if "$schema" in self._index.root:
            schema["$schema"] = self._index.root["$schema"]
        return schema | {"$defs": self.definitions} if self.definitions else schema

    def _define(self, target: Node, name: str) -> str:
        if id(target) not in self._names:
            is_usable = name.isidentifier() and name not in self._names.values()
            self._names[id(target)] = name = name if is_usable else f"Part-{len(self._names)}"
            self.definitions[name] = self.copy(target)
        return self._names[id(target)]


# Copying parts of a Pydantic core schema.


def _as_type(whole: PydanticValidator, schema: CoreSchema) -> type:
    """Return a type that Pydantic validates by `schema`, which may refer to the definitions of `whole`."""
    definitions = whole.adapter.core_schema.get("definitions", [])

    class Part:
        """Pydantic registers the definitions in a class's core schema, but not those in an annotation's."""

        @classmethod
        def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> CoreSchema:
            return _copied(core_schema.definitions_schema(schema, definitions))

    return Part


def _copied(part: CoreSchema) -> CoreSchema:
    """Copy a core schema, since Pydantic inlines definitions in place, and this one is the caller's."""
    if type(part) is dict:
        return {key: _copied(each) for key, each in part.items()}
    return type(part)(map(_copied, part)) if type(part) in (list, tuple) else part


def _plain_list_at(whole: PydanticValidator, path: Path) -> tuple[CoreSchema, Any]:
    """Return a schema for any number of the items at `path`, and the configuration that applies to them."""
    found = list(_core_schemas_at(whole, (*path, 0))) or [(core_schema.any_schema(), None)]
    items, configs = zip(*found, strict=True)
    item = items[0] if len(items) == 1 else core_schema.union_schema([*items])
    return core_schema.list_schema(item), configs[0]


def _core_schemas_at(whole: PydanticValidator, path: Path) -> Iterator[tuple[CoreSchema, Any]]:
    """Yield the schemas at `path`, each with the configuration of the class that holds it."""
    top: CoreSchema = whole.adapter.core_schema
    definitions = {each["ref"]: each for each in top.get("definitions", ())}

    def search(schema: CoreSchema, path: Path, config: Any) -> Iterator[tuple[CoreSchema, Any]]:
        kind = schema["type"]
        if not path and kind != "definitions":
            yield schema, config
            return
        if kind in ("list", "set", "frozenset", "tuple", "generator"):
            inner, path = listed(schema.get("items_schema")) if path[0] == 0 else [], path[1:]
        elif kind == "definition-ref":
            inner = [definitions[schema["schema_ref"]]]
        elif kind == "dict":
            inner, path = listed(schema.get("values_schema")) if path[0] != 0 else [], path[1:]
        elif kind in ("model-fields", "typed-dict", "dataclass-args"):
            inner, path = list(_fields_named(schema["fields"], path[0])), path[1:]
        elif choices := schema.get("choices"):
            choices = choices.values() if isinstance(choices, dict) else choices
            inner = [choice[0] if isinstance(choice, tuple) else choice for choice in choices]
        else:  # A class, a default, a validator or the like, around the schema that we are after.
            inner = [schema[key] for key in ("schema", "json_schema", "lax_schema") if key in schema]
            inner += schema.get("steps", [])[:1]
        for each in inner:
            yield from search(each, path, schema.get("config", config))

    return search(top, path, None)


def _fields_named(fields: Any, key: str | int) -> Iterator[CoreSchema]:
    named = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
    for name, field in named.items():
        aliases = listed(field.get("validation_alias"))
        if key == name or aliases == [key] or [key] in aliases:
            yield field["schema"]
