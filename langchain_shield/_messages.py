"""The caller's input and the loop's turns, as LangChain's messages."""

from collections.abc import Callable, Iterator, Sequence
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

from shield_core._adapter import Request, Turn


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
    """What the caller and their tools said, as opposed to the model. One text for each block."""
    for message in messages:
        if _role(message) not in ("ai", "assistant"):
            blocks = [message.content] if isinstance(message.content, str) else message.content
            yield from filter(None, map(_text_in, blocks))


def _text_in(block: Any) -> str:
    if isinstance(block, str):
        return block
    return block.get("text", "") if block.get("type") == "text" else ""


def _reworded(message: BaseMessage, reword: Callable[[str], str]) -> BaseMessage:
    def reworded(block: Any) -> Any:
        if isinstance(block, str):
            return reword(block)
        return {**block, "text": reword(text)} if (text := _text_in(block)) else block

    content = message.content
    content = reword(content) if isinstance(content, str) else list(map(reworded, content))
    return message.model_copy(update={"content": content})


def _role(message: BaseMessage) -> str:
    return "ai" if isinstance(message, AIMessage) else getattr(message, "role", message.type)


def conversation(messages: Sequence[BaseMessage], request: Request) -> list[BaseMessage]:
    if request.excerpt:
        messages = [_reworded(message, request.excerpt.put_in) for message in messages]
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
