"""The words that ask a model for a value, and the schema in compact form.

The live benchmark chose them, so measure any change.
"""

import json
import re
from collections import Counter
from typing import Any

from shield_core._schema.index import (
    DEFINITIONS,
    SCHEMA_HOLDERS,
    SCHEMA_MAPS,
    Node,
    SchemaIndex,
    declares_open_keys,
    implied_types,
    listed,
    names_in,
    options_of,
    types_in,
)

NO_EXAMPLE: Any = object()
OPENING = "Reply with one JSON value only: no code fence, no other text."
_EXAMPLE = "Example (not an answer):"
_CLOSING = "from the user's message."
_NULL_MEANS = "If the input holds nothing of the kind that is asked for, the answer is"
_PASTED = re.compile(
    rf"""  {re.escape(OPENING)} .*+ (?: \nSchema:[ ] .*+ )?
         | {re.escape(_EXAMPLE)} (?s:.*?) (?: {re.escape(_CLOSING)} | \Z )
         | {re.escape(_NULL_MEANS)} .*+""",
    re.VERBOSE,
)
_SHORT_EXAMPLE = 400
_FEW_FIELDS = 10


def instructions_for(
    schema_index: SchemaIndex, style: str, example: Any = NO_EXAMPLE, wrapper: str | None = None
) -> str:
    lines = [" ".join([OPENING, *_rules(schema_index)])]
    if schema_index.root:
        minified = json.dumps(schema_index.root, ensure_ascii=False, separators=(",", ":"))
        lines.append(f"Schema: {compact(schema_index) if style == 'compact' else minified}")
    if wrapper:
        lines.append(f"Put the value in an object, under the one key {as_json(wrapper)}.")
    if example is not NO_EXAMPLE:
        lines += [_EXAMPLE, _laid_out({wrapper: example} if wrapper else example), _closing(schema_index)]
    return "\n".join(filter(None, [*lines, meaning_of_null(schema_index, wrapper)]))


def meaning_of_null(schema_index: SchemaIndex, wrapper: str | None = None) -> str:
    """Say what null means for a schema of `X | None`. Return an empty string for any other schema."""
    if "null" not in types_in(schema_index.top):
        return ""
    return f"{_NULL_MEANS} {as_json({wrapper: None} if wrapper else None)}."


def without_instructions(prompt: str) -> str:
    """Blank what a caller pasted in from `format_instructions`, so that all else keeps its place."""
    return _PASTED.sub(lambda pasted: " " * len(pasted[0]), prompt)


def _rules(schema_index: SchemaIndex) -> list[str]:
    rules = []
    if names_in(schema_index.nodes) and not any(map(declares_open_keys, schema_index.top)):
        rules.append("Add no other fields.")
    if "null" in types_in(schema_index.nodes):
        rules.append("Use null for an unknown value, never invent one.")
    return rules


def _closing(schema_index: SchemaIndex) -> str:
    """Name the fields once more, so that fewer are dropped or left as placeholders."""
    names = list(schema_index.root.get("properties", ()))
    return f"Fill in {', '.join(names) if 0 < len(names) <= _FEW_FIELDS else 'the values'} {_CLOSING}"


def _laid_out(example: Any) -> str:
    """Indent a short example, so that small models copy fewer values. A long one would cost too much."""
    one_line = as_json(example)
    return json.dumps(example, ensure_ascii=False, indent=2) if len(one_line) < _SHORT_EXAMPLE else one_line


_SAID_BY_NOTATION = {
    *("type", "enum", "const", "anyOf", "oneOf", "allOf", "properties", "required", "items", "prefixItems"),
    *("additionalProperties", "description", "$ref", "$dynamicRef", "$recursiveRef", *DEFINITIONS),
}
_CONSTRAINTS = {
    "minimum": ">=",
    "maximum": "<=",
    "exclusiveMinimum": ">",
    "exclusiveMaximum": "<",
    **{keyword: keyword for keyword in ("minLength", "maxLength", "minItems", "maxItems", "multipleOf")},
    **{keyword: keyword for keyword in ("minProperties", "maxProperties", "minContains", "maxContains")},
    **{
        keyword: keyword for keyword in ("uniqueItems", "dependentRequired", "pattern", "default", "examples")
    },
}
_FORMATS = {"date": "date YYYY-MM-DD", "date-time": "ISO 8601 date-time", "time": "time HH:MM:SS"}
_MAX_INLINE_DEPTH = 12


