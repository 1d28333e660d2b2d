"""LangChain's messages, to and from the loop's records."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from langchain_core.prompt_values import PromptValue

from shield_core._loop.channel import Request
from shield_core._providers.finish import most_telling
from shield_core._records.exchange import Reply, ToolCall, Turn
from shield_core._records.usage import Usage

FINISH_KEYS = (
    "normalized_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "status",
)


def to_messages(given: LanguageModelInput | BaseMessage) -> list[BaseMessage]:
    if isinstance(given, PromptValue):
        return given.to_messages()
    if isinstance(given, str | BaseMessage):
        return convert_to_messages([given])
    if isinstance(given, Sequence):
        return convert_to_messages(given)
    raise TypeError(
        f"Expected a string, messages or a prompt value, not {type(given).__name__}. "
        "To pass variables, pipe a prompt template into this step."
    )


def input_texts(messages: Sequence[BaseMessage]) -> Iterator[str]:
    """What the caller and their tools said, as opposed to the model."""
    return (message.text for message in messages if _role(message) not in ("ai", "assistant"))


def _role(message: BaseMessage) -> str:
    return "ai" if isinstance(message, AIMessage) else getattr(message, "role", message.type)


def conversation(messages: Sequence[BaseMessage], request: Request) -> list[BaseMessage]:
    sent = [*messages, *map(from_turn, request.turns)]
    if not request.instructions:
        return sent
    for index, message in enumerate(sent):
        if _role(message) in ("system", "developer"):
            if isinstance(message.content, str):
                content: Any = f"{message.content}\n\n{request.instructions}"
            else:
                content = [*message.content, {"type": "text", "text": request.instructions}]
            sent[index] = message.model_copy(update={"content": content})
            return sent
    return [SystemMessage(request.instructions), *sent]


def from_turn(turn: Turn) -> BaseMessage:
    if turn.replay:
        return message_chunk_to_message(turn.replay.raw)
    if turn.answers:
        return ToolMessage(turn.text, tool_call_id=turn.answers.id, name=turn.answers.name, status="error")
    return AIMessage(turn.text) if turn.role == "assistant" else HumanMessage(turn.text)


def to_reply(output: object) -> Reply:
    if isinstance(output, str):
        return Reply(output, raw=AIMessage(output))
    if not isinstance(output, BaseMessage):
        raise TypeError(
            f"The model gave a {type(output).__name__}, not a message, so its raw reply and finish reason "
            "cannot be checked. Pass the chat model itself, or its with_structured_output() runnable."
        )
    metadata, refusal = output.response_metadata, _refusal(output)
    was_blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    finish_reason = most_telling(
        "refusal" if refusal or was_blocked else None,
        (metadata.get("incomplete_details") or {}).get("reason"),
        *map(metadata.get, FINISH_KEYS),
    )
    # With a response format, ChatOpenAI drops `usage_metadata` from a stream whose chunks repeat the role.
    usage = Usage.reported(getattr(output, "usage_metadata", None) or metadata.get("token_usage"))
    calls = tuple(_calls(output)) if isinstance(output, AIMessage) else ()
    return Reply(refusal or str(output.text), finish_reason, calls, usage, output)


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    return (
        [block for block in message.content if isinstance(block, dict)]
        if isinstance(message.content, list)
        else []
    )


def _refusal(message: BaseMessage) -> str:
    blocks = [
        block.get("value", block) if block.get("type") == "non_standard" else block
        for block in _blocks(message)
    ]
    texts = [
        block.get("refusal") or block.get("text") or "" for block in blocks if block.get("type") == "refusal"
    ]
    return str(message.additional_kwargs.get("refusal") or "".join(texts))


def _calls(message: AIMessage) -> Iterator[ToolCall]:
    """Arguments as the model wrote them, where that survives: LangChain's parse closes cut ones."""
    if chunks := getattr(message, "tool_call_chunks", None):
        yield from (ToolCall(chunk["id"] or "", chunk["name"] or "", chunk["args"] or "") for chunk in chunks)
        return
    written = {block.get("call_id"): block["arguments"] for block in _blocks(message) if "arguments" in block}
    for call in message.additional_kwargs.get("tool_calls") or ():
        written[call.get("id")] = call.get("function", {}).get("arguments")
    for call in (*message.tool_calls, *message.invalid_tool_calls):
        arguments = written.get(call["id"]) or call["args"] or ""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        yield ToolCall(call["id"] or "", call["name"] or "", text)


def reply_in(error: Exception) -> Reply | None:
    """With a response format set, OpenAI's SDK raises for a cut or filtered reply. Recover the reply."""
    reason = {"LengthFinishReasonError": "length", "ContentFilterFinishReasonError": "content_filter"}
    if type(error).__name__ not in reason:
        return None
    completion = getattr(error, "completion", None)
    text = (completion.choices[0].message.content if completion else None) or ""
    usage = Usage.reported(completion.usage.model_dump() if completion and completion.usage else None)
    message = AIMessage(text, response_metadata={"finish_reason": reason[type(error).__name__]})
    return Reply(text, reason[type(error).__name__], (), usage, message)
