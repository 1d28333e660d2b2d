"""What the parsers of LlamaIndex's selectors and question generator expect of a reply."""

from typing import Any

from llama_index.core.output_parsers.selection import SelectionOutputParser
from llama_index.core.question_gen.output_parser import SubQuestionOutputParser
from llama_index.core.question_gen.types import SubQuestion, SubQuestionList


def schema_behind(parser: object, variables: dict[str, Any]) -> Any:
    """None for any other parser, a subclass included, which may expect anything."""
    if type(parser) is SubQuestionOutputParser:
        return SubQuestionList | list[SubQuestion]
    if type(parser) is not SelectionOutputParser:
        return None
    # Choices count from 1. The selector would take 0 for the last one.
    choice = {"type": "integer", "minimum": 1}
    if isinstance(count := variables.get("num_choices"), int):
        choice["maximum"] = count
    fields = {"choice": choice, "reason": {"type": "string"}}
    answer = {"type": "object", "properties": fields, "required": list(fields)}
    return {"title": "selection", "anyOf": [{"type": "array", "items": answer}, answer]}
