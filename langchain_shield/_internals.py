"""Everything that leans on private parts of LangChain, LangGraph or their clients.

tests/adapters/test_langchain_internals.py names each of those parts, and fails when one changes.
"""

import copy
import inspect
import json
import warnings
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, aclosing, closing, contextmanager
from functools import cache
from itertools import islice
from traceback import walk_stack
from typing import Any, TypeVar, cast

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
)
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.tools import BaseTool

from shield_core._adapter import responses

Model = TypeVar("Model", bound=BaseLanguageModel[Any])

# The kwarg in which `with_structured_output` leaves its schema for tracing.
TRACED_FORMAT = "ls_structured_output_format"
# The argument under which LangChain passes the raw text of a freeform tool.
FREEFORM_ARGUMENT = "__arg1"
# The key in `additional_kwargs` under which ChatOpenAI keeps the item ids of calls, if output_version="v0".
CALL_ITEM_IDS = "__openai_function_call_ids__"
# How the tool result begins with which an agent takes a structured answer, under `ToolStrategy`.
ANSWER_RECEIPT = "Returning structured response: "
# The tag of a model run that LangGraph does not show.
NO_STREAM = "nostream"

_MAX_DEPTH = 3  # Of the frames from ours to the agent's, with `bind_tools` between them.


# Models


def copy_with(model: Model, changes: dict[str, Any]) -> Model:
    """Copy a model with some fields changed. The copy shares the model's connections and its cache key."""
    # A copy inherits this cached property. Otherwise each copy would serialize itself anew.
    getattr(model, "_serialized", None)
    copied = model.model_copy(update=changes)
    # langchain-google-genai 4.6 closes the shared connections when any copy is collected.
    if hasattr(model, "__del__"):
        object.__setattr__(copied, "__class__", _without_finalizer(type(model)))
    return copied


@cache
def _without_finalizer(cls: type) -> type:
    return type(cls.__name__, (cls,), {"__module__": cls.__module__, "__del__": lambda _: None})


def is_configurable(model: object) -> bool:
    """Tell whether a call's config chooses the model, as it does after `init_chat_model()`."""
    return isinstance(model, DynamicRunnable) or type(model).__module__ == "langchain.chat_models.base"


def configure(model: Any, config: RunnableConfig) -> Runnable[Any, Any]:
    """Build the model that `config` names."""
    built = model.prepare(config)[0] if isinstance(model, DynamicRunnable) else model._model(config)
    return cast(Runnable[Any, Any], built)


# By a client's class, the paths to its sync and its async httpx client.
_HTTP_CLIENTS = {
    "BaseChatOpenAI": ("root_client._client", "root_async_client._client"),
    "ChatAnthropic": ("_client._client", "_async_client._client"),
    "ChatOllama": ("_client._client", "_async_client._client"),
    "ChatGroq": ("client._client._client", "async_client._client._client"),
    "ChatMistralAI": ("client", "async_client"),
    "ChatOpenRouter": ("client.sdk_configuration.client", "client.sdk_configuration.async_client"),
}


def http_client(model: object, *, is_async: bool) -> Any:
    """Find the httpx client that a model sends with, so that an abandoned stream can be closed."""
    for cls in type(model).__mro__:
        if paths := _HTTP_CLIENTS.get(cls.__name__):
            if (client := responses.at(model, paths[is_async])) is None:
                _warn_of_change(f"the HTTP client of {cls.__name__}", "an abandoned stream may stay open")
            return client
    return None


def without_message_metadata(prompt: str) -> str:
    """Take out of a chat model's cache key what changes when a reply is read back from the cache."""
    try:
        messages = json.loads(prompt)
        for message in messages:
            for name in ("usage_metadata", "response_metadata"):
                message["kwargs"].pop(name, None)
    except ValueError:  # A completion model's key is its plain prompt.
        return prompt
    except (TypeError, KeyError):
        _warn_of_change("the messages in a cache key", "a retry may not be served from the cache")
        return prompt
    return json.dumps(messages, sort_keys=True)


# What `with_structured_output` builds


