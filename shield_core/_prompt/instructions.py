"""The words that ask a model for a value. The live benchmark chose them, so measure any change."""

import json
import re
from typing import Any

from shield_core._prompt.compact import as_json, compact
from shield_core._schema.shape import Shape, declares_open_keys, names_in, types_in

NO_EXAMPLE: Any = object()
OPENING = "Reply with one JSON value only: no code fence, no other text."
_EXAMPLE = "Example (not an answer):"
_CLOSING = "from the user's message."
_PASTED = re.compile(
    rf"{re.escape(OPENING)}.*+(?:\nSchema: .*+)?|{re.escape(_EXAMPLE)}(?s:.*?)(?:{_CLOSING}|\Z)"
)
_SHORT_EXAMPLE = 400
_FEW_FIELDS = 10


def instructions_for(shape: Shape, style: str, example: Any = NO_EXAMPLE, wrapper: str | None = None) -> str:
    lines = [" ".join([OPENING, *_rules(shape)])]
    if shape.root:
        minified = json.dumps(shape.root, ensure_ascii=False, separators=(",", ":"))
        lines.append(f"Schema: {compact(shape) if style == 'compact' else minified}")
    if wrapper:
        lines.append(f"Put the value in an object, under the one key {as_json(wrapper)}.")
    if example is not NO_EXAMPLE:
        lines += [_EXAMPLE, _laid_out({wrapper: example} if wrapper else example), _closing(shape)]
    return "\n".join(lines)


def without_instructions(prompt: str) -> str:
    """Drop what a caller pasted in from `format_instructions`, whatever options that was given."""
    return _PASTED.sub("", prompt)


def _rules(shape: Shape) -> list[str]:
    rules = []
    if names_in(shape.nodes) and not any(map(declares_open_keys, shape.top)):
        rules.append("Add no other fields.")
    if "null" in types_in(shape.nodes):
        rules.append("Use null for an unknown value, never invent one.")
    return rules


def _closing(shape: Shape) -> str:
    """Named once more, fields are less often dropped or left as placeholders."""
    names = list(shape.root.get("properties", ()))
    return f"Fill in {', '.join(names) if 0 < len(names) <= _FEW_FIELDS else 'the values'} {_CLOSING}"


def _laid_out(example: Any) -> str:
    """Small models copy fewer values from an indented example. For a long one, that costs too many tokens."""
    one_line = as_json(example)
    return json.dumps(example, ensure_ascii=False, indent=2) if len(one_line) < _SHORT_EXAMPLE else one_line
