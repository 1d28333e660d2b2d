"""The types of JSON Schema, for plain data."""

from collections.abc import Set

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    str: "string",
    list: "array",
    dict: "object",
}


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "number")


def has_type(value: object, types: Set[str]) -> bool:
    kind = json_type(value)
    return not types or kind in types or (kind == "integer" and "number" in types)
