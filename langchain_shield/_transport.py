"""Sending the loop's requests to a LangChain model, and its events to the callbacks."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, adispatch_custom_event, dispatch_custom_event
from langchain_core.language_models import BaseLLM, LanguageModelInput
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config

from langchain_shield import _internals
from langchain_shield._cache import DeferredCache
from langchain_shield._convert import to_messages, to_reply
from langchain_shield._messages import Conversation
from langchain_shield._model import AnyModel, AnyRunnable, BoundModel, provider_of
from langchain_shield._streaming import ChunkAccumulator, ChunkRecorder, GraphStream, with_handler
from shield_core import Event, ProbeReport
from shield_core._adapter import Outcome, Probe, Reply, Request, Run, Transport, drivers

Present = Callable[[Outcome], Any]  # Turns an outcome into what the caller gets.
Show = Callable[[Any], Iterable[Any]]  # Does the same for each preview of a stream.


def is_inside_run(config: RunnableConfig) -> bool:
    """Tell whether a call is part of a run, such as a chain's or a graph's. Only a run can have events."""
    return getattr(config.get("callbacks"), "parent_run_id", None) is not None


@dataclass
class LangChainTransport(Transport):
    """Runs one call. A subclass gets the model's output, and this class turns it into replies."""

    config: RunnableConfig
    cache: DeferredCache = field(default_factory=DeferredCache, kw_only=True)

    def __post_init__(self) -> None:
        self._number_attempt(0)

    def run(self, call: Run[Outcome]) -> Outcome:
        return self._store(drivers.run(call, self))

    async def arun(self, call: Run[Outcome]) -> Outcome:
        return await self._astore(await drivers.arun(call, self))

    def results(
        self, call: Run[Outcome], present: Present, show: Show = lambda preview: [preview]
    ) -> Generator[Any, None, None]:
        """Stream the call. `show` converts each preview, and `present` the outcome."""
        with closing(drivers.stream(call, self)) as steps:
            for step in steps:
                yield from [present(self._store(step))] if isinstance(step, Outcome) else show(step)

    async def aresults(
        self, call: Run[Outcome], present: Present, show: Show = lambda preview: [preview]
    ) -> AsyncGenerator[Any, None]:
        async with aclosing(drivers.astream(call, self)) as steps:
            async for step in steps:
                for result in (
                    [present(await self._astore(step))] if isinstance(step, Outcome) else show(step)
                ):
                    yield result

    def _store(self, outcome: Outcome) -> Outcome:
        for cache, key, generations in self.cache.writes(outcome):
            cache.update(*key, generations)
        return outcome

    async def _astore(self, outcome: Outcome) -> Outcome:
        for cache, key, generations in self.cache.writes(outcome):
            await cache.aupdate(*key, generations)
        return outcome

    def to_reply(self, output: object) -> Reply:
        return to_reply(output)

    def accumulator(self) -> ChunkAccumulator:
        return ChunkAccumulator()

    def publish(self, event: Event) -> None:
        self._number_attempt(event.attempt)
        if is_inside_run(self.config):
            dispatch_custom_event(event.name, event, config=self.config)

    async def apublish(self, event: Event) -> None:
        self._number_attempt(event.attempt)
        if is_inside_run(self.config):
            await adispatch_custom_event(event.name, event, config=self.config)

    def _number_attempt(self, attempt: int) -> None:
        """Label the runs to come. A graph streams rejected attempts too, and this tells them apart."""
        metadata = {**self.config.get("metadata", {}), "shield_attempt": attempt}
        self.config = {**self.config, "metadata": metadata}


