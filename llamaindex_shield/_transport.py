"""Sends the loop's requests in the way that each LlamaIndex client needs, and publishes its events."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events import BaseEvent
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.llms.function_calling import FunctionCallingLLM

from llamaindex_shield import _internals
from llamaindex_shield._convert import ChunkAccumulator, body_of, role_of, to_reply
from llamaindex_shield._messages import as_feedback, as_prompt, conversation, from_turn, without_thinking
from shield_core import Event, ProbeReport
from shield_core._adapter import (
    ModelInfo,
    Outcome,
    Probe,
    Reply,
    Request,
    Transport,
    Turn,
    cached_per_object,
    client_settings,
    drivers,
    responses,
    vendors,
    with_safety_options,
)

dispatcher = get_dispatcher("llamaindex_shield")

_GROUPS = ("output_config", "outputConfig", "text", "generation_config")  # Settings that hold others.


@dataclass(frozen=True)
class Provider:
    """The vendor that a client speaks to, and the client's quirks."""

    vendor: vendors.Vendor | None = None
    sdk_clients: tuple[str, str] | None = None  # Its attributes or methods for the sync and the async one.
    address: str | None = None  # The path to its base URL, if it may be pointed at any vendor's server.
    usage_kwargs: dict[str, Any] = field(default_factory=dict)  # They make a stream report its usage.
    for_streaming: Callable[[Any], Any] = lambda llm: llm
    own_settings_win: bool = False  # Over those in a call's kwargs.
    limit_option: str | None = None  # Its name in `additional_kwargs`, for a class with no field for it.
    has_generation_config: bool = False  # That holds all its settings, and a call's own replaces it.


_BY_CLASS_NAME = {
    "OpenAI": Provider(
        vendors.OPENAI,
        ("_get_client", "_get_aclient"),
        "api_base",
        usage_kwargs={"stream_options": {"include_usage": True}},
        own_settings_win=True,
    ),
    "OpenAIResponses": Provider(vendors.OPENAI_RESPONSES, ("_client", "_aclient"), "api_base"),
    "Anthropic": Provider(vendors.ANTHROPIC, ("_client", "_aclient")),
    "Ollama": Provider(vendors.OLLAMA, ("client", "async_client"), limit_option="num_predict"),
    "GoogleGenAI": Provider(vendors.GEMINI, has_generation_config=True),
    "BedrockConverse": Provider(
        replace(vendors.BEDROCK, rare_routes=("native",)), for_streaming=_internals.with_stop_reason
    ),
    # LiteLLM 0.8 is not asked for a stream's usage, since it fails on the chunk that holds it.
    "LiteLLM": Provider(vendors.MANY_MODELS, address="additional_kwargs.api_base"),
}
_UNLISTED = Provider()  # Such a client is asked what it would send.


def provider_of(llm: object) -> Provider:
    """Look a client up by its class's name, so that no provider's package has to be imported."""
    names = (cls.__name__ for cls in type(llm).__mro__ if cls.__module__.startswith("llama_index."))
    return next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), _UNLISTED)


_MARKER = "a_field_to_look_for"
_SAMPLE = {"title": "Sample", "type": "object", "properties": {_MARKER: {"type": "string"}}}


@cached_per_object
def _unlisted_vendor(llm: LLM, calls_functions: bool) -> vendors.Vendor:
    """Describe a client by the route that its own `structured_predict` takes."""
    kwargs = _internals.structured_kwargs(llm, _SAMPLE)
    is_native = _MARKER in repr(kwargs) and not kwargs.get("tools")
    has_tools = isinstance(llm, FunctionCallingLLM) and calls_functions
    stock_route: Any = "native" if is_native else "tool" if has_tools else None
    return vendors.unlisted(stock_route, has_tools=has_tools)


class ShieldEvent(BaseEvent):
    """Carries a `shield_core.Event`, and its name, to instrumentation handlers."""

    name: str
    event: Event

    @classmethod
    def class_name(cls) -> str:
        return "ShieldEvent"


def unshielded(llm: LLM) -> LLM:
    """Return the LLM inside any `shield(llm)`, so that no reply is checked twice."""
    if not isinstance(llm, LLM):
        raise TypeError(f"Expected a LlamaIndex LLM, not {type(llm).__name__}.")
    inner = getattr(type(llm), "_shielded_llm", None)
    return unshielded(inner(llm)) if inner else llm


def options_for(llm: LLM, own: Mapping[str, Any]) -> dict[str, Any]:
    """Return an entry point's options, with the safety options of an LLM that is already shielded."""
    return with_safety_options(None if unshielded(llm) is llm else vars(llm)["options"], own)


