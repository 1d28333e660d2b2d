"""The schema that a stock structured runnable was built for."""

from collections.abc import Iterator
from typing import Any

from langchain_shield._target import AnyRunnable, Target


def schema_of(runnable: AnyRunnable) -> Any:
    """None if it has none, as a bare model has not."""
    target = Target.of(runnable)
    if not target.is_structured:
        return None
    definition = (target.kwargs.get("ls_structured_output_format") or {}).get("schema")
    for schema in (*_parsed_into(runnable), target.kwargs.get("response_format"), definition):
        if isinstance(schema, type) or (schema and schema is definition):
            return schema
    if target.own_route in ("native", "tool"):
        raise TypeError(
            "This runnable does not show its schema. Pass it too: RunnableWithRepair(model, schema)."
        )
    return None


def _parsed_into(runnable: Any) -> Iterator[Any]:
    """The classes that its parsers hold, however deep `include_raw` has put them."""
    fields = vars(runnable)
    yield from (fields.get("pydantic_object"), *(fields.get("tools") or ()))
    inner = [fields.get(name) for name in ("bound", "last", "runnable", "mapper")]
    for each in filter(None, [*inner, *fields.get("steps__", {}).values()]):
        yield from _parsed_into(each)
