"""LlamaIndex's responses as replies. It normalises nothing, so look wherever a provider puts things."""

from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    TextBlock,
    ToolCallBlock,
)

from shield_core import Usage
from shield_core._adapter import Delta, Reply, ToolCall, bodies, logprobs_in, most_telling

Response = ChatResponse | CompletionResponse

_REFUSAL = ("choices.0.message.refusal", "choices.0.delta.refusal")
_ARGUMENTS = ("choices.0.delta.tool_calls.0.function.arguments", "delta.partial_json")


def _first(source: Any, paths: tuple[str, ...]) -> Any:
    return next(filter(None, (bodies.at(source, path) for path in paths)), None)


def _body(response: Response) -> Any:
    """The Responses API's stream events carry the body one level down."""
    body = bodies.at(response.raw, "response")
    return response.raw if body is None or isinstance(body, str) else body


def _finish_reason(response: Response) -> str | None:
    return bodies.finish_reason_in(_body(response), response.additional_kwargs)


def _usage(response: Response) -> Usage:
    return bodies.usage_in(_first(_body(response), ("usage", "usage_metadata")) or response.additional_kwargs)


def _refusal(response: Response) -> str:
    parts = [
        part
        for item in bodies.at(_body(response), "output") or ()
        for part in bodies.at(item, "content") or ()
    ]
    return _first(response.raw, _REFUSAL) or "".join(bodies.at(part, "refusal") or "" for part in parts)


def _calls(message: ChatMessage) -> tuple[ToolCall, ...]:
    blocks = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    return tuple(ToolCall.of(block.tool_call_id, block.tool_name, block.tool_kwargs) for block in blocks)


def message_in(response: Response) -> ChatMessage:
    if isinstance(response, ChatResponse):
        return response.message
    return ChatMessage(response.text, role="assistant")


def to_reply(response: Response) -> Reply:
    message, refusal = message_in(response), _refusal(response)
    text = "".join(block.text for block in message.blocks if isinstance(block, TextBlock))
    finish_reason = "refusal" if refusal else _finish_reason(response)
    logprobs = logprobs_in(_body(response))
    return Reply(refusal or text, finish_reason, _calls(message), _usage(response), response, logprobs)


class Gatherer:
    """Builds a reply from a stream's deltas, since what its last message holds differs by provider."""

    def __init__(self) -> None:
        self._last: Response = CompletionResponse(text="")
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._arguments: dict[int, list[str]] = {}
        self._calls: tuple[ToolCall, ...] = ()
        self._finish_reason: str | None = None
        self._usage = Usage(partial=True)
        self._logprobs: list[Any] = []

    def add(self, response: Response) -> Delta:
        self._last, raw = response, response.raw
        self._text.append(response.delta or "")
        self._logprobs += logprobs_in(raw)
        self._refusal.append(_first(raw, _REFUSAL) or "")
        self._finish_reason = most_telling(self._finish_reason, _finish_reason(response))
        if not (usage := _usage(response)).partial:
            self._usage = usage
        calls = _calls(response.message) if isinstance(response, ChatResponse) else ()
        is_arguments_event = bodies.at(raw, "type") == "response.function_call_arguments.delta"
        arguments = (bodies.at(raw, "delta") if is_arguments_event else _first(raw, _ARGUMENTS)) or ""
        if bodies.at(
            raw, "delta.partial_json"
        ):  # Anthropic's client auto-closes these, so keep them as written.
            self._arguments.setdefault(bodies.at(raw, "index"), []).append(arguments)
        elif calls and not self._calls and bodies.at(raw, "message.tool_calls"):
            arguments = calls[0].arguments  # Ollama sends a call in one piece.
        self._calls = calls or self._calls
        opens_call = _first(raw, ("item.type", "content_block.type")) in ("function_call", "tool_use")
        has_call = calls or arguments or opens_call or bodies.at(raw, "choices.0.delta.tool_calls")
        return Delta(self._text[-1], arguments, bool(has_call))

    def reply(self) -> Reply:
        last, calls = to_reply(self._last), self._calls
        if len(self._arguments) == len(calls):
            written = map("".join, self._arguments.values())
            calls = tuple(
                ToolCall(call.id, call.name, text) for call, text in zip(calls, written, strict=True)
            )
        if refusal := "".join(self._refusal) or _refusal(self._last):
            return Reply(refusal, "refusal", calls, self._usage, self._last)
        text, logprobs = "".join(self._text) or last.text, self._logprobs or last.logprobs
        return Reply(text, self._finish_reason, calls, self._usage, self._last, logprobs)
