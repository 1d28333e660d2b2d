"""Rewrites a schema for a provider: with an object at the root, in its dialect, and strict if possible."""

import copy
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shield_core._schema.index import (
    DEFINITIONS,
    SCHEMA_HOLDERS,
    SCHEMA_MAPS,
    Node,
    SchemaIndex,
    declares_open_keys,
    listed,
    options_of,
    types_in,
)
from shield_core._schema.values import has_type, json_type
from shield_core._validate.validator import Validator

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref"),
    *("title", "description", "default", "pattern", "format", "minimum", "maximum", "exclusiveMinimum"),
    *("exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems", *DEFINITIONS),
}
_STRICT_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
# A description cannot stand in for these: they hold schemas, or references depend on them.
_STRUCTURAL = {*SCHEMA_HOLDERS, *SCHEMA_MAPS, "$id", "$anchor", "$dynamicAnchor", "$dynamicRef"}
_KEYWORDS_OF = {
    "object": ("properties", "required", "additionalProperties"),
    "array": ("items", "minItems", "maxItems", "uniqueItems"),
    "string": ("pattern", "format", "minLength", "maxLength"),
}
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
)
_EMPTY_VALUES: tuple[object, ...] = (None, [], {})
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")


@dataclass(frozen=True, eq=False)
class Dialect:
    """The edits that a vendor needs made to each node of a schema, on the native and the tool route."""

    native: tuple[Callable[[Node], None], ...] = ()
    tool: tuple[Callable[[Node], None], ...] = ()
    requires_defaults: bool = False  # Nothing is enforced unless every field is required.


def beyond_strict_mode(node: Node) -> list[str]:
    """Return the node's keywords that OpenAI's strict mode does not take."""
    odd_format = {"format"} if node.get("format", "date") not in _STRICT_FORMATS else set()
    return sorted(node.keys() - _STRICT_KEYWORDS | odd_format)


def _move_to_description(node: Node, keywords: Iterable[str]) -> None:
    """Move keywords into the description, where the model still reads them."""
    moved = [f"{key}: {json.dumps(node.pop(key), ensure_ascii=False)}" for key in keywords if key in node]
    if moved:
        node["description"] = f"{node.get('description', '')} ({', '.join(moved)})".strip()


def _loosen_for_strict_mode(node: Node) -> None:
    _move_to_description(node, [key for key in beyond_strict_mode(node) if key not in _STRUCTURAL])
    if _LOOKAROUND.search(str(node.get("pattern"))):
        del node["pattern"]


def _close_object(node: Node) -> None:
    if "properties" in node:
        node["additionalProperties"] = False


def _describe_bounds(node: Node) -> None:
    _move_to_description(node, (*_BOUNDS, *(["minItems"] if node.get("minItems", 0) > 1 else [])))


def _const_to_enum(node: Node) -> None:
    if "const" in node:
        node["enum"] = [node.pop("const")]


def _one_type_for_each_branch(node: Node) -> None:
    """Turn a list of types, such as `["integer", "null"]`, into an `anyOf`."""
    kinds = node.get("type") or list(dict.fromkeys(map(json_type, node.get("enum", ()))))
    if not kinds or not isinstance(kinds, list) or "anyOf" in node:
        return
    node.pop("type", None)
    options, branches = node.pop("enum", None), []
    for kind in kinds:
        branch = {"type": kind} | {key: node.pop(key) for key in _KEYWORDS_OF.get(kind, ()) if key in node}
        if options is not None:
            branch["enum"] = [option for option in options if has_type(option, {kind})]
        if branch.get("enum") != []:
            branches.append(branch)
    node |= branches[0] if len(branches) == 1 else {"anyOf": branches}


def _describe_other_enums(node: Node) -> None:
    if not all(isinstance(option, str) for option in node.get("enum", ())):
        _move_to_description(node, ["enum"])
    _move_to_description(node, ["const"])


PLAIN = Dialect()
OPENAI = Dialect(native=(_loosen_for_strict_mode,), requires_defaults=True)
ANTHROPIC = Dialect(native=(_const_to_enum, _one_type_for_each_branch))  # Its SDK moves the other keywords.
BEDROCK = Dialect(native=(_loosen_for_strict_mode, _describe_bounds, _close_object))
GEMINI = Dialect(tool=(_one_type_for_each_branch, _describe_other_enums))

WRAPPER_KEY = "value"
_PATTERN_PART = re.compile(r"\[(?:[^\]\\]|\\.)*\]|\\.")


