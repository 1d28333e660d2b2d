"""A schema as providers take it: an object at the root, and strict only where that changes nothing."""

import copy
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shield_core._checks.contract import Contract
from shield_core._schema.shape import DEFINITIONS, Node, Shape, declares_open_keys, listed

WRAPPER_KEY = "value"
STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$ref"),
    *("title", "description", "default", "pattern", "format", "minimum", "maximum", "exclusiveMinimum"),
    *("exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems", *DEFINITIONS),
}
STRICT_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_PATTERN_PART = re.compile(r"\[(?:[^\]\\]|\\.)*\]|\\.")


@dataclass(frozen=True)
class WireSchema:
    name: str
    schema: Node
    strict_schema: Node | None  # None where strict mode would distort the schema, or refuse it.
    wrapped: bool  # The answer comes under WRAPPER_KEY.
    has_open_keys: bool  # A provider that closes every object would leave these empty.

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "Give the answer.")

    def response_format(self) -> dict[str, Any]:
        """OpenAI's form, which most clients take. It is a copy, since some of them edit it."""
        schema = copy.deepcopy(self.strict_schema or self.schema)
        definition = {"name": self.name, "schema": schema, "strict": self.strict_schema is not None}
        return {"type": "json_schema", "json_schema": definition}

    def is_named(self, tool_name: str) -> bool:
        """Whether a call is to our tool. Models do not always keep a name's letter case."""
        return tool_name.casefold() == self.name.casefold()

    def tool(self) -> dict[str, Any]:
        return {"type": "function", "function": self.function()}

    def function(self) -> dict[str, Any]:
        return {"name": self.name, "description": self.description, "parameters": copy.deepcopy(self.schema)}


@lru_cache(256)
def wire_schema(contract: Contract) -> WireSchema:
    return to_wire(contract.json_schema, contract.title)


def to_wire(json_schema: Node, title: str) -> WireSchema:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", title)[:64].strip("_") or "Answer"
    schema, wrapped = _with_object_root(copy.deepcopy(json_schema))
    schema["title"] = name
    nodes = Shape(schema).nodes
    for node in nodes:
        if isinstance(node.get("pattern"), str):
            node["pattern"] = _PATTERN_PART.sub(_spell_out_digits, node["pattern"])
        if "discriminator" in node and "oneOf" in node:  # The tags already exclude one another.
            del node["discriminator"]
            node["anyOf"] = node.pop("oneOf")
    strict = _closed(copy.deepcopy(schema)) if all(map(_fits_strict_mode, nodes)) else None
    return WireSchema(name, schema, strict, wrapped, any(map(is_open, nodes)))


def _with_object_root(schema: Node) -> tuple[Node, bool]:
    schema.pop("$schema", None)
    shape = Shape(schema)
    if (target := shape.target(schema)) and schema.keys() <= {"$ref", "title", "description", *DEFINITIONS}:
        schema = copy.deepcopy(target) | {key: value for key, value in schema.items() if key != "$ref"}
    kind = schema.get("type", "object" if "properties" in schema else None)
    if kind == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}:
        return {**schema, "type": "object"}, False
    for node in Shape(schema).nodes:
        reference = node.get("$ref")
        if isinstance(reference, str) and re.match(r"#(?!/\$defs/|/definitions/)(/|$)", reference):
            node["$ref"] = f"#/properties/{WRAPPER_KEY}{reference[1:]}"
    shared = {key: schema.pop(key) for key in ("$id", *DEFINITIONS) if key in schema}
    return {"type": "object", "properties": {WRAPPER_KEY: schema}, "required": [WRAPPER_KEY], **shared}, True


def _spell_out_digits(part: re.Match[str]) -> str:
    """Ollama's grammar compiler fails on \\d."""
    if part[0] == r"\d":
        return "[0-9]"
    return re.sub(r"\\.", lambda escape: "0-9" if escape[0] == r"\d" else escape[0], part[0])


def is_open(node: Node) -> bool:
    """Whether the node admits keys that it does not name."""
    is_untyped = not node.keys() - {"title", "description", "default"}
    is_bare_object = "object" in listed(node.get("type")) and "properties" not in node
    return is_untyped or is_bare_object or declares_open_keys(node)


def optional_fields(node: Node) -> list[str]:
    """Those that strict mode would change by requiring them: null does not mean "absent" in them."""
    return [
        name
        for name, field in node.get("properties", {}).items()
        if name not in listed(node.get("required"))
        and not (isinstance(field, dict) and field.get("default", ...) is None and "anyOf" in field)
    ]


def _fits_strict_mode(node: Node) -> bool:
    is_supported = node.keys() <= STRICT_KEYWORDS and node.get("format", "date") in STRICT_FORMATS
    return is_supported and not is_open(node) and not optional_fields(node)


def _closed(schema: Node) -> Node:
    for node in Shape(schema).nodes:
        node.pop("default", None)
        if "properties" in node:
            node |= {"required": list(node["properties"]), "additionalProperties": False}
        if "$ref" in node and len(node) > 1:  # Strict mode allows nothing beside a $ref.
            node["anyOf"] = [{"$ref": node.pop("$ref")}]
    return schema
