"""Our own marks in a JSON Schema, which no model or provider is shown."""

from dataclasses import dataclass
from typing import Any

from shield_core._schema.shape import Node

MARK = "x-shield-grounded"
DECIMAL_MARK = "x-shield-decimal"


@dataclass(frozen=True)
class Grounded:
    """Marks a string or a number that must occur in the input: `Annotated[str, Grounded()]`.

    Letter case, spacing and digit grouping may differ. Null passes. On a list or a model, the mark
    covers everything inside. Only Output Shield checks it: to Pydantic alone it means nothing.
    """

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: Any) -> Any:
        schema = handler(core_schema)
        wants_marks = getattr(getattr(handler, "generate_json_schema", None), "adds_marks", False)
        return {**schema, MARK: True} if wants_marks else schema


def is_marked(node: Node) -> bool:
    return MARK in node
