"""What a tool's function takes, where that is more than its `fn_schema` says."""

from collections.abc import Mapping
from functools import lru_cache
from inspect import Parameter, signature
from typing import Any, Optional

from llama_index.core.tools import BaseTool, FunctionTool
from pydantic import BaseModel, create_model

_STARRED = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def arguments_of(tool: BaseTool) -> type[BaseModel] | None:
    """With null allowed for `limit: int = None`, and other keys for `**filters`."""
    schema, parameters = tool.metadata.fn_schema, _parameters(tool)
    fields = getattr(schema, "model_fields", {})
    # A function that does not name the fields, as a program's does not, passes them on to the schema.
    if not (schema and fields and fields.keys() <= parameters.keys()):
        return schema
    nullable = tuple(name for name in fields if parameters[name].default is None)
    is_open = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    # Older releases of LlamaIndex make a required field of `*args` and of `**filters`.
    starred = tuple(name for name in fields if parameters[name].kind in _STARRED)
    return _widened(schema, nullable, starred, is_open) if nullable or starred or is_open else schema


def _parameters(tool: BaseTool) -> Mapping[str, Parameter]:
    return signature(tool.real_fn).parameters if isinstance(tool, FunctionTool) else {}


@lru_cache(256)
def _widened(
    schema: type[BaseModel], nullable: tuple[str, ...], starred: tuple[str, ...], is_open: bool
) -> type[BaseModel]:
    given = schema.model_fields
    fields: Any = {name: (Optional[given[name].annotation], given[name]) for name in nullable}  # noqa: UP045
    fields |= dict.fromkeys(starred, (Any, None))
    settings = {"extra": "allow"} if is_open else {}
    return create_model(schema.__name__, __base__=schema, __cls_kwargs__=settings, **fields)
