"""What a client that we do not know would send for its own `structured_predict`."""

import inspect
from contextlib import suppress
from typing import Any, NoReturn

from llama_index.core.llms import LLM
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.tools import FunctionTool, ToolMetadata
from pydantic import BaseModel, create_model

from shield_core._adapter import Request, vendors

_FIELD = "a_field_to_look_for"
_SAMPLE = {"title": "Sample", "type": "object", "properties": {_FIELD: {"type": "string"}}}


def learnt_vendor(llm: LLM) -> vendors.Vendor:
    has_tools = isinstance(llm, FunctionCallingLLM) and llm.metadata.is_function_calling_model
    kwargs = _rehearsed(llm, _SAMPLE)
    is_native = _FIELD in repr(kwargs) and not kwargs.get("tools")
    return vendors.learnt("native" if is_native else "tool" if has_tools else None, has_tools=has_tools)


def stock_kwargs(llm: Any, request: Request) -> dict[str, Any]:
    """What the client itself passes to `chat` on the request's route."""
    wire = request.wire
    if request.route == "native":
        return _rehearsed(llm, wire.native())
    metadata = ToolMetadata(wire.description, wire.name, _class_for(wire.function()["parameters"]))
    tool = FunctionTool(lambda: None, metadata)
    kwargs = llm._prepare_chat_with_tools([tool], chat_history=[], tool_required=True)
    return {name: value for name, value in kwargs.items() if name != "messages"}


def _class_for(schema: dict[str, Any]) -> type[BaseModel]:
    """Clients take a class, and ask it for its schema."""

    class Shown(BaseModel):
        @classmethod
        def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
            return schema

    return create_model(schema["title"], __base__=Shown)


class _Stopped(BaseException):
    """Ends a rehearsal. It is no `Exception`, so that a client neither retries nor falls back."""


class _Unreadable:
    """Stands for a message. A client that bypasses `chat` is stopped here, before it can send anything."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _Stopped


class _EmptyPrompt:
    output_parser = None

    def format(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _Stopped

    def format_messages(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [_Unreadable()]


def _rehearsed(llm: LLM, schema: dict[str, Any]) -> dict[str, Any]:
    """Run the client's own `structured_predict`, if it has one, as far as its call to `chat`."""
    predict, passed = inspect.unwrap(type(llm).structured_predict), dict[str, Any]()
    if predict is inspect.unwrap(LLM.structured_predict):
        return passed

    def chat(messages: object, **kwargs: Any) -> NoReturn:
        passed.update(kwargs)
        raise _Stopped

    understudy = llm.model_copy(update={"chat": chat})
    with suppress(_Stopped, Exception):
        predict(understudy, _class_for(schema), _EmptyPrompt())
    return passed