@dataclass(frozen=True)
class WireSchema:
    """A schema in the forms in which it is sent to one vendor."""

    name: str
    schema: Node  # For a tool.
    native_schema: Node
    is_strict: bool
    wrapped: bool  # The answer comes under WRAPPER_KEY.
    has_open_keys: bool  # A provider that closes every object would leave these empty.

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "Give the answer.")

    def native(self) -> Node:
        """Return a copy of the native route's schema, since some clients edit it."""
        return copy.deepcopy(self.native_schema)

    def response_format(self) -> dict[str, Any]:
        """Return OpenAI's `response_format`, which most clients take."""
        definition = {"name": self.name, "schema": self.native(), "strict": self.is_strict}
        return {"type": "json_schema", "json_schema": definition}

    def tool(self) -> dict[str, Any]:
        return {"type": "function", "function": self.function()}

    def function(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": copy.deepcopy(self.schema)}


@lru_cache(256)
def wire_schema(validator: Validator, dialect: Dialect = PLAIN) -> WireSchema:
    return to_wire(validator.json_schema, validator, dialect)


def to_wire(json_schema: Node, validator: Validator, dialect: Dialect) -> WireSchema:
    """Rewrite the validator's own schema, or one for some of its fields, in a vendor's dialect."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", validator.title)[:64].strip("_") or "Answer"
    schema, wrapped = _with_object_root(copy.deepcopy(json_schema))
    schema = _edited(_with_defs(schema) | {"title": name}, [_make_portable])
    native = _edited(schema, dialect.native)
    schema_index = SchemaIndex(schema)
    has_open_keys = any(map(is_open, schema_index.nodes))
    is_strict = not (
        has_open_keys
        or any(map(beyond_strict_mode, SchemaIndex(native).nodes))
        or any(must_stay_optional(node, schema_index, validator, dialect) for node in schema_index.nodes)
    )
    native = _edited(native, [_make_strict]) if is_strict else native
    return WireSchema(name, _edited(schema, dialect.tool), native, is_strict, wrapped, has_open_keys)


def _edited(schema: Node, changes: Iterable[Callable[[Node], None]]) -> Node:
    schema = copy.deepcopy(schema)
    for change in changes:
        for node in SchemaIndex(schema).nodes:
            change(node)
    return schema


def _make_portable(node: Node) -> None:
    """Replace the keywords that some clients or servers mishandle with others that mean the same."""
    if isinstance(node.get("pattern"), str):
        node["pattern"] = _PATTERN_PART.sub(_spell_out_digits, node["pattern"])
    if "discriminator" in node and "oneOf" in node:  # The tags already exclude one another.
        del node["discriminator"]
        node["anyOf"] = node.pop("oneOf")
    if isinstance(node.get("const"), str):  # Some clients drop a constant, and with it a union's tag.
        node |= {"type": "string", "enum": [node.pop("const")]}


def _with_defs(schema: Node) -> Node:
    """Rename `definitions` to `$defs`, which is the only name that some clients know."""
    if "definitions" not in schema or schema["definitions"].keys() & schema.get("$defs", {}).keys():
        return schema
    for node in SchemaIndex(schema).nodes:
        if isinstance(node.get("$ref"), str):
            node["$ref"] = re.sub("^#/definitions/", "#/$defs/", node["$ref"])
    schema["$defs"] = schema.get("$defs", {}) | schema.pop("definitions")
    return schema


def _with_object_root(schema: Node) -> tuple[Node, bool]:
    """Return a schema whose root is an object, and whether it had to be wrapped for that."""
    schema.pop("$schema", None)
    schema_index = SchemaIndex(schema)
    is_bare_reference = schema.keys() <= {"$ref", "title", "description", *DEFINITIONS}
    if is_bare_reference and (target := schema_index.target(schema)):
        schema = copy.deepcopy(target) | {key: value for key, value in schema.items() if key != "$ref"}
    kind = schema.get("type", "object" if "properties" in schema else None)
    if kind == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}:
        return {**schema, "type": "object"}, False
    for node in SchemaIndex(schema).nodes:
        reference = node.get("$ref")
        if isinstance(reference, str) and re.match(r"#(?!/\$defs/|/definitions/)(/|$)", reference):
            node["$ref"] = f"#/properties/{WRAPPER_KEY}{reference[1:]}"
    shared = {key: schema.pop(key) for key in ("$id", *DEFINITIONS) if key in schema}
    return {"type": "object", "properties": {WRAPPER_KEY: schema}, "required": [WRAPPER_KEY], **shared}, True


def _spell_out_digits(part: re.Match[str]) -> str:
    """Write \\d as [0-9], since the grammar compiler of Ollama 0.24 fails on it."""
    if part[0] == r"\d":
        return "[0-9]"
    return re.sub(r"\\.", lambda escape: "0-9" if escape[0] == r"\d" else escape[0], part[0])


def is_open(node: Node) -> bool:
    """Tell whether the node allows keys that it does not name."""
    is_untyped = not node.keys() - {"title", "description", "default"}
    is_bare_object = "object" in listed(node.get("type")) and "properties" not in node
    return is_untyped or is_bare_object or declares_open_keys(node)


def must_stay_optional(
    node: Node, schema_index: SchemaIndex, validator: Validator, dialect: Dialect
) -> list[str]:
    """Return the optional fields for which a model would have to invent a value if they were required.

    A field may be required only if the model can write its default, which `discount: int = None` forbids.
    """

    def can_be_required(field: Node) -> bool:
        if "default" in field:
            is_allowed = dialect.requires_defaults or (field["default"] is None and "anyOf" in field)
            return is_allowed and _accepts(schema_index, field, field["default"])
        # The schema does not show what a `default_factory` makes. A new UUID cannot be written, and [] can.
        has_factory = dialect.requires_defaults and validator.defaults_optional_fields
        return has_factory and any(_accepts(schema_index, field, empty) for empty in _EMPTY_VALUES)

    return [
        name
        for name, field in node.get("properties", {}).items()
        if name not in listed(node.get("required"))
        and not (isinstance(field, dict) and can_be_required(field))
    ]


def _accepts(schema_index: SchemaIndex, field: Node, value: Any) -> bool:
    if value is None:
        nodes = schema_index.expand(field)
        return "null" in types_in(nodes) and (None in options_of(field) or not options_of(field))
    import jsonschema_rs  # Slow to import, and often not needed.

    shared = {key: schema_index.root[key] for key in DEFINITIONS if key in schema_index.root}
    try:
        return jsonschema_rs.Draft202012Validator(field | shared, validate_formats=True).is_valid(value)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False


def _make_strict(node: Node) -> None:
    """Require every field and forbid any other, as strict mode demands."""
    if node.get("default") is None:
        node.pop("default", None)
    _move_to_description(node, ["default"])  # The model must now write it out.
    if "properties" in node:
        node |= {"required": list(node["properties"]), "additionalProperties": False}
    if "$ref" in node and len(node) > 1:  # Strict mode allows nothing beside a $ref.
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
