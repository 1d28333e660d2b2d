"""Streams: gathering chunks into a reply, and showing only what the loop lets through."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks, subtract_usage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables import RunnableConfig

from langchain_shield import _internals
from langchain_shield._convert import REASONING_BLOCKS, answer_text, blocks_of, to_reply
from langchain_shield._messages import detached, is_stored
from shield_core._adapter import CallAccumulator, Delta, Outcome, Reply, Run, ToolCall, responses


class ChunkAccumulator:
    """Gathers a stream's chunks into one reply, at a cost that is linear in its size."""

    def __init__(self) -> None:
        self._chunks: list[AIMessageChunk] = []
        self._text: list[str] = []  # Of the plain chunks since the last one that was kept.
        self._finish: dict[str, Any] = {}
        self._commentary: set[int] = set()  # Indexes of blocks. Only a block's first chunk has its phase.
        self._calls = CallAccumulator()
        self._whole: Reply | None = None

    def add(self, chunk: object) -> Delta:
        if isinstance(chunk, str):
            self._text.append(chunk)
            return Delta(chunk)
        if not isinstance(chunk, AIMessageChunk):  # The model does not stream.
            self._whole = reply = to_reply(chunk)
            return Delta(reply.text, reply.calls[0].arguments if reply.calls else "", bool(reply.calls))
        metadata = chunk.response_metadata
        has_more = chunk.tool_call_chunks or chunk.usage_metadata or chunk.additional_kwargs
        is_plain = not has_more and metadata.keys() <= {"model_provider"}
        if isinstance(chunk.content, str) and is_plain and self._chunks:
            self._text.append(chunk.content)
            return Delta(chunk.content)
        self._keep_text()
        self._chunks.append(chunk)
        for piece in chunk.tool_call_chunks:
            self._calls.add(piece["index"], piece["id"], piece["name"], piece["args"])
        self._finish |= {key: metadata[key] for key in responses.FINISH_PATHS if metadata.get(key)}
        return self._delta(chunk)

    def _delta(self, chunk: AIMessageChunk) -> Delta:
        is_commentary, thinks = False, "reasoning_content" in chunk.additional_kwargs
        for block in blocks_of(chunk):
            if responses.is_commentary(block):
                self._commentary.add(block.get("index", -1))
            is_commentary |= block.get("index", -1) in self._commentary
            thinks |= block.get("type") in REASONING_BLOCKS
        calls = chunk.tool_call_chunks
        arguments = "".join(call["args"] or "" for call in calls)
        text = "" if is_commentary else str(chunk.text)
        return Delta(text, arguments, bool(calls), thinks or is_commentary)

    def _keep_text(self) -> None:
        if self._text:
            self._chunks.append(AIMessageChunk(content="".join(self._text)))
            self._text.clear()

    def reply(self) -> Reply:
        if self._whole:
            return self._whole
        self._keep_text()
        merged = _sum(self._chunks)
        merged.response_metadata.update(self._finish)  # Merging joins repeated strings.
        # LangChain joins the pieces of calls by their index alone, which some servers repeat or leave out.
        merged.tool_call_chunks = [
            tool_call_chunk(name=call.name, args=call.arguments, id=call.id or None)
            for call in self._calls.calls()
        ]
        return to_reply(merged)


def with_handler(config: RunnableConfig, handler: BaseCallbackHandler) -> RunnableConfig:
    """Return a config whose callbacks include `handler`."""
    callbacks = config.get("callbacks")
    if not isinstance(callbacks, BaseCallbackManager):
        return {**config, "callbacks": [*(callbacks or ()), handler]}
    manager = callbacks.copy()
    manager.add_handler(handler)
    return {**config, "callbacks": manager}


