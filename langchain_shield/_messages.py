"""The caller's input and the loop's turns, as LangChain's messages."""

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
