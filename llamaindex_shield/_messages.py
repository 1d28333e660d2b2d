"""The loop's turns and instructions, as LlamaIndex's messages or as one prompt."""

from collections.abc import Callable, Iterator, Sequence

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock

from llamaindex_shield._responses import message_in
from shield_core._adapter import Request, Turn


def input_texts(messages: Sequence[ChatMessage]) -> Iterator[str]:
    """What the caller and their tools said, as opposed to the model. One text for each block."""
    for message in messages:
        if message.role != MessageRole.ASSISTANT:
            yield from (block.text for block in message.blocks if isinstance(block, TextBlock))


def _reworded(message: ChatMessage, reword: Callable[[str], str]) -> ChatMessage:
    blocks = [
        TextBlock(text=reword(block.text)) if isinstance(block, TextBlock) else block
        for block in message.blocks
    ]
    return message.model_copy(update={"blocks": blocks})


def from_turn(turn: Turn) -> ChatMessage:
    if turn.replay:
        return message_in(turn.replay.raw)
    pairing = {"tool_call_id": turn.answers.id} if turn.answers else {}
    return ChatMessage(turn.text, role=turn.role, additional_kwargs=pairing)


def with_instructions(messages: Sequence[ChatMessage], instructions: str) -> list[ChatMessage]:
    sent = list(messages)
    for index, message in enumerate(sent):
        if message.role in (MessageRole.SYSTEM, MessageRole.DEVELOPER):
            blocks = list(message.blocks)
            if blocks and isinstance(last := blocks[-1], TextBlock):
                blocks[-1] = TextBlock(text=f"{last.text}\n\n{instructions}")
            else:
                blocks.append(TextBlock(text=instructions))
            sent[index] = message.model_copy(update={"blocks": blocks})
            return sent
    return [ChatMessage(instructions, role="system"), *sent]


def conversation(messages: Sequence[ChatMessage], request: Request) -> list[ChatMessage]:
    if request.excerpt:
        messages = [_reworded(message, request.excerpt.put_in) for message in messages]
    sent = [*messages, *map(from_turn, request.turns)]
    return with_instructions(sent, request.instructions) if request.instructions else sent


def as_prompt(prompt: str, request: Request) -> str:
    """For a completion model, which has no turns."""
    prompt = request.excerpt.put_in(prompt) if request.excerpt else prompt
    labels = {"assistant": "Your reply:\n"}
    turns = (labels.get(turn.role, "") + turn.text for turn in request.turns)
    return "\n\n".join(filter(None, [request.instructions, prompt, *turns]))
