"""One call of a shielded model that has tool calls or JSON to check."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from langchain_shield import _internals
from langchain_shield._convert import history_of, to_messages, to_tool
from langchain_shield._model import BoundModel
from langchain_shield._results import record_of, whole_turn
from langchain_shield._streaming import MessageStream
from langchain_shield._transport import ModelTransport, Present, Show, is_inside_run, transport_to
from shield_core._adapter import (
    Outcome,
    OutputSpec,
    Route,
    Run,
    begin,
    call_options,
)


@dataclass(eq=False, repr=False)
class ShieldedCall(Runnable[LanguageModelInput, Any]):
    """Runs the retry loop for one call of a shielded model, and gives a message as any chat model does."""

    spec: OutputSpec
    model: BoundModel
    tools: Sequence[Any]
    tool_choice: Any
    is_agent_step: bool
    own_format: dict[str, Any] = field(default_factory=dict)  # The caller's kwargs for the native route.
    route: Literal["auto"] | Route = "auto"

    name = "ShieldedChatModel"

    def _begin(
        self, input: LanguageModelInput, config: RunnableConfig
    ) -> tuple[Run[Outcome], ModelTransport]:
        messages, model = to_messages(input), self.model.configured(config)
        info = model.describe(messages, runs_tools=True)
        if self.spec.wants_value:
            self.spec.check_model(info)
        info.other_tools, info.tool_choice = bool(self.tools), info.tool_choice or self.tool_choice
        transport = transport_to(model, messages, config)
        transport.asks_for_usage = not self.is_agent_step or self.spec.settings.token_budget is not None
        if self.route != "auto":
            transport.conversation.usual_route = self.route
        if self.own_format and self.route in ("auto", "native"):
            info.supports["native"] = True
            transport.own_format, transport.conversation.usual_route = self.own_format, "native"
        options = call_options({}, config.get("configurable", {}))
        return begin(
            self.spec, info, history_of(messages), options, list(map(to_tool, self.tools))
        ), transport

    def _present(self, outcome: Outcome, transport: ModelTransport) -> Any:
        return transport.recorder.finish(outcome, whole_turn(outcome, transport.conversation))

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def run(input: LanguageModelInput, run_manager: Any, config: RunnableConfig) -> Any:
            call, transport = self._begin(input, config)
            transport.guard_graph_stream(call, wants_value=self.spec.wants_value)
            return self._present(transport.run(call), transport)

        config = ensure_config(config)
        return (
            self._call_with_config(run, input, config)
            if self._needs_run(config)
            else run(input, None, config)
        )

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        async def run(input: LanguageModelInput, run_manager: Any, config: RunnableConfig) -> Any:
            call, transport = self._begin(input, config)
            transport.guard_graph_stream(call, wants_value=self.spec.wants_value)
            return self._present(await transport.arun(call), transport)

        config = ensure_config(config)
        needs_run = self._needs_run(config)
        return await (self._acall_with_config(run, input, config) if needs_run else run(input, None, config))

    def _needs_run(self, config: RunnableConfig) -> bool:
        """Tell whether to add a run to the trace. An agent's step adds none, so that it looks as before."""
        return not self.is_agent_step or "run_id" in config or not is_inside_run(config)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        def chunks(config: RunnableConfig) -> Iterator[Any]:
            call, transport = self._begin(input, config)
            return transport.results(call, *self._chunk_makers(transport))

        return _internals.stream_as_run(self, input, config, chunks)

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        def chunks(config: RunnableConfig) -> AsyncIterator[Any]:
            call, transport = self._begin(input, config)
            return transport.aresults(call, *self._chunk_makers(transport))

        return _internals.astream_as_run(self, input, config, chunks)

    def _chunk_makers(self, transport: ModelTransport) -> tuple[Present, Show]:
        """Return the functions that make chunks of the outcome, and of each piece that streams before it."""
        stream = MessageStream()

        def close(outcome: Outcome) -> AIMessageChunk:
            return stream.close(outcome, whole_turn(outcome, transport.conversation))

        # Chunks add up to one message, so words before a value would spoil its JSON.
        return close, (lambda _: ()) if self.spec.wants_value else stream.show


class RecordCall(ShieldedCall):
    """Gives the record of `include_raw=True` in place of the message, and all at once."""

    def _present(self, outcome: Outcome, transport: ModelTransport) -> Any:
        record = record_of(outcome, transport.conversation)
        return record if outcome.error else record | {"raw": super()._present(outcome, transport)}

    def _needs_run(self, config: RunnableConfig) -> bool:
        return True

    stream, astream = Runnable.stream, Runnable.astream