def stock_call(model: Any, schema: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Find the model and the kwargs that `with_structured_output` would call. Nothing is sent."""
    step: Any = model.with_structured_output(schema)
    kwargs: dict[str, Any] = {}
    while not isinstance(step, BaseChatModel):
        if isinstance(step, RunnableSequence):
            step = step.first
        elif raw := raw_step(step):
            step = raw
        elif isinstance(step, RunnableBinding):
            kwargs, step = {**step.kwargs, **kwargs}, step.bound
        else:
            raise NotImplementedError(f"{type(step).__name__} hides the call to the model.")
    return step, {name: value for name, value in kwargs.items() if name != TRACED_FORMAT}


def raw_step(step: object) -> Runnable[Any, Any] | None:
    """Return the model inside the step that `include_raw=True` puts first."""
    is_raw = isinstance(step, RunnableParallel) and step.steps__.keys() == {"raw"}
    return cast(Any, step).steps__["raw"] if is_raw else None


def is_refusal_check(step: Runnable[Any, Any]) -> bool:
    """Tell whether this is the step that langchain-openai 1.7.4 puts between the model and its parser."""
    return step.get_name() == "_check_refusal"


def parsed_classes(runnable: Any) -> Iterator[Any]:
    """Yield the classes that a runnable's parsers hold, however deep a client has wrapped them."""
    fields = vars(runnable)
    yield from (fields.get("pydantic_object"), *(fields.get("tools") or ()))
    for each in [*fields.values(), *fields.get("steps__", {}).values()]:
        if isinstance(each, Runnable) and not isinstance(each, BaseLanguageModel):
            yield from parsed_classes(each)


# Runs and callbacks


@contextmanager
def using_config(config: RunnableConfig) -> Iterator[None]:
    """Make `config` that of every call inside. An agent's handler cannot be passed one."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def stream_as_run(
    runnable: Runnable[Any, Any],
    input: Any,
    config: RunnableConfig | None,
    produce: Callable[[RunnableConfig], Any],
) -> Iterator[Any]:
    """Stream a generator as one run of `runnable`, so that callbacks and tracing see it."""
    # LangChain does not close the generator that it is given.
    with ExitStack() as stack:

        def transform(_: Iterator[Any], config: RunnableConfig) -> Iterator[Any]:
            yield from stack.enter_context(closing(produce(config)))

        yield from runnable._transform_stream_with_config(iter([input]), cast(Any, transform), config)


async def astream_as_run(
    runnable: Runnable[Any, Any],
    input: Any,
    config: RunnableConfig | None,
    produce: Callable[[RunnableConfig], Any],
) -> AsyncGenerator[Any, None]:
    async with AsyncExitStack() as stack:

        async def inputs() -> AsyncIterator[Any]:
            yield input

        async def transform(_: AsyncIterator[Any], config: RunnableConfig) -> AsyncIterator[Any]:
            async for item in await stack.enter_async_context(aclosing(produce(config))):
                yield item

        run = runnable._atransform_stream_with_config(inputs(), cast(Any, transform), config)
        async with aclosing(cast(AsyncGenerator[Any, None], run)):
            async for item in run:
                yield item


# LangGraph


def message_streams(config: RunnableConfig) -> list[Any]:
    """Find the handlers behind `stream_mode="messages"`. They go by name: LangGraph need not be installed."""
    handlers = getattr(config.get("callbacks"), "handlers", ())
    return [handler for handler in handlers if _is_message_stream(handler.__class__)]


@cache
def _is_message_stream(cls: Any) -> bool:
    if any(base.__name__ == "StreamMessagesHandler" for base in cls.__mro__):
        return True
    is_streaming = cls.__module__.startswith("langgraph.") and hasattr(cls, "tap_output_iter")
    if is_streaming and cls.on_llm_new_token is not BaseCallbackHandler.on_llm_new_token:
        _warn_of_change("LangGraph's handler of streamed messages", "rejected attempts may be shown")
    return False


def muted(stream: Any, *, keeps_events: bool) -> Any:
    """Copy a message stream. The copy shares its state and makes the model stream, but passes nothing on.

    Version 3 of LangGraph's streaming has events in place of chunks. They pass all, or not at all.
    """
    copied = copy.copy(stream)
    copied.on_llm_new_token = copied.on_llm_end = _ignore
    if not keeps_events:
        copied.on_stream_event = _ignore
    return copied


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


# Agents


def agent_prefers_native(model: BaseChatModel, tools: list[Any]) -> bool:
    """Tell whether `create_agent` would use `ProviderStrategy` for a bare schema."""
    from langchain.agents.factory import _supports_provider_strategy

    return _supports_provider_strategy(model, tools)


def agent_schemas() -> dict[str, type]:
    """Return the classes in the response format of the agent that is binding its tools, by their names.

    `create_agent` tells a model nothing of itself, so they are looked up on the stack.
    """
    for frame, _ in islice(walk_stack(inspect.currentframe()), _MAX_DEPTH):
        if frame.f_globals.get("__name__") != "langchain.agents.factory":
            continue
        if "effective_response_format" not in frame.f_code.co_varnames:
            _warn_of_change("an agent's response format", "Grounded() in it needs ShieldMiddleware")
        strategy = frame.f_locals.get("effective_response_format")
        specs = getattr(strategy, "schema_specs", [getattr(strategy, "schema_spec", None)])
        return {each.name: each.schema for each in specs if each and isinstance(each.schema, type)}
    return {}


def has_subagents(tools: Sequence[Any]) -> bool:
    """Tell whether one of the tools is the one with which deepagents starts a sub-agent."""
    return any(
        isinstance(tool, BaseTool) and tool.name == "task" and "subagent_type" in tool.args for tool in tools
    )


def _warn_of_change(part: str, effect: str) -> None:
    message = f"Output Shield cannot find {part} in this release, so {effect}. Upgrade Output Shield."
    warnings.warn(message, RuntimeWarning, stacklevel=2)
