"""The caller's messages, a model's reply with its token counts, and the turns that answer it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal, Self

_INPUT = ("input_tokens", "prompt_tokens", "prompt_eval_count", "prompt_token_count", "inputTokens")
_OUTPUT = ("output_tokens", "completion_tokens", "eval_count", "candidates_token_count", "outputTokens")
_TOTAL = ("total_tokens", "total_token_count", "totalTokens")
# Some providers leave tokens out of a count: Anthropic's `input_tokens` lacks the cached ones, for example.
_LEFT_OUT_OF = {
    "input_tokens": ("cache_read_input_tokens", "cache_creation_input_tokens"),
    "inputTokens": ("cacheReadInputTokens", "cacheWriteInputTokens"),
    "candidates_token_count": ("thoughts_token_count",),
}
_COUNTED = {*_INPUT, *_OUTPUT, *_TOTAL}
_as_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that one or more requests spent. Usages add up, with `+` or `sum`.

    Attributes:
        details: Every other number that the provider reported, such as cached or reasoning tokens.
        partial: True if some request reported no usage, so that the true figures are higher.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    details: dict[str, Any] = field(default_factory=dict, hash=False)
    partial: bool = False

    @classmethod
    def reported(cls, counts: Mapping[str, Any] | None) -> Self:
        """Read a provider's usage, under any of the usual names."""
        numbers = _summed({}, counts or {})
        if _COUNTED.isdisjoint(numbers):
            return cls(partial=True)
        for name in _LEFT_OUT_OF.keys() & numbers.keys():
            numbers[name] += sum(numbers.get(part, 0) for part in _LEFT_OUT_OF[name])
        spent_in, spent_out, total = (
            _first(numbers, _INPUT),
            _first(numbers, _OUTPUT),
            _first(numbers, _TOTAL),
        )
        details = {name: number for name, number in numbers.items() if name not in _COUNTED}
        return cls(spent_in, spent_out, total or spent_in + spent_out, details)

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.total_tokens + other.total_tokens,
            _summed(self.details, other.details),
            self.partial or other.partial,
        )

    def __radd__(self, other: int) -> "Usage":
        return self if other == 0 else NotImplemented  # `sum` starts from 0.

    def __str__(self) -> str:
        counts = f"{self.total_tokens} tokens ({self.input_tokens} in, {self.output_tokens} out)"
        if self.partial:
            return f"at least {counts}" if self.total_tokens else "tokens not reported"
        return counts


def _first(numbers: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if name in numbers:
            return numbers[name]
    return 0


def _summed(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
    """Add up the numbers of two nested dicts, and leave out all else."""
    total = dict(left)
    for name, value in right.items():
        so_far = total.get(name)
        if isinstance(value, Mapping) and isinstance(so_far, dict | None):
            if inner := _summed(so_far or {}, value):
                total[name] = inner
        elif type(value) in (int, float) and not isinstance(so_far, dict):
            total[name] = (so_far or 0) + value
    return total


UNREPORTED = Usage(partial=True)


class Finish(Enum):
    """Why a reply ended, whatever the provider calls it."""

    UNKNOWN = auto()
    STOP = auto()  # The model ended the reply itself.
    LIMIT = auto()  # The output limit ended it, so a higher one may help.
    CONTEXT_FULL = auto()  # The context window is full, so only a shorter request can help.
    INTERRUPTED = auto()  # The provider gave up, or disowns the reply.
    INVALID = auto()  # The provider checked the reply itself, and answered with an error.
    REFUSAL = auto()


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call as the model made it. `arguments` may not be valid JSON."""

    id: str
    name: str
    arguments: str
    is_parsed: bool = False  # The client gave data, so `arguments` is not as the model spelled it.
    is_freeform: bool = False  # `arguments` is raw text for a custom tool, and not JSON.

    @classmethod
    def of(cls, id: str | None, name: str | None, arguments: object) -> Self:
        if isinstance(arguments, str):
            return cls(id or "", name or "", arguments)
        return cls(id or "", name or "", _as_json(arguments), is_parsed=True)


@dataclass(slots=True)
class Reply:
    """What the model answered to one request."""

    text: str
    finish_reason: str | None = None
    calls: tuple[ToolCall, ...] = ()  # Without the calls that the provider runs itself.
    usage: Usage = UNREPORTED
    raw: Any = None  # The framework's own message. None if the reply arrived as an error.
    logprobs: Sequence[Any] = ()  # The provider's own entries, one for each token.
    has_open_server_call: bool = False  # The provider will put that call's result in its next reply.
    is_cached: bool = False  # It came from a cache, so the tokens in `usage` were not spent now.
    has_other_output: bool = False  # Such as an image or a request for approval. Reasoning does not count.

    @property
    def content(self) -> str:
        return "\n".join(call.arguments for call in self.calls) if self.calls else self.text


NO_REPLY = Reply("")


@dataclass(frozen=True, slots=True)
class Turn:
    """A message that the loop adds to the conversation."""

    role: Literal["assistant", "user", "tool"]
    text: str
    replay: Reply | None = None  # Send this reply's own message, with its calls and signatures.
    stands_for: Reply | None = None  # Send `text` in this reply's place, with the reply's reasoning fields.
    answers: ToolCall | None = None  # The call that a tool turn is the error result of.


@dataclass(slots=True)
class Delta:
    """A piece of a streamed reply."""

    text: str = ""
    arguments: str = ""
    calls: bool = False  # It holds some part of a tool call, if only the name.
    thinks: bool = False  # It holds reasoning text.
    raw: Any = None  # The framework's own chunk.


@dataclass(frozen=True, slots=True)
class Message:
    """One of the caller's messages, as plain text."""

    role: Literal["system", "user", "assistant", "tool"]
    texts: Sequence[str] = ()
    has_media: bool = False  # It has a block that cannot be read as text, such as an image.
    calls: Sequence[ToolCall] = ()
    is_error: bool = False  # It is a tool's result that reports an error.
    is_feedback: bool = False  # We wrote it in an earlier call, and the caller has kept it.


class History:
    """The caller's messages. They are converted at first use, since most steps of an agent need none."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._pending = messages

    @cached_property
    def messages(self) -> list[Message]:
        return list(self._pending)

    @cached_property
    def inputs(self) -> list[str]:
        """The texts that the caller and their tools gave the model."""
        return [text for message in self.messages if message.role != "assistant" for text in message.texts]

    @cached_property
    def source(self) -> str:
        """The inputs as one text. Errors and our feedback are blanked, since they may quote a bad value."""
        return "\n".join(
            " " * len(text) if message.is_error or message.is_feedback else text
            for message in self.messages
            if message.role != "assistant"
            for text in message.texts
        )

    @property
    def has_media(self) -> bool:
        return any(message.has_media for message in self.messages if message.role != "assistant")
