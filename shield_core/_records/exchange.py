"""A model's reply and the turns that answer it, in words that belong to no framework."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal, Self

from shield_core._records.usage import Usage

UNREPORTED = Usage(partial=True)


class Finish(Enum):
    UNKNOWN = auto()
    STOP = auto()  # The model ended the reply itself.
    LIMIT = auto()
    CONTEXT_FULL = auto()
    INTERRUPTED = auto()  # The provider gave up, or disowns the reply.
    INVALID = auto()  # The provider checked the reply itself, and answered with an error.
    REFUSAL = auto()


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    is_parsed: bool = False  # The client gave data, so `arguments` is not as the model spelled it.

    @classmethod
    def of(cls, id: str | None, name: str | None, arguments: object) -> Self:
        if isinstance(arguments, str):
            return cls(id or "", name or "", arguments)
        return cls(id or "", name or "", json.dumps(arguments, ensure_ascii=False), is_parsed=True)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    finish_reason: str | None = None
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = UNREPORTED
    raw: Any = None  # The framework's own message.
    logprobs: Sequence[Any] = ()  # The provider's own entries, one for each token.

    @property
    def content(self) -> str:
        return "\n".join(call.arguments for call in self.calls) if self.calls else self.text


@dataclass(frozen=True, slots=True)
class Turn:
    """A message that the loop adds to the conversation."""

    role: Literal["assistant", "user", "tool"]
    text: str
    replay: Reply | None = None  # Send this reply's own message, with its calls and signatures.
    answers: ToolCall | None = None


@dataclass(slots=True)
class Delta:
    """A piece of a streamed reply."""

    text: str = ""
    arguments: str = ""
    calls: bool = False  # It holds some part of a tool call, if only the name.
    thinks: bool = False  # It holds reasoning text.
    raw: Any = None  # The framework's own chunk.
