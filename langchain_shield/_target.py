"""The model inside whatever the caller passed, and that model set up for one request."""

from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLanguageModel
from langchain_core.output_parsers import BaseLLMOutputParser, BaseOutputParser
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry

from langchain_shield._providers import provider_of
from shield_core._adapter import Model, Request, Route, bodies, limits, vendors

AnyRunnable = Runnable[Any, Any]

_FORMAT_KWARGS = ("response_format", "output_config", "format", "response_json_schema", "response_mime_type")


@dataclass(frozen=True)
class Target:
    """A model with its bindings taken off, since `bind_tools` and `model_copy` would lose them."""

    model: AnyRunnable
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: tuple[Any, ...] = ()  # Innermost first. They hold config, listeners and retries.
    is_structured: bool = False

    @classmethod
    def of(cls, runnable: AnyRunnable) -> "Target":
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
        if shielded := getattr(type(runnable), "_shielded_model", None):  # One loop is enough.
            return cls.of(shielded(runnable))
        if isinstance(runnable, RunnableSequence):
            return cls._of_sequence(runnable)
        if isinstance(runnable, RunnableWithFallbacks) and cls.of(runnable.runnable).is_structured:
            raise TypeError(
                "Fallbacks hide the model's raw reply. Wrap each model, then call with_fallbacks()."
            )
        return cls(runnable)

    @classmethod
    def _of_sequence(cls, sequence: RunnableSequence[Any, Any]) -> "Target":
        first, *rest = sequence.steps
        if isinstance(first, BasePromptTemplate):
            raise TypeError(
                "Keep the prompt outside, so that it runs once: prompt | RunnableWithRepair(model, ...)."
            )
        includes_raw = isinstance(first, RunnableParallel) and first.steps__.keys() == {"raw"}
        inner = cls.of(
            first.steps__["raw"] if isinstance(first, RunnableParallel) and includes_raw else first
        )
        if not isinstance(inner.model, BaseLanguageModel):
            return cls(sequence)
        is_stock = includes_raw or "ls_structured_output_format" in inner.kwargs
        if len(rest) == 1 and (is_stock or isinstance(rest[0], BaseOutputParser | BaseLLMOutputParser)):
            return replace(inner, is_structured=True)
        if is_stock:
            raise TypeError(
                "Steps after with_structured_output() hide the model's raw reply. Move them outside."
            )
        return cls(sequence)

    def with_kwargs(self, kwargs: dict[str, Any]) -> "Target":
        return replace(self, kwargs=self.kwargs | kwargs)

    def configured(self, config: RunnableConfig) -> "Target":
        """With the model that a call's config names, if the choice was left open."""
        if not _is_configurable(self.model):
            return self
        model: Any = self.model
        config = merge_configs(*(wrapper.config for wrapper in self.wrappers), config)
        built = model.prepare(config)[0] if isinstance(model, DynamicRunnable) else model._model(config)
        inner = Target.of(built).with_kwargs(self.kwargs)
        return replace(inner, wrappers=(*inner.wrappers, *self.wrappers)).configured(config)

    @property
    def fields(self) -> dict[str, Any]:
        """The model's settings. Asking a configurable model for an attribute would build it too early."""
        return vars(self.model) if isinstance(self.model, BaseLanguageModel) else {}

    @property
    def own_route(self) -> Route | None:
        """The route of a format that the caller has already bound."""
        tools = self.kwargs.get("tools") or ()
        forces_tool = self.is_structured or self.kwargs.get("tool_choice") not in (None, "auto", "none")
        if len(tools) == 1 and forces_tool:
            return "tool"
        formats = [self.kwargs[name] for name in _FORMAT_KWARGS if self.kwargs.get(name)]
        formats = [each for each in formats if each != {"type": "text"} and not _is_only_effort(each)]
        if not formats:
            return None
        is_json_mode = all(each in ("json", "application/json", {"type": "json_object"}) for each in formats)
        return "json_mode" if is_json_mode else "native"

    def describe(self, *, runs_tools: bool = False) -> Model:
        model, provider, fields = self.model, provider_of(self.model), self.fields
        profile = fields.get("profile") or {}
        vendor, supports = provider.vendor if provider else vendors.UNKNOWN, _declared_in(profile)
        if provider and provider.address:
            vendor = vendor.served_at(bodies.at(model, provider.address))
        if _is_configurable(model):  # No route can be ruled out before a call names the model.
            vendor = vendors.Vendor()
        if not provider and _binds_tools(model):
            vendor, supports = vendors.Vendor(("tool", "text")), {"tool": False, **supports}
        own_route = None if runs_tools else self.own_route
        names = (fields.get(name) for name in ("model_name", "model", "model_id", "deployment_name"))
        limit = limits.limit_in(self.kwargs, fields)
        return Model(
            name=next((name for name in names if isinstance(name, str)), type(model).__name__),
            handle=model,
            vendor=vendor,
            supports=supports,
            own_route=own_route,
            limit=limit,
            limit_can_change=bool(limit or limits.field_for_limit(fields)),
            highest_limit=profile.get("max_output_tokens"),
            other_tools=bool(self.kwargs.get("tools")) and own_route != "tool",
            runs_tools=runs_tools,
        )

    def model_for(self, request: Request, *, streaming: bool) -> Any:
        model: Any = self.model
        provider = provider_of(model)
        if provider and provider.limit_kwarg:
            return model
        changes: dict[str, Any] = {}
        if request.limit:
            fields = vars(model)
            changes = limits.with_limit(fields, request.limit)
            if not limits.limit_in(self.kwargs, fields) and (unset := limits.field_for_limit(fields)):
                changes[unset] = request.limit
            # A copy has the original's cache key, and so would be served the cut reply again.
            changes["cache"] = False
        if provider:
            # Hidden streaming would auto-close broken arguments.
            if request.route == "tool" and not streaming:
                changes["disable_streaming"] = True
                changes |= {"streaming": False} if vars(model).get("streaming") else {}
            if provider.hides_stream_usage and model.stream_usage is None and request.wants_usage:
                changes["stream_usage"] = True
        return model.model_copy(update=changes) if changes else model

    def kwargs_for(self, request: Request) -> dict[str, Any]:
        kwargs = self.kwargs | (limits.with_limit(self.kwargs, request.limit) if request.limit else {})
        if request.limit and (provider := provider_of(self.model)) and provider.limit_kwarg:
            kwargs[provider.limit_kwarg] = request.limit
        # Given a class, OpenAI's SDK validates by itself and loses the reply.
        sends_schema = isinstance(kwargs.get("response_format"), type) or not self.own_route
        if request.route == "native" and sends_schema:
            kwargs["response_format"] = request.wire.response_format()
        elif request.route == "json_mode" and not self.own_route:
            kwargs["response_format"] = {"type": "json_object"}
        return kwargs

    def runnable_for(self, request: Request, *, streaming: bool) -> AnyRunnable:
        runnable, kwargs = self.model_for(request, streaming=streaming), self.kwargs_for(request)
        if request.route == "tool" and not self.own_route:
            runnable = runnable.bind_tools([request.wire.tool()], tool_choice=request.wire.name)
        if kwargs:
            runnable = runnable.bind(**kwargs)
        for wrapper in self.wrappers:
            runnable = wrapper.model_copy(update={"bound": runnable, "kwargs": {}})
        prepared: AnyRunnable = runnable
        return prepared


def _declared_in(profile: dict[str, Any]) -> dict[Route, bool]:
    declared: dict[Route, Any] = {
        "native": profile.get("structured_output"),
        "tool": False if profile.get("tool_choice") is False else profile.get("tool_calling"),
    }
    return {route: is_supported for route, is_supported in declared.items() if is_supported is not None}


def _is_configurable(model: AnyRunnable) -> bool:
    """`init_chat_model` is in a package that need not be installed, so its class goes by name."""
    return isinstance(model, DynamicRunnable) or type(model).__name__ == "_ConfigurableModel"


def _binds_tools(model: AnyRunnable) -> bool:
    return isinstance(model, BaseChatModel) and type(model).bind_tools is not BaseChatModel.bind_tools


def _is_only_effort(setting: object) -> bool:
    """Anthropic's `output_config` holds other things besides a format."""
    return isinstance(setting, dict) and setting.keys() == {"effort"}
