"""What each vendor's enforcement takes of JSON Schema. The functions reword one node, in place.

A reply is validated here against the whole schema, so the wire's copy may be looser. It is never tighter
in a way that would make a model invent a value.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from shield_core._schema.json_types import has_type, json_type
from shield_core._schema.shape import DEFINITIONS, SCHEMA_HOLDERS, SCHEMA_MAPS, Node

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
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")


@dataclass(frozen=True)
class Dialect:
    native: tuple[Callable[[Node], None], ...] = ()
    tool: tuple[Callable[[Node], None], ...] = ()
    requires_defaults: bool = False  # Nothing is enforced unless every field is required.


def beyond_strict_mode(node: Node) -> list[str]:
    """The node's keywords that OpenAI's strict mode does not take."""
    odd_format = {"format"} if node.get("format", "date") not in _STRICT_FORMATS else set()
    return sorted(node.keys() - _STRICT_KEYWORDS | odd_format)


def describe(node: Node, keywords: Iterable[str]) -> None:
    """Move keywords into the description, where the model still reads them."""
    moved = [f"{key}: {json.dumps(node.pop(key), ensure_ascii=False)}" for key in keywords if key in node]
    if moved:
        node["description"] = f"{node.get('description', '')} ({', '.join(moved)})".strip()


def _loosen_for_strict_mode(node: Node) -> None:
    describe(node, [key for key in beyond_strict_mode(node) if key not in _STRUCTURAL])
    if _LOOKAROUND.search(str(node.get("pattern"))):
        del node["pattern"]


def _close_object(node: Node) -> None:
    if "properties" in node:
        node["additionalProperties"] = False


def _describe_bounds(node: Node) -> None:
    describe(node, (*_BOUNDS, *(["minItems"] if node.get("minItems", 0) > 1 else [])))


def _list_constant(node: Node) -> None:
    if "const" in node:
        node["enum"] = [node.pop("const")]


def _one_type_for_each_branch(node: Node) -> None:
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
        describe(node, ["enum"])
    describe(node, ["const"])


PLAIN = Dialect()
OPENAI = Dialect(native=(_loosen_for_strict_mode,), requires_defaults=True)
ANTHROPIC = Dialect(native=(_list_constant, _one_type_for_each_branch))  # Its SDK moves the other keywords.
BEDROCK = Dialect(native=(_loosen_for_strict_mode, _describe_bounds, _close_object))
GEMINI = Dialect(tool=(_one_type_for_each_branch, _describe_other_enums))
