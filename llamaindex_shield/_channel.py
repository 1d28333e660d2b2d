"""The loop's line to a LlamaIndex model."""

from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM

from llamaindex_shield._events import ShieldEvent, dispatcher
from llamaindex_shield._messages import as_prompt, conversation
from llamaindex_shield._providers import Provider, provider_of
from llamaindex_shield._responses import Gatherer, to_reply
from shield_core import Event, ProbeReport
from shield_core._adapter import BaseChannel, Model, Probe, Reply, Request, bodies, drivers, limits, vendors


def unshielded(llm: LLM) -> LLM:
    """One loop is enough."""
    if not isinstance(llm, LLM):
        raise TypeError(f"Expected a LlamaIndex LLM, not {type(llm).__name__}.")
    inner = getattr(type(llm), "_shielded_llm", None)
    return unshielded(inner(llm)) if inner else llm


class LlamaIndexChannel(BaseChannel):
    """Turns what a subclass gets from LlamaIndex into replies, and events into instrumentation."""

    def to_reply(self, output: Any) -> Reply:
        return to_reply(output)

    def gatherer(self) -> Gatherer:
        return Gatherer()

    def publish(self, event: Event) -> None:
        dispatcher.event(ShieldEvent(name=event.name, event=event))

    async def apublish(self, event: Event) -> None:
        self.publish(event)


@dataclass
class LLMChannel(LlamaIndexChannel):
    llm: LLM
    prompt: str | list[ChatMessage]  # A string for a completion model.
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def _provider(self) -> Provider:
        return provider_of(self.llm)

    def describe(self) -> Model:
        provider, fields, metadata = self._provider, vars(self.llm), self.llm.metadata
        settings = (fields, self.kwargs) if provider.own_limit_wins else (self.kwargs, fields)
        limit = limits.limit_in(*settings)
        vendor = provider.vendor.served_at(provider.address and bodies.at(self.llm, provider.address))
        return Model(
            name=metadata.model_name,
            handle=self.llm,
            vendor=vendors.UNKNOWN if isinstance(self.prompt, str) else vendor,
            supports={"tool": metadata.is_function_calling_model},
            other_tools=bool(self.kwargs.get("tools")),
            limit=limit,
            limit_can_change=bool(limit or provider.limit_option or limits.field_for_limit(fields)),
        )

    def _with_limit(self, limit: int) -> LLM:
        fields = vars(self.llm)
        changes = limits.with_limit(fields, limit)
        if option := self._provider.limit_option:
            changes["additional_kwargs"] = {**fields["additional_kwargs"], option: limit}
        elif not limits.limit_in(self.kwargs, fields) and (unset := limits.field_for_limit(fields)):
            changes[unset] = limit
        return self.llm.model_copy(update=changes)

    def _send(self, request: Request, prefix: str) -> Any:
        """Call `chat` or `complete`, or the twin whose name has this prefix."""
        llm, kwargs = self.llm, dict(self.kwargs)
        if request.limit:
            llm = self._with_limit(request.limit)
            kwargs |= limits.with_limit(kwargs, request.limit)
        if "stream" in prefix and request.wants_usage:
            kwargs = self._provider.stream_kwargs | kwargs
        if isinstance(self.prompt, str):
            return getattr(llm, f"{prefix}complete")(as_prompt(self.prompt, request), **kwargs)
        if request.route != "text":
            kwargs |= self._provider.vendor.fields[request.route](request.wire)
        return getattr(llm, f"{prefix}chat")(conversation(self.prompt, request), **kwargs)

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
        sdk_client = getattr(self.llm, names[is_async], None) if names else None
        return bodies.at(sdk_client() if callable(sdk_client) else sdk_client, "_client")


def channel_for(llm: LLM, text: str) -> LLMChannel:
    llm = unshielded(llm)
    return LLMChannel(llm, [ChatMessage(text)] if llm.metadata.is_chat_model else text)


def probe(llm: LLM) -> ProbeReport:
    """Send one small request on each route, and report which routes the server really honours."""
    channel = channel_for(llm, Probe.PROMPT)
    return drivers.run(Probe(channel.describe()), channel)


async def aprobe(llm: LLM) -> ProbeReport:
    """The async twin of `probe`."""
    channel = channel_for(llm, Probe.PROMPT)
    return await drivers.arun(Probe(channel.describe()), channel)
