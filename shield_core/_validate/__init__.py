"""Validates clean JSON against a schema, and finds the mistakes that the schema alone would miss.

`validator_for` turns whatever the caller passes as a schema into a `Validator`.
"""

import json
from functools import lru_cache
from typing import Any

from pydantic import PydanticUserError

from shield_core._validate.python_types import PydanticValidator
from shield_core._validate.validator import Validator

_CACHE_SIZE = 256
_DEFINITION_LABELS = {"name", "description", "strict", "type"}
_ANY_JSON = Validator()


def validator_for(schema: Any, *, for_tool: bool = False) -> Validator:
    """Return the shared validator of a type, a JSON Schema dict or None.

    Args:
        for_tool: The schema is that of a tool's arguments, so be no stricter than the tool would be.
    """
    if schema is None or schema is True:
        return _ANY_JSON
    if isinstance(schema, Validator):
        return schema
    if isinstance(schema, dict):
        return _for_json(json.dumps(_bare(schema)), for_tool)  # By content: a dict can change later.
    if not (isinstance(schema, type) or type(schema).__module__ in ("typing", "types", "typing_extensions")):
        raise TypeError(f"A schema is a type, a JSON Schema dict or None, not a {type(schema).__name__}.")
    try:
        hash(schema)
    except TypeError:
        return _for_type.__wrapped__(schema, "", for_tool)
    # Unions compare equal in any order, and their order matters to Pydantic.
    return _for_type(schema, "" if isinstance(schema, type) else repr(schema), for_tool)


@lru_cache(_CACHE_SIZE)
def _for_type(python_type: Any, spelling: str, for_tool: bool) -> Validator:
    try:
        return PydanticValidator(python_type, for_tool=for_tool)
    except PydanticUserError as error:
        raise TypeError(f"{python_type!r} cannot be used as a schema. {error.message}") from error


@lru_cache(_CACHE_SIZE)
def _for_json(schema: str, for_tool: bool) -> Validator:
    from shield_core._validate.json_schemas import JsonSchemaValidator  # Slow to import.

    return JsonSchemaValidator(json.loads(schema), for_tool=for_tool)


def _bare(schema: dict[str, Any]) -> dict[str, Any]:
    """Take a schema out of a tool or response_format definition, which as a schema would allow anything."""
    if schema.get("type") in ("function", "json_schema"):
        schema = schema.get(schema["type"], schema)
    elif "type" in schema or "properties" in schema:
        return schema
    for key in ("parameters", "input_schema", "schema"):
        if isinstance(schema.get(key), dict) and schema.keys() - _DEFINITION_LABELS == {key}:
            labels = {"title": schema.get("name"), "description": schema.get("description")}
            return {label: text for label, text in labels.items() if text} | dict(schema[key])
    return schema
