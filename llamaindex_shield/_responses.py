"""LlamaIndex's responses as replies. It normalises nothing, so look wherever a provider puts things."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    TextBlock,
    ToolCallBlock,
)

from shield_core import Usage
from shield_core._providers.finish import most_telling
from shield_core._records.exchange import Delta, Reply, ToolCall

Response = ChatResponse | CompletionResponse

_FINISH = (
    *("choices.0.finish_reason", "incomplete_details.reason", "status", "stop_reason", "delta.stop_reason"),
    *("done_reason", "finish_reason", "stopReason", "candidates.0.finish_reason"),
)
_REFUSAL = ("choices.0.message.refusal", "choices.0.delta.refusal")
_ARGUMENTS = ("choices.0.delta.tool_calls.0.function.arguments", "delta.partial_json")


def _at(source: Any, path: str) -> Any:
    """Follow a dotted path through SDK objects, dicts and lists alike."""
    for step in path.split("."):
        if isinstance(source, list):
            source = source[0] if source and step == "0" else None
        else:
            source = source.get(step) if isinstance(source, Mapping) else getattr(source, step, None)
        if source is None:
            break
    return source


def _first(source: Any, paths: tuple[str, ...]) -> Any:
    return next(filter(None, (_at(source, path) for path in paths)), None)


def _body(response: Response) -> Any:
    """The Responses API's stream events carry the body one level down."""
    body = _at(response.raw, "response")
    return response.raw if body is None or isinstance(body, str) else body


def _finish_reason(response: Response) -> str | None:
    sources = _body(response), response.additional_kwargs
    return most_telling(*(_at(source, path) for source in sources for path in _FINISH))


def _usage(response: Response) -> Usage:
    counts = _first(_body(response), ("usage", "usage_metadata")) or response.additional_kwargs
    return Usage.reported(counts if isinstance(counts, Mapping) else getattr(counts, "model_dump", dict)())


def _refusal(response: Response) -> str:
    parts = [part for item in _at(_body(response), "output") or () for part in _at(item, "content") or ()]
    return _first(response.raw, _REFUSAL) or "".join(_at(part, "refusal") or "" for part in parts)


def _calls(message: ChatMessage) -> tuple[ToolCall, ...]:
    blocks = [block for block in message.blocks if isinstance(block, ToolCallBlock)]
    return tuple(
        ToolCall(block.tool_call_id or "", block.tool_name, _as_text(block.tool_kwargs)) for block in blocks
    )


def _as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def message_in(response: Response) -> ChatMessage:
    return (
        response.message
        if isinstance(response, ChatResponse)
        else ChatMessage(response.text, role="assistant")
    )


def to_reply(response: Response) -> Reply:
    message, refusal = message_in(response), _refusal(response)
    text = "".join(block.text for block in message.blocks if isinstance(block, TextBlock))
    finish_reason = "refusal" if refusal else _finish_reason(response)
    return Reply(refusal or text, finish_reason, _calls(message), _usage(response), response)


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

    def add(self, response: Response) -> Delta:
        self._last, raw = response, response.raw
        self._text.append(response.delta or "")
        self._refusal.append(_first(raw, _REFUSAL) or "")
        self._finish_reason = most_telling(self._finish_reason, _finish_reason(response))
        if not (usage := _usage(response)).partial:
            self._usage = usage
        calls = _calls(response.message) if isinstance(response, ChatResponse) else ()
        is_arguments_event = _at(raw, "type") == "response.function_call_arguments.delta"
        arguments = (_at(raw, "delta") if is_arguments_event else _first(raw, _ARGUMENTS)) or ""
        if _at(raw, "delta.partial_json"):  # Anthropic's client auto-closes these, so keep them as written.
            self._arguments.setdefault(_at(raw, "index"), []).append(arguments)
        elif calls and not self._calls and _at(raw, "message.tool_calls"):
            arguments = calls[0].arguments  # Ollama sends a call in one piece.
        self._calls = calls or self._calls
        return Delta(self._text[-1], arguments)

    def reply(self) -> Reply:
        last, calls = to_reply(self._last), self._calls
        if len(self._arguments) == len(calls):
            written = map("".join, self._arguments.values())
            calls = tuple(replace(call, arguments=text) for call, text in zip(calls, written, strict=True))
        if refusal := "".join(self._refusal) or _refusal(self._last):
            return Reply(refusal, "refusal", calls, self._usage, self._last)
        return Reply("".join(self._text) or last.text, self._finish_reason, calls, self._usage, self._last)
