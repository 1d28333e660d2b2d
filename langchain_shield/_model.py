"""Finding the model inside whatever the caller passed, describing it, and setting it up for a request."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.output_parsers import BaseLLMOutputParser, BaseOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.retry import RunnableRetry

from langchain_shield import _internals
from langchain_shield._convert import role_of
from langchain_shield._messages import Conversation, alternating
from shield_core._adapter import (
    ModelInfo,
    Request,
    Route,
    cached_per_object,
    client_settings,
    responses,
    vendors,
)

AnyRunnable = Runnable[Any, Any]
AnyModel = BaseLanguageModel[Any]

# Clients and models that reject a user's turn straight after a tool's result. Llama does so on Bedrock.
_NEEDS_ALTERNATING_ROLES = re.compile(r"ChatMistralAI|gemma|stral|mixtral|meta\.llama")


class Shielded:
    """What `shield(model)` returns, as far as the rest of the adapter needs to know."""

    inner: AnyRunnable
    options: dict[str, Any]


@dataclass
class BoundModel:
    """A model with its bindings taken off, since `bind_tools` and `model_copy` would lose them."""

    model: AnyRunnable
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()  # Innermost first. They hold config, listeners and retries.
    is_structured: bool = False  # It came from `with_structured_output`.
    shield_options: Mapping[str, Any] | None = None  # Set if it was inside `shield()`.

    @classmethod
    def of(cls, runnable: AnyRunnable) -> "BoundModel":
        if isinstance(runnable, Shielded):  # One loop is enough.
            return replace(cls.of(runnable.inner), shield_options=runnable.options)
        if isinstance(runnable, BaseLanguageModel):
            return cls(runnable)
        if not isinstance(runnable, Runnable):
            name = type(runnable).__name__  # Not its repr, which may hold an API key.
            given = (
                f"the class {runnable.__name__}" if isinstance(runnable, type) else f"an instance of {name}"
            )
            raise TypeError(f"Expected a LangChain model first and the schema second, not {given} first.")
        if isinstance(runnable, RunnableBinding | RunnableRetry):
            inner = cls.of(runnable.bound)
            return replace(
                inner, kwargs={**inner.kwargs, **runnable.kwargs}, wrappers=(*inner.wrappers, runnable)
            )
        if isinstance(runnable, RunnableSequence):
            return cls._of_sequence(runnable)
        if isinstance(runnable, RunnableWithFallbacks) and cls.of(runnable.runnable).is_structured:
            raise TypeError(
                "Fallbacks hide the model's raw reply. Wrap each model, then call with_fallbacks()."
            )
        return cls(runnable)

    @classmethod
    def _of_sequence(cls, sequence: RunnableSequence[Any, Any]) -> "BoundModel":
        first, *rest = (step for step in sequence.steps if not _internals.is_refusal_check(step))
        if isinstance(first, BasePromptTemplate):
            raise TypeError(
                "Keep the prompt outside, so that it runs once: prompt | RunnableWithRepair(model, ...)."
            )
        raw = _internals.raw_step(first)
        inner = cls.of(raw or first)
        if not isinstance(inner.model, BaseLanguageModel):
            return cls(sequence)
        is_stock = raw is not None or _internals.TRACED_FORMAT in inner.kwargs
        if len(rest) == 1 and (is_stock or isinstance(rest[0], BaseOutputParser | BaseLLMOutputParser)):
            return replace(inner, is_structured=True)
        if is_stock:
            raise TypeError(
                "Steps after with_structured_output() hide the model's raw reply. Move them outside."
            )
        return cls(sequence)

    def with_kwargs(self, kwargs: Mapping[str, Any]) -> "BoundModel":
        return replace(self, kwargs={**self.kwargs, **kwargs}) if kwargs else self

    def configured(self, config: RunnableConfig) -> "BoundModel":
        """Put in the model that a call's config names, if the choice was left open."""
        if not _internals.is_configurable(self.model):
            return self
        config = merge_configs(*(wrapper.config for wrapper in self.wrappers), config)
        inner = BoundModel.of(_internals.configure(self.model, config)).with_kwargs(self.kwargs)
        return replace(inner, wrappers=(*inner.wrappers, *self.wrappers)).configured(config)

    @property
    def fields(self) -> dict[str, Any]:
        """The model's settings. Asking a configurable model for an attribute would build it too early."""
        return vars(self.model) if isinstance(self.model, BaseLanguageModel) else {}

    @property
    def name(self) -> str:
        for name in map(self.fields.get, ("model_name", "model", "model_id", "deployment_name")):
            if isinstance(name, str):
                return name
        return type(self.model).__name__

    @property
    def limit(self) -> int | None:
        return client_settings.limit_in(self.kwargs, self.fields)

    @property
    def own_route(self) -> Route | None:
        """The route of a format that the caller has already bound."""
        tools = self.kwargs.get("tools") or ()
        forces_tool = self.is_structured or self.kwargs.get("tool_choice") not in (None, "auto", "none")
        if len(tools) == 1 and forces_tool:
            return "tool"
        route = client_settings.route_set_in(self.kwargs) if self.kwargs else None
        return None if route == "text" else route

    def conversation(self, messages: Sequence[BaseMessage]) -> Conversation:
        """Begin one call's conversation, by this model's rules for a history."""
        name = self.fields.get("base_model_id") or self.name
        alternates, binds_thinking, wants_reasoning = _history_rules(type(self.model).__name__, name)
        messages = list(alternating(messages)) if alternates else messages
        return Conversation(messages, binds_thinking, wants_reasoning)

    def describe(self, messages: Sequence[BaseMessage] = (), *, runs_tools: bool = False) -> ModelInfo:
        """Return what the core needs to know of the model. With `runs_tools`, the caller runs its calls."""
        fields, kwargs, name = self.fields, self.kwargs, self.name
        limit, stop_sequences, tool_choice = client_settings.read(kwargs, fields)
        profile = fields.get("profile") or {}
        own_route = None if runs_tools else self.own_route
        return ModelInfo(
            name=name,
            handle=self.model,
            vendor=_vendor_of(self.model, name),
            supports=_declared_routes(profile),
            own_route=own_route,
            limit=limit,
            limit_can_change=bool(limit or client_settings.field_for_limit(fields)),
            highest_limit=profile.get("max_output_tokens"),
            context_size=responses.at(kwargs, "options.num_ctx") or fields.get("num_ctx"),
            has_system_message="system" in map(role_of, messages),
            other_tools=bool(kwargs.get("tools")) and own_route != "tool",
            runs_tools=runs_tools,
            stop_sequences=stop_sequences,
            tool_choice=tool_choice,
        )

    def on_route(self, request: Request) -> "BoundModel":
        """Add what asks for the request's format. The tool route is left to `with_answer_tool`."""
        if request.route in ("tool", "text") or self.own_route:
            # Given a class, OpenAI's SDK validates by itself and loses the reply.
            is_class = request.route == "native" and isinstance(self.kwargs.get("response_format"), type)
            return self.with_kwargs({"response_format": request.wire.response_format()}) if is_class else self
        if provider_of(self.model):  # LangChain's clients all take OpenAI's form.
            return self.with_kwargs(vendors.OPENAI.fields[request.route](request.wire))
        model, kwargs = _internals.stock_call(self.model, request.wire.native())
        return replace(self, model=model).with_kwargs(kwargs)

    def with_answer_tool(self, request: Request) -> "BoundModel":
        """Offer the schema as the only tool, and force a call to it."""
        model: Any = self.model
        wire = request.wire
        if provider_of(model) or _stock_route(model) != "tool":
            forced = BoundModel.of(model.bind_tools([wire.tool()], tool_choice=wire.name))
            model, kwargs = forced.model, forced.kwargs
        else:
            schema = wire.function()["parameters"] | {"description": wire.description}
            model, kwargs = _internals.stock_call(model, schema)
        return replace(self, model=model, kwargs=kwargs | self.kwargs)

    def with_limit(self, limit: int | None) -> "BoundModel":
        """Set the output limit in every place that holds one, since any of them might win on the wire."""
        if not limit:
            return self
        changes = client_settings.with_limit(self.fields, limit)
        if not self.limit and (unset := client_settings.field_for_limit(self.fields)):
            changes[unset] = limit
        return self.with_fields(lambda _: changes).with_kwargs(client_settings.with_limit(self.kwargs, limit))

    def with_fields(self, changes_for: Callable[[AnyModel], dict[str, Any]]) -> "BoundModel":
        """Change the fields of a copy of the model, and of each of its fallbacks."""
        model = self.model
        if isinstance(model, RunnableWithFallbacks):
            first, *others = (
                each
                if isinstance(each, Shielded)
                else BoundModel.of(each).with_fields(changes_for).runnable()
                for each in model.runnables
            )
            return replace(self, model=model.model_copy(update={"runnable": first, "fallbacks": others}))
        if isinstance(model, BaseLanguageModel) and (changes := changes_for(model)):
            return replace(self, model=_internals.copy_with(model, changes))
        return self

    def runnable(self) -> AnyRunnable:
        """Put the bindings back on."""
        runnable = self.model.bind(**self.kwargs) if self.kwargs else self.model
        for wrapper in self.wrappers:
            runnable = wrapper.model_copy(update={"bound": runnable, "kwargs": {}})
        return runnable