class ChunkRecorder(BaseCallbackHandler):
    """Keeps the chunks of a model that streams under `invoke`, as it does in a graph or `astream_events`.

    LangChain closes truncated tool arguments as those chunks add up, so its message cannot be trusted.
    """

    run_inline = ignore_chain = True
    ignore_chat_model = True  # Otherwise LangChain writes the whole history out as text, for `on_llm_start`.

    def __init__(self) -> None:
        self._accumulators: dict[UUID, ChunkAccumulator] = {}  # For each run of this request that streamed.
        self._merged: dict[UUID, tuple[ToolCall, ...]] = {}  # The calls that LangChain made of its chunks.

    def attach(self, config: RunnableConfig) -> RunnableConfig:
        """Return the config for a new request."""
        self._accumulators, self._merged = {}, {}
        return with_handler(config, self)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if isinstance(chunk, ChatGenerationChunk):
            delta = self._accumulators.setdefault(run_id, ChunkAccumulator()).add(chunk.message)
            self._on_delta(replace(delta, raw=chunk.message), run_id)

    def _on_delta(self, delta: Delta, run_id: UUID) -> None:
        pass

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._accumulators and isinstance(first := response.generations[0][0], ChatGeneration):
            self._merged[run_id] = to_reply(first.message).calls

    def as_written(self, reply: Reply) -> Reply:
        """Put the calls back as the model wrote them."""
        # A middleware may have called other models too, or changed the message.
        for run_id, merged in reversed(self._merged.items()):
            if {call.id for call in merged} & {call.id for call in reply.calls}:
                written = self._accumulators[run_id].reply().calls
                if reply.calls != merged:
                    written = tuple(_call_to_check(call, merged, written) for call in reply.calls)
                return replace(reply, calls=written)
        return reply

    def finish(self, outcome: Outcome, message: AIMessage) -> AIMessage:
        """Return the message to hand on, once any stream has been given the rest of it."""
        return message


def _call_to_check(given: ToolCall, merged: Sequence[ToolCall], written: Sequence[ToolCall]) -> ToolCall:
    """Choose the call as the model wrote it, unless that is whole and a middleware has changed it since."""
    original = next((call for call in written if call.id == given.id), given)
    with suppress(ValueError, RecursionError):
        json.loads(original.arguments or "{}")
        return original if given in merged else given
    return original


class GraphStream(ChunkRecorder):
    """Passes on to `stream_mode="messages"` only the chunks that the loop lets through."""

    ignore_chat_model = False

    def __init__(self, call: Run[Outcome], streams: list[Any], *, wants_value: bool) -> None:
        super().__init__()
        self._call, self._streams, self._wants_value = call, streams, wants_value
        self._run_id: UUID | None = None  # Of the last run that the graph would show.
        self._shown: list[AIMessageChunk] = []

    def attach(self, config: RunnableConfig) -> RunnableConfig:
        config = super().attach(config)
        keeps_events = self._run_id is None and not self._wants_value
        if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
            for stream in self._streams:
                manager.remove_handler(stream)
                manager.add_handler(_internals.muted(stream, keeps_events=keeps_events))
        return config

    def on_chat_model_start(
        self, *args: Any, run_id: UUID, tags: list[str] | None = None, **kwargs: Any
    ) -> None:
        if _internals.NO_STREAM not in (tags or ()):
            self._run_id = run_id
            self._call.restart_preview()  # What an earlier run left held back is no part of this reply.

    def _on_delta(self, delta: Delta, run_id: UUID) -> None:
        for preview in self._call.preview(delta) if run_id == self._run_id else ():
            if isinstance(preview, Delta):
                self._show(preview.raw)

    def _show(self, chunk: AIMessageChunk) -> None:
        self._shown.append(chunk)
        for stream in self._streams:
            stream.on_llm_new_token(chunk.text, chunk=ChatGenerationChunk(message=chunk), run_id=self._run_id)

    def finish(self, outcome: Outcome, message: AIMessage) -> AIMessage:
        if self._run_id is None:
            return message
        shown = _sum(self._shown)
        # LangGraph tells messages apart by id, and sends one whole unless it has seen that id.
        follows_shown = bool(self._shown) and message.text.startswith(shown.text)
        if self._run_id in self._accumulators and (outcome.checked or follows_shown):
            self._show(closing_chunk(outcome, message, self._shown))
            message = message.model_copy(update={"id": self._shown[0].id})
        elif self._shown:
            message = message.model_copy(update={"id": None})
        if shown.text and not follows_shown:
            _announce_replacement(self._shown[0].id, message.text if message.id else "")
        result = LLMResult(generations=[[ChatGeneration(message=message)]])
        for stream in self._streams:
            stream.on_llm_end(result, run_id=self._run_id)
        return message