def compact(schema_index: SchemaIndex) -> str:
    """Write a schema as `{vendor: string, total?: integer (>= 0)}`."""
    return _Writer(schema_index).document()


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Writer:
    """Writes a schema's nodes. A definition that is used more than once gets a name and a line."""

    def __init__(self, schema_index: SchemaIndex) -> None:
        self.schema_index = schema_index
        self.uses = Counter(id(schema_index.target(node)) for node in schema_index.nodes)
        self.uses[id(schema_index.root)] += 1
        self.names: dict[int, str] = {}
        self.named: list[Node] = []

    def document(self) -> str:
        root = self.schema_index.root
        lines = [self.name(root, "Root") if self.uses[id(root)] > 1 else self.described(root, 0)]
        lines += (f"{self.names[id(node)]} = {self.described(node, 0)}" for node in self.named)
        return "\n".join(lines)

    def name(self, node: Node, wanted: str) -> str:
        if id(node) not in self.names:
            taken = wanted in self.names.values()
            self.names[id(node)] = f"{wanted}{len(self.names)}" if taken else wanted
            self.named.append(node)
        return self.names[id(node)]

    def described(self, node: Any, depth: int) -> str:
        text = self.typed(node, depth)
        description = node.get("description") if isinstance(node, dict) else None
        return f"{text} /* {description} */" if description else text

    def typed(self, node: Any, depth: int) -> str:
        if not isinstance(node, dict):
            return "any" if node else "never"
        parts = [self.own_type(node, depth), self.reference(node, depth)]
        parts += [self.described(part, depth + 1) for part in node.get("allOf", ())]
        for keyword in ("anyOf", "oneOf"):
            parts.append(" or ".join(self.described(branch, depth + 1) for branch in node.get(keyword, ())))
        parts = [part for part in parts if part]
        text = " and ".join(f"({part})" for part in parts) if len(parts) > 1 else "".join(parts) or "any"
        notes = ", ".join(self.notes(node, depth + 1))
        return f"{text} ({notes})" if notes else text

    def reference(self, node: Node, depth: int) -> str:
        target = self.schema_index.target(node)
        if target is None:
            return ""
        if self.uses[id(target)] == 1 and depth < _MAX_INLINE_DEPTH:
            return self.described(target, depth + 1)
        last_step = str(node.get("$ref", "")).rpartition("/")[2]
        return self.name(target, re.sub(r"\W", "", last_step) or "Type")

    def own_type(self, node: Node, depth: int) -> str:
        if options := options_of(node):
            return " or ".join(map(as_json, options))
        writers = {"object": self.members, "array": self.items}
        kinds = implied_types(node)
        return " or ".join(writers[kind](node, depth + 1) if kind in writers else kind for kind in kinds)

    def members(self, node: Node, depth: int) -> str:
        required = [name for name in listed(node.get("required")) if isinstance(name, str)]
        fields = node.get("properties", {}) | {
            name: True for name in required if name not in node.get("properties", {})
        }
        members = [
            f"{name if name.isidentifier() else as_json(name)}{'' if name in required else '?'}: "
            + self.described(field, depth)
            for name, field in fields.items()
        ]
        if (others := node.get("additionalProperties", False)) is not False:
            members.append(f"[any key]: {self.described(others or True, depth)}")
        return "{" + ", ".join(members) + "}" if members else "object"

    def items(self, node: Node, depth: int) -> str:
        items = node.get("items", True)
        leading = node.get("prefixItems", items if isinstance(items, list) else [])
        if not leading:
            return f"list of {self.grouped(items, depth)}" if items else "list"
        rest = [f"...{self.grouped(items, depth)}"] if isinstance(items, dict) else []
        return "[" + ", ".join([*(self.described(item, depth) for item in leading), *rest]) + "]"

    def grouped(self, node: Any, depth: int) -> str:
        text = self.described(node, depth)
        is_one_term = " " not in text or (text[0] + text[-1] == "{}" and "} or " not in text)
        return text if is_one_term else f"({text})"

    def notes(self, node: Node, depth: int) -> list[str]:
        notes = []
        for keyword, value in node.items():
            if keyword == "format":
                notes.append(_FORMATS.get(str(value), str(value)))
            elif keyword in _SAID_BY_NOTATION or (keyword == "default" and value is None):
                continue
            elif keyword in _CONSTRAINTS:
                label = keyword if isinstance(value, bool) else _CONSTRAINTS[keyword]
                notes.append(f"{label} {value if keyword == 'pattern' else as_json(value)}")
            elif keyword in SCHEMA_HOLDERS:
                notes.append(f"{keyword}: {self.described(value, depth)}")
            elif keyword in SCHEMA_MAPS and isinstance(value, dict):
                for key, sub in value.items():
                    shown = as_json(sub) if isinstance(sub, list) else self.described(sub, depth)
                    notes.append(f"{keyword} {key}: {shown}")
        return notes
