"""What a client that we do not know would send for its own `with_structured_output`."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableParallel, RunnableSequence

from shield_core._adapter import Route, vendors

_FIELD = "a_field_to_look_for"
_SAMPLE = {"title": "Sample", "description": "A sample.", "type": "object"}


def stock_call(model: Any, schema: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The model and the kwargs of that call. Building it sends nothing."""
    step: Any = model.with_structured_output(schema)
    kwargs: dict[str, Any] = {}
    while not isinstance(step, BaseChatModel):
        if isinstance(step, RunnableSequence):
            step = step.first
        elif isinstance(step, RunnableParallel):
            step = step.steps__["raw"]
        elif isinstance(step, RunnableBinding):
            kwargs, step = {**step.kwargs, **kwargs}, step.bound
        else:
            raise NotImplementedError(f"{type(step).__name__} hides the call to the model.")
    return step, {name: value for name, value in kwargs.items() if name != "ls_structured_output_format"}


def learnt_vendor(model: object) -> vendors.Vendor:
    if not isinstance(model, BaseChatModel):
        return vendors.UNKNOWN
    binds_tools = type(model).bind_tools is not BaseChatModel.bind_tools
    return vendors.learnt(stock_route(model), has_tools=binds_tools)


def stock_route(model: BaseChatModel) -> Route | None:
    if model._llm_type == "scripted":  # Our test double, whose script is written for the text route.
        return None
    try:
        bound, kwargs = stock_call(model, _SAMPLE | {"properties": {_FIELD: {"type": "string"}}})
    except Exception:  # It has no such call, or none for a JSON Schema.
        return None
    if kwargs.get("tools") or kwargs.get("functions"):
        return "tool"
    if _FIELD in repr([kwargs, {} if bound is model else vars(bound)]):
        return "native"
    return "json_mode" if "json" in repr(kwargs) else None