class LlamaIndexTransport(Transport):
    """Turns what a subclass gets from LlamaIndex into replies, and events into instrumentation."""

    def to_reply(self, output: Any) -> Reply:
        return to_reply(output)

    def accumulator(self) -> ChunkAccumulator:
        return ChunkAccumulator()

    def publish(self, event: Event) -> None:
        dispatcher.event(ShieldEvent(name=event.name, event=event))


@dataclass
class LLMTransport(LlamaIndexTransport):
    """Sends one call's requests to an LLM."""

    llm: LLM
    prompt: str | list[ChatMessage]  # A string for a completion model.
    kwargs: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._provider, self._metadata = provider_of(self.llm), self.llm.metadata
        self._binds_thinking = vendors.binds_thinking(self._metadata.model_name)
        self._exchanges: list[tuple[Request, Reply]] = []
        self._tracks_responses = bool(vars(self.llm).get("track_previous_responses"))
        self._first_response_id = _internals.last_response_id(self.llm) if self._tracks_responses else None

    # The model

    @cached_property
    def vendor(self) -> vendors.Vendor:
        if isinstance(self.prompt, str):
            return vendors.UNKNOWN
        vendor = self._provider.vendor or _unlisted_vendor(self.llm, self._metadata.is_function_calling_model)
        address = self._provider.address
        return vendor.serving(self._metadata.model_name, address and responses.at(self.llm, address))

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What the client will pass on to its SDK, from its own settings and from the call's."""
        own = dict(getattr(self.llm, "additional_kwargs", None) or {})
        if self._provider.has_generation_config:
            own |= _internals.generation_config(self.llm)
        return _merged(self.kwargs, own) if self._provider.own_settings_win else _merged(own, self.kwargs)

    def describe(self) -> ModelInfo:
        """Return what the core needs to know of the LLM."""
        provider, fields, metadata = self._provider, vars(self.llm), self._metadata
        places = (fields, self._settings) if provider.own_settings_win else (self._settings, fields)
        limit, stop_sequences, tool_choice = client_settings.read(*places)
        messages = [] if isinstance(self.prompt, str) else self.prompt
        return ModelInfo(
            name=metadata.model_name,
            handle=self.llm,
            vendor=self.vendor,
            supports={"tool": metadata.is_function_calling_model},
            own_route=client_settings.route_set_in(self._settings),
            other_tools=bool(self.kwargs.get("tools")),
            limit=limit,
            limit_can_change=bool(limit or provider.limit_option or client_settings.field_for_limit(fields)),
            context_size=self.vendor.context_size and self._settings.get("num_ctx", metadata.context_window),
            has_system_message=any(role_of(message) == "system" for message in messages),
            stop_sequences=stop_sequences,
            tool_choice=tool_choice,
        )

    # The conversation

    def messages_for(self, messages: list[ChatMessage], request: Request) -> list[ChatMessage]:
        """Return what a request sends, without any thinking that was signed over other messages."""
        turns = [from_turn(turn, self.llm) for turn in request.turns]
        if self._binds_thinking:
            if any(request.prefix):
                messages = list(map(without_thinking, messages))
            turns = [
                turn if self._keeps_prefix(request, index) else without_thinking(turn)
                for index, turn in enumerate(turns)
            ]
        return conversation(messages, turns, request)

    def _keeps_prefix(self, request: Request, index: int) -> bool:
        """Tell whether the reply in a turn still follows just what it answered."""
        reply = request.turns[index].replay or request.turns[index].stands_for
        return any(
            request.continues(asked, index)
            for asked, answer in self._exchanges
            if reply and answer.raw is reply.raw
        )

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        self._exchanges.append((request, reply))
        # Behind an alias or a router, only the reply names the model.
        name = reply.raw and responses.at(reply.raw.raw, "model")
        self._binds_thinking |= isinstance(name, str) and vendors.binds_thinking(name)
        if self._tracks_responses:  # A retry brings its own turns, so it starts where the call did.
            _internals.set_last_response_id(self.llm, self._first_response_id)
        return reply

    def continue_from(self, outcome: Outcome) -> None:
        """Have a client that tracks stored responses continue from the last, unless its calls changed."""
        if not self._tracks_responses or outcome.error or outcome.reply.raw is None:
            return
        handed_on = outcome.checked.calls if outcome.checked else ()
        if [call.id for call in handed_on] == [call.id for call in outcome.reply.calls]:
            response_id = responses.at(body_of(outcome.reply.raw), "id")
            _internals.set_last_response_id(self.llm, response_id or self._first_response_id)

    def without_bound_thinking(self, message: ChatMessage) -> ChatMessage:
        """Make a message fit for the caller's history, which lacks the turns or instructions it answered."""
        return without_thinking(message) if self._binds_thinking else message

    def to_recorded_message(self, turn: Turn) -> ChatMessage:
        """Convert a turn for the `messages` of a record, which the caller may add to a history."""
        message = from_turn(turn, self.llm)
        return self.without_bound_thinking(message) if turn.role == "assistant" else as_feedback(message)

    # Requests

    def _with_limit(self, limit: int) -> tuple[LLM, dict[str, Any]]:
        """Return the LLM and the kwargs to call with. Clients differ in which of the two wins."""
        provider, fields = self._provider, vars(self.llm)
        kwargs = self.kwargs | client_settings.with_limit(self.kwargs, limit)
        if provider.has_generation_config:
            return self.llm, _merged(kwargs, {"generation_config": {"max_output_tokens": limit}})
        changes = client_settings.with_limit(fields, limit)
        if provider.limit_option:
            changes["additional_kwargs"] = {**fields["additional_kwargs"], provider.limit_option: limit}
        elif not client_settings.limit_in(self.kwargs, fields) and (
            unset := client_settings.field_for_limit(fields)
        ):
            changes[unset] = limit
        return self.llm.model_copy(update=changes), kwargs

    def _route_kwargs(self, request: Request, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Add what selects the route, which may share a setting with the caller's own values."""
        if request.route == "text" or client_settings.route_set_in(self._settings):
            return kwargs
        fields = self._provider.vendor and self._provider.vendor.fields.get(request.route)
        if fields:
            ours = fields(request.wire)
        elif request.route == "native":
            ours = _internals.structured_kwargs(self.llm, request.wire.native())
        else:
            ours = _internals.tool_kwargs(self.llm, request.wire.function())
        shared = {name: value for name, value in self._settings.items() if name in ours}
        return _merged(_merged(shared, kwargs), ours)

    def _send(self, request: Request, prefix: str) -> Any:
        """Call `chat` or `complete`, or their async or streaming version, whose name has this prefix."""
        llm, kwargs = self._with_limit(request.limit) if request.limit else (self.llm, self.kwargs)
        if "stream" in prefix:
            llm = self._provider.for_streaming(llm)
            kwargs = self._provider.usage_kwargs | kwargs if request.wants_usage else kwargs
        if isinstance(self.prompt, str):
            return getattr(llm, f"{prefix}complete")(as_prompt(self.prompt, request), **kwargs)
        messages = self.messages_for(self.prompt, request)
        return self._chat(llm, prefix, messages, self._route_kwargs(request, kwargs))

    def _chat(self, llm: LLM, prefix: str, messages: list[ChatMessage], kwargs: dict[str, Any]) -> Any:
        return getattr(llm, f"{prefix}chat")(messages, **kwargs)

    def invoke(self, request: Request) -> Any:
        return self._send(request, "")

    async def ainvoke(self, request: Request) -> Any:
        return await self._send(request, "a")

    def chunks(self, request: Request) -> Any:
        return self._send(request, "stream_")

    async def achunks(self, request: Request) -> Any:
        return await self._send(request, "astream_")

    def http_client(self, *, is_async: bool) -> Any:
        names = self._provider.sdk_clients
        return _internals.http_client(self.llm, names[is_async]) if names else None


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Merge two sets of settings, and also the groups in them, such as `output_config`."""
    groups = [
        name for name in _GROUPS if isinstance(under.get(name), dict) and isinstance(over.get(name), dict)
    ]
    return under | over | {name: under[name] | over[name] for name in groups}


def transport_for(llm: LLM, text: str, kwargs: dict[str, Any] | None = None) -> LLMTransport:
    """Return a transport whose whole prompt is this text."""
    llm = unshielded(llm)
    return LLMTransport(llm, [ChatMessage(text)] if llm.metadata.is_chat_model else text, kwargs or {})


def probe(llm: LLM) -> ProbeReport:
    """Send one small request on each route, and report which routes the server really honours."""
    transport = transport_for(llm, Probe.PROMPT)
    return drivers.run(Probe(transport.describe()), transport)


async def aprobe(llm: LLM) -> ProbeReport:
    """The async version of `probe`."""
    transport = transport_for(llm, Probe.PROMPT)
    return await drivers.arun(Probe(transport.describe()), transport)
