"""Our own marks in a JSON Schema, which no model or provider is shown."""

from dataclasses import dataclass
from typing import Any

from shield_core._schema.shape import ALIASES, Node

MARK = "x-shield-grounded"
DECIMAL_MARK = "x-shield-decimal"
CLASS_MARK = "x-shield-class"  # The name of the model, dataclass or TypedDict that an object becomes.
FIELDS_MARK = "x-shield-fields"  # For each field of that class, the paths at which Pydantic looks for it.
OWN_MARKS = {MARK, DECIMAL_MARK, CLASS_MARK, FIELDS_MARK, ALIASES}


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
