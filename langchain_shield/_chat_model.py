"""`shield(model)`: a chat model that stands in for another, and checks its tool calls and its JSON."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from langchain_core.callbacks import Callbacks
from langchain_core.language_models import BaseChatModel, BaseLanguageModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, ensure_config
from pydantic import Field

from langchain_shield import _internals
from langchain_shield._chat_call import RecordCall, ShieldedCall
from langchain_shield._convert import is_grounded, to_tool
from langchain_shield._model import AnyRunnable, BoundModel, Shielded, without_tools
from langchain_shield._runnable import RunnableWithRepair
from langchain_shield._streaming import as_chunk
from shield_core import Options
from shield_core._adapter import (
    OutputSpec,
    Route,
    client_settings,
    explains_options,
    is_enabled,
    preferring,
    refuse_grounded,
    with_safety_options,
)

T = TypeVar("T")

_ROUTE_FOR_METHOD: dict[str, Route] = {
    "json_schema": "native",
    "function_calling": "tool",
    "json_mode": "json_mode",
}
_OWN_FIELDS = ("inner", "options", "bound_tools", "bound_format", "bound_choice")


class ShieldedChatModel(BaseChatModel, Shielded):
    """What `shield(model)` returns. It has the inner model's attributes, and passes for it in `isinstance`.

    Every call goes to the inner model, which alone caches, limits its rate and reports to the callbacks.
    """

    inner: AnyRunnable = Field(validation_alias="model")
    options: dict[str, Any] = Field(default_factory=dict)
    # What `bind_tools` was given. The client's own form loses validators, and ChatOllama drops the choice.
    bound_tools: Sequence[Any] | None = Field(default=None, exclude=True)
    bound_format: Any = Field(default=None, exclude=True)
    bound_choice: Any = Field(default=None, exclude=True)

    # Standing in for the inner model

    def model_post_init(self, context: Any) -> None:
        settings = BoundModel.of(self.inner).fields
        vars(self).update({name: settings[name] for name in BaseChatModel.model_fields if name in settings})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Report the inner model's class, by which middleware turns on prompt caching and strict mode."""
        model = BoundModel.of(self.inner).model if "inner" in vars(self) else None
        return type(model) if isinstance(model, BaseChatModel) else type(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "inner" not in vars(self):
            raise AttributeError(name)
        model = BoundModel.of(self.inner).model
        if _internals.is_configurable(model):  # Asking it would build a model before a call has named one.
            raise AttributeError(f"{name!r} is not known until a call's config names the model.")
        return getattr(model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).update(vars(self.model_copy(update={name: value})))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the wrapper. A change to one of the model's settings goes to a copy of the inner model."""
        copied = super().model_copy(deep=deep)
        fields, update = vars(copied), update or {}
        fields.update({name: value for name, value in update.items() if name in fields})
        if settings := {name: value for name, value in update.items() if name not in _OWN_FIELDS}:
            fields["inner"] = BoundModel.of(copied.inner).with_fields(lambda _: settings).runnable()
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would otherwise go by `__class__`.
        return object.__new__, (type(self),), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = state["__dict__"]
        if "model" in fields:  # Pickle formats 1 and 2.
            tools = fields.pop("tools", None) or None
            fields |= {"inner": fields.pop("model"), "bound_tools": tools}
            fields |= {"bound_format": None, "bound_choice": None}
        for name, value in state.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"shield({self.inner!r})"

    __str__ = __repr__

    @property
    def model_name(self) -> str:
        """The inner model's name, by which `create_agent` chooses a strategy."""
        return BoundModel.of(self.inner).name

    def _from_model(self, name: str) -> Any:
        """Return the inner model's version of a member that every chat model has."""
        model = BoundModel.of(self.inner).model
        return getattr(model if isinstance(model, BaseLanguageModel) else super(), name)

    @property
    def _llm_type(self) -> str:
        return str(getattr(BoundModel.of(self.inner).model, "_llm_type", "output-shield"))

    def _get_ls_params(self, *args: Any, **kwargs: Any) -> Any:
        return self._from_model("_get_ls_params")(*args, **kwargs)

    def get_token_ids(self, *args: Any, **kwargs: Any) -> Any:
        return self._from_model("get_token_ids")(*args, **kwargs)

    def get_num_tokens(self, *args: Any, **kwargs: Any) -> Any:
        return self._from_model("get_num_tokens")(*args, **kwargs)

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> Any:
        return self._from_model("get_num_tokens_from_messages")(*args, **kwargs)

    def configurable_fields(self, **kwargs: Any) -> Any:
        inner: Any = self.inner
        return self.model_copy(update={"inner": inner.configurable_fields(**kwargs)})

    # Calls

    def _checked_call(self, config: RunnableConfig | None, kwargs: dict[str, Any]) -> ShieldedCall | None:
        """Set up the loop, or return None for a call that has nothing to check."""
        options: dict[str, Any] = self.options | {"partials": False}
        if not options.get("enabled", True):
            return None
        model = BoundModel.of(self.inner).with_kwargs(kwargs)
        tools = self.bound_tools or model.kwargs.get("tools") or ()
        is_agent_step = bool(tools) or self.bound_tools is not None
        call = partial(ShieldedCall, tools=tools, tool_choice=self.bound_choice, is_agent_step=is_agent_step)
        configured = ensure_config(config).get("configurable", {}).get("output_schema")
        wanted = self.bound_format or kwargs.get("response_format")
        if configured is None and wanted in (None, {"type": "text"}):
            if not tools or model.is_structured:
                return None
            spec = OutputSpec.for_tools(options)
            if spec.settings.check_tools:
                return call(spec, model)
            refuse_grounded(map(to_tool, tools), "check_tools=False")
            return None
        # The format is kept apart, so that the loop can do without it if the server rejects it.
        own_format = {
            n: v for n, v in kwargs.items() if n == "response_format" or client_settings.route_set_in({n: v})
        }
        model = replace(model, kwargs={n: v for n, v in model.kwargs.items() if n not in own_format})
        if wanted == {"type": "json_object"}:
            wanted, options = None, preferring("json_mode", model.describe()) | options
        spec = OutputSpec.shared(wanted if configured is None else configured, options)
        sends_own = configured is None and client_settings.route_set_in(own_format) == "native"
        # Given a class, OpenAI's SDK validates by itself and loses the reply.
        sends_own &= isinstance(wanted, dict) and wanted.get("type") == "json_schema"
        return call(
            spec, model, own_format=own_format if sends_own else {}, route=options.get("route", "auto")
        )

    def _runner(self, config: RunnableConfig | None, kwargs: dict[str, Any]) -> AnyRunnable:
        return self._checked_call(config, kwargs) or (self.inner.bind(**kwargs) if kwargs else self.inner)

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        message: AIMessage = self._runner(config, kwargs).invoke(input, config)
        return message

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        message: AIMessage = await self._runner(config, kwargs).ainvoke(input, config)
        return message

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        return self._runner(config, kwargs).stream(input, config)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return self._runner(config, kwargs).astream(input, config)

    def _as_chat_model(self, config: RunnableConfig | None, kwargs: dict[str, Any]) -> "_RunnerModel":
        return _RunnerModel(
            runner=self._runner(config, kwargs), runner_config=ensure_config(config), cache=False
        )

    def stream_events(self, input: Any, config: Any = None, *, version: Any = "v2", **kwargs: Any) -> Any:
        if version != "v3":
            return super().stream_events(input, config, version=version, **kwargs)
        return self._as_chat_model(config, kwargs).stream_events(input, {"callbacks": []}, version=version)

    def astream_events(self, input: Any, config: Any = None, *, version: Any = "v2", **kwargs: Any) -> Any:
        if version != "v3":
            return super().astream_events(input, config, version=version, **kwargs)
        return self._as_chat_model(config, kwargs).astream_events(input, {"callbacks": []}, version=version)

    def _generator(self, stop: list[str] | None, callbacks: Callbacks, kwargs: dict[str, Any]) -> Any:
        """Return the model to generate with, and the arguments for it."""
        names = ("tags", "metadata", "run_name", "run_id")
        config: Any = {"callbacks": callbacks} | {name: kwargs.pop(name) for name in names if name in kwargs}
        kwargs |= {"stop": stop} if stop else {}
        if isinstance(self.inner, BaseChatModel) and not self._checked_call(config, kwargs):
            return self.inner, config | kwargs
        return self._as_chat_model(config, kwargs), {}

    def generate(
        self,
        messages: list[list[BaseMessage]],
        stop: list[str] | None = None,
        callbacks: Callbacks = None,
        **kwargs: Any,
    ) -> LLMResult:
        model, arguments = self._generator(stop, callbacks, kwargs)
        result: LLMResult = model.generate(messages, **arguments)
        return result

    async def agenerate(
        self,
        messages: list[list[BaseMessage]],
        stop: list[str] | None = None,
        callbacks: Callbacks = None,
        **kwargs: Any,
    ) -> LLMResult:
        model, arguments = self._generator(stop, callbacks, kwargs)
        result: LLMResult = await model.agenerate(messages, **arguments)
        return result

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        generations: Any = self.generate([messages], stop, **kwargs).generations[0]
        return ChatResult(generations=generations)

    # Bindings

    def bind(self, **kwargs: Any) -> Any:
        return _Binding(bound=self, kwargs=kwargs, config={})

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[LanguageModelInput, AIMessage]:
        # The client sees the format too: ChatOpenAI makes the tools strict beside one.
        inner = BoundModel.of(self.inner)
        model: Any = inner.model
        bound = model.bind_tools(tools, **kwargs)
        # An agent passes its response format as JSON Schema, in which `Grounded()` is lost.
        grounded = {name: each for name, each in _internals.agent_schemas().items() if is_grounded(each)}
        wanted = kwargs.get("response_format")
        own = {
            "bound_tools": [grounded.get(getattr(each, "name", ""), each) for each in tools],
            "bound_format": next(iter(grounded.values()), wanted) if wanted else None,
            "bound_choice": kwargs.get("tool_choice"),
        }
        if "tools" in inner.kwargs:
            own["inner"] = replace(inner, kwargs=without_tools(inner.kwargs)).runnable()
        if isinstance(bound, RunnableBinding) and bound.bound is model:
            return self.model_copy(update=own).bind(**bound.kwargs)  # type: ignore[no-any-return]
        return self.model_copy(update=own | {"inner": bound}).bind()  # type: ignore[no-any-return]

    @overload
    def with_structured_output(
        self, schema: type[T], *, include_raw: Literal[False] = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, T]: ...
    @overload
    def with_structured_output(
        self, schema: object, *, include_raw: Literal[True], **kwargs: Any
    ) -> Runnable[LanguageModelInput, dict[str, Any]]: ...
    @overload
    def with_structured_output(
        self, schema: object = None, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]: ...
    def with_structured_output(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        schema: object = None,
        *,
        include_raw: bool = False,
        method: str | None = None,
        tools: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Return a `RunnableWithRepair`. It takes any option, and LangChain's `method` as a choice of route.

        With `tools`, as in `ChatOpenAI`, the model may call one instead, and `parsed` is then None.
        """
        if method is not None and method not in _ROUTE_FOR_METHOD:
            raise ValueError(f"method must be one of {', '.join(_ROUTE_FOR_METHOD)}, not {method!r}.")
        given = {name: value for name, value in kwargs.items() if (name, value) != ("strict", None)}
        route = preferring(_ROUTE_FOR_METHOD.get(method or ""), BoundModel.of(self.inner).describe())
        options: Any = self.options | route | given
        if not tools:
            return RunnableWithRepair(self.inner, schema, include_raw=include_raw, **options)
        if not include_raw:
            raise ValueError("With tools, pass include_raw=True: the model's calls are in the raw message.")
        bound: Any = self.model_copy(update={"options": options}).bind_tools(tools, response_format=schema)
        if call := bound.bound._checked_call(None, bound.kwargs):
            call.spec.check_model(call.model.describe(runs_tools=True))
            return RecordCall(**vars(call))
        inner: Any = self.inner
        return inner.with_structured_output(schema, include_raw=True, tools=tools, strict=True)  # type: ignore[no-any-return]


class _Binding(RunnableBinding[LanguageModelInput, AIMessage]):
    """A binding that keeps its kwargs when one of these two methods is called. LangChain's forgets them."""

    # with_fallbacks() passes a method on to the fallbacks only if it is declared to return a Runnable.
    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, Any]:
        model: Any = self.bound
        bound = model.bind_tools(tools, **kwargs)
        merged = without_tools(self.kwargs) | bound.kwargs
        return self.model_copy(update={"bound": bound.bound, "kwargs": merged})

    def with_structured_output(self, schema: object = None, **kwargs: Any) -> Runnable[Any, Any]:
        model: Any = self.bound
        inner = self.model_copy(update={"bound": model.inner})
        shielded: ShieldedChatModel = model.model_copy(update={"inner": inner})
        return shielded.with_structured_output(schema, **kwargs)


class _RunnerModel(BaseChatModel):
    """Lends LangChain's own `generate` and version 3 events to a runnable that gives messages."""

    runner: AnyRunnable
    runner_config: Any

    @property
    def _llm_type(self) -> str:
        return "output-shield"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(
            generations=[ChatGeneration(message=self.runner.invoke(messages, self.runner_config))]
        )

    async def _agenerate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        message = await self.runner.ainvoke(messages, self.runner_config)
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in self.runner.stream(messages, self.runner_config):
            yield ChatGenerationChunk(message=as_chunk(chunk))

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in self.runner.astream(messages, self.runner_config):
            yield ChatGenerationChunk(message=as_chunk(chunk))


@explains_options
def shield(model: AnyRunnable, **options: Unpack[Options]) -> ShieldedChatModel:
    """Wrap a chat model. Plain calls pass through, and no truncated or unreadable tool call is handed on.

    Replies are repaired and retried for `with_structured_output`, for a JSON `response_format`, and for a
    call whose `config["configurable"]` has an `output_schema`. Those two give an `AIMessage` of clean JSON.
    """
    is_enabled(options)  # Raises now for a faulty option.
    own = with_safety_options(BoundModel.of(model).shield_options, options)  # And for what is no model.
    return ShieldedChatModel(model=model, options=own)  # type: ignore[call-arg]
