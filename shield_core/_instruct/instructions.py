"""The words that ask a model for a value. The live benchmark chose them, so measure any change."""

import json
from typing import Any

from shield_core._instruct.compact import as_json, compact
from shield_core._validate.contract import Contract
from shield_core._validate.shape import Shape, declares_open_keys, names_in, types_in

NO_EXAMPLE: Any = object()
OPENING = "Reply with one JSON value only: no code fence, no other text."
_EXAMPLE = "Example (not an answer):"


def describe(shape: Shape, style: str) -> str:
    if style == "compact":
        return compact(shape)
    return json.dumps(shape.root, ensure_ascii=False, separators=(",", ":"))


def instructions_for(contract: Contract, style: str, example: Any, wrapper: str | None) -> str:
    shape = contract.public_shape
    lines = [" ".join([OPENING, *_rules(shape)])]
    if contract.json_schema:
        lines.append(f"Schema: {describe(shape, style)}")
    if wrapper:
        lines.append(f"Put the value in an object, under the one key {as_json(wrapper)}.")
    if example is not NO_EXAMPLE:
        lines.append(f"{_EXAMPLE} {as_json({wrapper: example} if wrapper else example)}")
        lines.append("Fill in the values from the user's message.")
    return "\n".join(lines)


def without_instructions(prompt: str) -> str:
    """Drop what a caller pasted in from `format_instructions`, whatever options that was given."""
    return "\n".join(line for line in prompt.split("\n") if not (_EXAMPLE in line or OPENING in line))


def _rules(shape: Shape) -> list[str]:
    rules = []
    if names_in(shape.nodes) and not any(map(declares_open_keys, shape.top)):
        rules.append("Add no other fields.")
    if "null" in types_in(shape.nodes):
        rules.append("Where null is allowed, use null for an unknown value, never invent one.")
    return rules