def without_tools(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Drop bound tools and the choice among them, so that other tools can take their place."""
    dropped = ("tools", "tool_choice") if "tools" in kwargs else ()
    return {name: value for name, value in kwargs.items() if name not in dropped}


@lru_cache(64)
def _history_rules(client: str, model_name: str) -> tuple[bool, bool, bool]:
    alternates = bool(_NEEDS_ALTERNATING_ROLES.search(f"{client} {model_name}"))
    return alternates, vendors.binds_thinking(model_name), vendors.wants_reasoning_back(model_name)


def _declared_routes(profile: dict[str, Any]) -> dict[Route, bool]:
    declared: dict[Route, Any] = {
        "native": profile.get("structured_output"),
        "tool": False if profile.get("tool_choice") is False else profile.get("tool_calling"),
    }
    return {route: is_supported for route, is_supported in declared.items() if is_supported is not None}


# Clients


@dataclass(frozen=True)
class Provider:
    """What is known of one of LangChain's clients. One that is not listed is asked what it would send."""

    vendor: vendors.Vendor
    address: str | None = None  # The path to its base URL, if it may be pointed at any vendor's server.
    hides_stream_usage: bool = False  # Behind a custom base URL, unless `stream_usage` is set.


_BY_CLASS_NAME = {
    "BaseChatOpenAI": Provider(vendors.OPENAI, "root_async_client.base_url", hides_stream_usage=True),
    "ChatAnthropic": Provider(vendors.ANTHROPIC),
    "ChatBedrockConverse": Provider(vendors.BEDROCK),
    "ChatGoogleGenerativeAI": Provider(vendors.GEMINI),
    "ChatOllama": Provider(vendors.OLLAMA),
    "ChatGroq": Provider(vendors.MANY_MODELS),
    "ChatMistralAI": Provider(vendors.MANY_MODELS),
    "ChatOpenRouter": Provider(vendors.MANY_MODELS),
    "ChatLiteLLM": Provider(vendors.OPENAI, "api_base"),
}


def provider_of(model: object) -> Provider | None:
    """Look a model up by its class's name, so that no provider's package has to be imported."""
    for cls in type(model).__mro__:
        if cls.__name__ in _BY_CLASS_NAME:
            return _BY_CLASS_NAME[cls.__name__]
    return None


def _vendor_of(model: AnyRunnable, name: str) -> vendors.Vendor:
    if provider := provider_of(model):
        address = provider.address and responses.at(model, provider.address)
        return _listed_vendor(model, provider, name, address)
    if _internals.is_configurable(model):  # No route can be ruled out before a call names the model.
        return vendors.Vendor()
    if not isinstance(model, BaseChatModel):
        return vendors.UNKNOWN
    binds_tools = type(model).bind_tools is not BaseChatModel.bind_tools
    return vendors.unlisted(_stock_route(model), has_tools=binds_tools)


@cached_per_object  # Not `lru_cache`, because a URL is slow to hash.
def _listed_vendor(model: object, provider: Provider, name: str, address: object) -> vendors.Vendor:
    return provider.vendor.serving(name, address)


_MARKER = "a_field_to_look_for"
_SAMPLE = {"title": "Sample", "description": "A sample.", "type": "object"}


@cached_per_object
def _stock_route(model: BaseChatModel) -> Route | None:
    """Return the route that a model's own `with_structured_output` takes."""
    try:
        bound, kwargs = _internals.stock_call(model, _SAMPLE | {"properties": {_MARKER: {"type": "string"}}})
    except Exception:  # It has no such method, or none that takes a JSON Schema.
        return None
    if kwargs.get("tools") or kwargs.get("functions"):
        return "tool"
    if _MARKER in repr([kwargs, {} if bound is model else vars(bound)]):
        return "native"
    return "json_mode" if "json" in repr(kwargs) else None