def _announce_replacement(message_id: str | None, text: str) -> None:
    """Tell `stream_mode="custom"` that the words shown under an id are not those that enter the history."""
    from langgraph.config import get_stream_writer

    get_stream_writer()({"type": "shield.text_replaced", "id": message_id, "text": str(text)})


class MessageStream:
    """Gives the chunks of `stream()`, which the caller adds up and sends back. None can be taken back."""

    def __init__(self) -> None:
        self._shown: list[AIMessageChunk] = []
        self._waiting: list[AIMessageChunk] = []

    def show(self, delta: Delta) -> list[AIMessageChunk]:
        self._waiting.append(as_chunk(delta.raw))
        # A reasoning block is only valid whole, and beside what follows it. So it waits for the first words.
        if delta.thinks and not delta.text and blocks_of(delta.raw):
            return []
        released, self._waiting = list(map(_without_response_id, self._waiting)), []
        self._shown += released
        return released

    def close(self, outcome: Outcome, message: AIMessage) -> AIMessageChunk:
        chunk = closing_chunk(outcome, message, self._shown, self._waiting)
        is_as_streamed = outcome.checked and outcome.checked.held is not None
        if self._shown and is_as_streamed and is_stored(message):
            chunk.response_metadata["id"] = message.response_metadata["id"]
        return chunk


def _without_response_id(chunk: AIMessageChunk) -> AIMessageChunk:
    """Hold back the id from which the next request would continue: this reply may yet be rejected."""
    if not is_stored(chunk):
        return chunk
    return chunk.model_copy(update={"response_metadata": _without(chunk.response_metadata, {"id": None})})


def closing_chunk(
    outcome: Outcome,
    message: AIMessage,
    shown_chunks: Sequence[AIMessageChunk],
    waiting: Sequence[AIMessageChunk] = (),
) -> AIMessageChunk:
    """Return the chunk that makes those that have been shown add up to `message`."""
    if not shown_chunks:
        return as_chunk(message)
    if outcome.checked and outcome.checked.held is not None:
        rest = _sum([*waiting, *(as_chunk(delta.raw) for delta in outcome.checked.held)])
        if rest.tool_calls == message.tool_calls:
            return rest
    is_other_reply = len(outcome.attempts) > 1
    shown, whole = _sum(shown_chunks), as_chunk(detached(message) if is_other_reply else message)
    # Adding chunks joins their strings and sums their counts, so nothing may come twice.
    changes = {
        "id": shown.id,
        "content": _unshown_content(whole, shown, is_other_reply=is_other_reply),
        "usage_metadata": whole.usage_metadata and subtract_usage(whole.usage_metadata, shown.usage_metadata),
        "additional_kwargs": _without(whole.additional_kwargs, shown.additional_kwargs),
        "response_metadata": _without(whole.response_metadata, shown.response_metadata),
    }
    return whole.model_copy(update=changes)


def _unshown_content(whole: AIMessageChunk, shown: AIMessageChunk, *, is_other_reply: bool) -> Any:
    """Return the missing text, and the blocks that a provider wants back, such as its tools' results."""
    text, shown_text = answer_text(whole), answer_text(shown)
    if text.startswith(shown_text):
        text = text.removeprefix(shown_text)
    else:  # The words of a rejected attempt may stand before calls, but an answer must follow them.
        text = "" if whole.tool_calls else f"\n\n{text}"
    # Another reply's reasoning is not valid after what has been shown.
    left_out = ("text", *REASONING_BLOCKS) if is_other_reply else ("text",)
    seen = [(block.get("type"), block.get("index")) for block in shown.content if isinstance(block, dict)]
    blocks = [
        _without(block, {"index": None})  # By its index it would be merged into one that has been shown.
        for block in whole.content
        if isinstance(block, dict) and block.get("type") not in left_out
        if (block.get("type"), block.get("index")) not in seen
    ]
    if isinstance(shown.content, str) and not blocks:
        return text
    return [{"type": "text", "text": text}, *blocks] if text else blocks


def as_chunk(message: AIMessage) -> AIMessageChunk:
    if isinstance(message, AIMessageChunk):
        return message
    return AIMessageChunk(**message.model_dump(exclude={"type"}), chunk_position="last")


def _sum(chunks: Sequence[AIMessageChunk]) -> AIMessageChunk:
    return add_ai_message_chunks(*chunks or [AIMessageChunk(content="")])


def _without(entries: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if key not in others}
