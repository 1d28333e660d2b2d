"""The loop's line to a LlamaIndex model."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.llms import LLM

from llamaindex_shield import _events
from llamaindex_shield._messages import as_prompt, conversation
from llamaindex_shield._providers import Provider, provider_of
from llamaindex_shield._responses import Gatherer, to_reply
from shield_core import Event
from shield_core._adapter import hangup
from shield_core._loop import probe as probing
from shield_core._loop.channel import Model, Request
from shield_core._loop.limits import LIMIT_NAMES, limit_in, with_limit
from shield_core._records.exchange import Delta, Reply
from shield_core._records.options import Route


def unshielded(llm: LLM) -> LLM:
    """One loop is enough."""
    if not isinstance(llm, LLM):
        raise TypeError(f"Expected a LlamaIndex LLM, not {type(llm).__name__}.")
    inner = getattr(type(llm), "_shielded_llm", None)
    return unshielded(inner(llm)) if inner else llm


@dataclass
class LLMChannel:
    llm: LLM
    prompt: str | list[ChatMessage]  # A string for a completion model.
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def _provider(self) -> Provider:
        return provider_of(self.llm)

    def describe(self) -> Model:
        provider, fields, metadata = self._provider, vars(self.llm), self.llm.metadata
        routes: list[Route] = [] if isinstance(self.prompt, str) else list(provider.routes)
        if other_tools := bool(self.kwargs.get("tools")):
            # The tool route would replace them, and a format may keep the model from calling them.
            routes = []
        limit = limit_in(fields, self.kwargs) if provider.own_limit_wins else limit_in(self.kwargs, fields)
        return Model(
            name=metadata.model_name,
            handle=self.llm,
            sendable=(*routes, "text"),
            ruled_out=() if metadata.is_function_calling_model else ("tool",),
            closes_objects=provider.closes_objects,
            hides_schema=provider.hides_schema,
            other_tools=other_tools,
            limit=limit,
            limit_can_change=bool(
                limit or provider.limit_option or any(name in fields for name in LIMIT_NAMES)
            ),
        )

    def _with_limit(self, limit: int) -> LLM:
        fields = vars(self.llm)
        changes = with_limit(fields, limit)
        if option := self._provider.limit_option:
            changes["additional_kwargs"] = {**fields["additional_kwargs"], option: limit}
        elif not changes and not limit_in(self.kwargs):
            changes = {next(name for name in LIMIT_NAMES if name in fields): limit}
        return self.llm.model_copy(update=changes)

    def _send(self, request: Request, prefix: str) -> Any:
        """Call `chat` or `complete`, or the twin whose name has this prefix."""
        llm, kwargs = self.llm, dict(self.kwargs)
        if request.limit:
            llm = self._with_limit(request.limit)
            kwargs |= with_limit(kwargs, request.limit)
        if "stream" in prefix and request.wants_usage:
            kwargs = self._provider.stream_kwargs | kwargs
        if isinstance(self.prompt, str):
            return getattr(llm, f"{prefix}complete")(as_prompt(self.prompt, request), **kwargs)
        if request.route != "text":
            kwargs |= self._provider.routes[request.route](request.wire)
        return getattr(llm, f"{prefix}chat")(conversation(self.prompt, request), **kwargs)

    def call(self, request: Request) -> Reply:
        return to_reply(self._send(request, ""))

    async def acall(self, request: Request) -> Reply:
        return to_reply(await self._send(request, "a"))

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        gatherer = Gatherer()
        with closing(hangup.read(self._send(request, "stream_"))) as responses:
            yield from map(gatherer.add, responses)
        yield gatherer.reply()

    async def astream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        gatherer = Gatherer()
        async with aclosing(hangup.aread(await self._send(request, "astream_"))) as responses:
            async for response in responses:
                yield gatherer.add(response)
        yield gatherer.reply()

    def publish(self, event: Event) -> None:
        _events.publish(event)

    async def apublish(self, event: Event) -> None:
        _events.publish(event)


def channel_for(llm: LLM, text: str) -> LLMChannel:
    llm = unshielded(llm)
    return LLMChannel(llm, [ChatMessage(text)] if llm.metadata.is_chat_model else text)


def probe(llm: LLM) -> probing.ProbeReport:
    """Send one small request on each route, and report which routes the server really honours."""
    channel = channel_for(llm, probing.PROMPT)
    return probing.probe(channel.describe(), channel)


async def aprobe(llm: LLM) -> probing.ProbeReport:
    """The async twin of `probe`."""
    channel = channel_for(llm, probing.PROMPT)
    return await probing.aprobe(channel.describe(), channel)