@dataclass
class ModelTransport(LangChainTransport):
    """Sends requests to a chat model."""

    model: BoundModel
    conversation: Conversation
    asks_for_usage: bool = True  # False for an agent's step, whose requests must stay the caller's.
    own_format: dict[str, Any] = field(default_factory=dict)  # The caller's kwargs for the usual route.
    recorder: ChunkRecorder = field(default_factory=ChunkRecorder)

    def guard_graph_stream(self, call: Run[Outcome], *, wants_value: bool) -> None:
        """Keep from `stream_mode="messages"` whatever the loop has not let through."""
        if streams := _internals.message_streams(self.config):
            self.recorder = GraphStream(call, streams, wants_value=wants_value)

    def uses_own_format(self, request: Request) -> bool:
        """Tell whether the request can go out in the form that the caller would have sent without us."""
        is_usual = request.route == self.conversation.usual_route and not request.wire.wrapped
        return is_usual and self.conversation.asks_for_whole_value(request)

    def model_for(self, request: Request) -> BoundModel:
        if self.own_format and self.uses_own_format(request):
            return self.model.with_kwargs(self.own_format)
        if request.route == "tool" and not self.model.own_route:
            return self.model.with_answer_tool(request)
        return self.model.on_route(request)

    def set_up(self, model: BoundModel, request: Request) -> BoundModel:
        """Give the model the request's limit and our cache, and have its stream report usage if needed."""

        def changes_for(each: AnyModel) -> dict[str, Any]:
            changes = self.cache.fields_for(each, request)
            provider = provider_of(each) if self.asks_for_usage and request.wants_usage else None
            if provider and provider.hides_stream_usage and vars(each).get("stream_usage") is None:
                changes["stream_usage"] = True
            return changes

        return model.with_fields(changes_for).with_limit(request.limit)

    def _send(self, method: str, request: Request, config: RunnableConfig) -> Any:
        """Call one of the model's four methods for sending: `invoke`, `stream` or their async versions."""
        messages = self.conversation.messages_for(request)
        model = self.set_up(self.model_for(request), request)
        if model.wrappers:
            return getattr(model.runnable(), method)(messages, config)
        return getattr(model.model, method)(messages, config, **model.kwargs)

    def invoke(self, request: Request) -> object:
        config = self.recorder.attach(self.config)
        with _internals.using_config(config):  # A binding adds the context's callbacks to those it is given.
            return self._send("invoke", request, config)

    async def ainvoke(self, request: Request) -> object:
        config = self.recorder.attach(self.config)
        with _internals.using_config(config):
            return await self._send("ainvoke", request, config)

    def chunks(self, request: Request) -> Any:
        return self._send("stream", request, self.config)

    async def achunks(self, request: Request) -> Any:
        return self._send("astream", request, self.config)

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        reply = self.cache.receive(self.recorder.as_written(reply))
        self.conversation.record(request, reply)
        return reply

    def http_client(self, *, is_async: bool) -> Any:
        return _internals.http_client(self.model.model, is_async=is_async)


class _EndRecorder(BaseCallbackHandler):
    """Keeps the finish reason and the usage, which bare text or a parsed value does not carry."""

    run_inline = True

    def __init__(self, config: RunnableConfig) -> None:
        self.config = with_handler(config, self)
        self._metadata: dict[str, Any] = {}
        self._message: BaseMessage | None = None

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        self._message = getattr(generation, "message", None)
        usage = {"token_usage": (response.llm_output or {}).get("token_usage")}
        self._metadata = (generation.generation_info or {}) | usage

    def message(self, text: str = "") -> AIMessageChunk:
        return AIMessageChunk(content=text, response_metadata=self._metadata)

    def reply(self, output: object) -> Reply:
        message = self._message or self.message(output if isinstance(output, str) else "")
        return replace(to_reply(message), raw=output)


class _CompletionTransport(ModelTransport):
    """Sends requests to a model that returns bare text."""

    def invoke(self, request: Request) -> object:
        end = _EndRecorder(self.config)
        return end.message(self._send("invoke", request, end.config))

    async def ainvoke(self, request: Request) -> object:
        end = _EndRecorder(self.config)
        return end.message(await self._send("ainvoke", request, end.config))

    def chunks(self, request: Request) -> Iterator[object]:
        end = _EndRecorder(self.config)
        yield from self._send("stream", request, end.config)
        yield end.message()

    async def achunks(self, request: Request) -> AsyncIterator[object]:
        end = _EndRecorder(self.config)

        async def texts() -> AsyncIterator[object]:
            async for text in self._send("astream", request, end.config):
                yield text
            yield end.message()

        return texts()


def transport_to(
    model: BoundModel, messages: Sequence[BaseMessage], config: RunnableConfig
) -> ModelTransport:
    kind = _CompletionTransport if isinstance(model.model, BaseLLM) else ModelTransport
    return kind(config, model, model.conversation(messages))


@dataclass
class PlainTransport(LangChainTransport):
    """Makes the call that the caller would have made without us. Its output may be a parsed value."""

    model: AnyRunnable
    input: LanguageModelInput
    kwargs: dict[str, Any]

    def call(self, request: Request) -> Reply:
        end = _EndRecorder(self.config)
        return end.reply(self.model.invoke(self.input, end.config, **self.kwargs))

    async def acall(self, request: Request) -> Reply:
        end = _EndRecorder(self.config)
        return end.reply(await self.model.ainvoke(self.input, end.config, **self.kwargs))


def _begin_probe(runnable: AnyRunnable) -> tuple[Probe, ModelTransport]:
    model = BoundModel.of(runnable)
    return Probe(model.describe()), transport_to(model, to_messages(Probe.PROMPT), ensure_config())


def probe(model: AnyRunnable) -> ProbeReport:
    """Send one small request on each route, and report which routes the server really honours."""
    return drivers.run(*_begin_probe(model))


async def aprobe(model: AnyRunnable) -> ProbeReport:
    """The async version of `probe`."""
    return await drivers.arun(*_begin_probe(model))
