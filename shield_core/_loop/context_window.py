"""Notices when a server has dropped the caller's input to make a request fit its context window.

Ollama does so and answers as usual. The only sign is the number of input tokens that it reports.
"""

import json
import re

from shield_core._loop.steps import Request, SourceChunk
from shield_core._providers.vendors import ModelInfo
from shield_core._types.messages import NO_REPLY, History, Reply, Turn

_SMALLEST_WINDOW = 256
_FEWEST_CHARACTERS_PER_TOKEN, _MOST_CHARACTERS_PER_TOKEN = 2, 6
_MOST_LETTERS_PER_TOKEN = 8  # Over a whole prompt. English has about 4.
_NOT_A_LETTER = re.compile(r"[\W_]++")


class ContextOverflowDetector:
    """Compares the input tokens that the server reports with the size of each request."""

    def __init__(self, model: ModelInfo, history: History) -> None:
        self._model, self._history, self._has_overflowed = model, history, False
        # The first request about each chunk, or about the whole input, with its input tokens.
        self._first: dict[SourceChunk | None, tuple[Request, int]] = {}
        self._last = NO_REPLY

    def has_lost_input(self, request: Request, reply: Reply) -> bool:
        """Tell whether the server dropped some of this request. Call it for every answered request."""
        self._has_overflowed = self._is_too_short(request, reply)
        return self._has_overflowed

    def _is_too_short(self, request: Request, reply: Reply) -> bool:
        """Tell whether a retry was counted at fewer tokens than the first request and the new turns need."""
        tokens, previous, self._last = reply.usage.input_tokens, self._last, reply
        if not tokens:
            return False
        if tokens == self._model.context_size:  # A last turn that is too long is shortened to exactly this.
            return True
        first, at_first = self._first.setdefault(request.chunk, (request, tokens))
        if request is first and self._is_far_too_short(request, tokens):
            return True
        if not request.turns or tokens == at_first:
            return False
        kept = at_first - self._size_of_what_changed(first, request) // _FEWEST_CHARACTERS_PER_TOKEN
        size = self._model.context_size or self._model.vendor.context_size
        if size is None:  # We do not know the server, so only a prompt that has plainly shrunk counts.
            return tokens < kept and at_first > _SMALLEST_WINDOW
        may_overflow = at_first + sum(map(_size, request.turns)) // _FEWEST_CHARACTERS_PER_TOKEN > size
        added = sum(_fewest_tokens(turn, previous) for turn in request.turns) if may_overflow else 0
        return tokens < kept + added

    def _is_far_too_short(self, request: Request, tokens: int) -> bool:
        """Tell whether the server counted far fewer tokens than these long messages must have."""
        size = self._model.context_size or self._model.vendor.context_size
        if size is None:
            return False
        texts = (text for message in self._history.messages for text in message.texts)
        sent = map(request.chunk.put_in, texts) if request.chunk else texts
        fewest = sum(len(_NOT_A_LETTER.sub("", text)) for text in sent) // _MOST_LETTERS_PER_TOKEN
        return 2 * tokens < fewest and size < 2 * fewest

    def _size_of_what_changed(self, first: Request, request: Request) -> int:
        """Count the characters of the first request that this one does not repeat."""
        size = sum(_size(turn) for turn in first.turns if turn not in request.turns)
        if first.instructions != request.instructions:
            size += len(first.instructions)
        may_count_schema = first.route == "tool" or not self._model.vendor.context_size
        if may_count_schema and (first.route, first.wire) != (request.route, request.wire):
            size += len(json.dumps(first.wire.tool()))
        return size

    @property
    def advice(self) -> str:
        """What the caller can do if the last request overflowed. Otherwise it is empty."""
        if not self._has_overflowed:
            return ""
        size = f", of {self._model.context_size} tokens" if self._model.context_size else ""
        return (
            f"The request did not fit the model's context size{size}, and the server dropped some of it. "
            "Raise that size (in Ollama, num_ctx), or send less."
        )


def _text(turn: Turn) -> str:
    return turn.replay.content if turn.replay else turn.text


def _size(turn: Turn) -> int:
    return len(" ".join(_text(turn).split()))


def _fewest_tokens(turn: Turn, previous: Reply) -> int:
    """Return a lower bound on the tokens of a turn."""
    if _text(turn) == previous.content:  # Its count may include reasoning, which is not sent again.
        return min(previous.usage.output_tokens, _size(turn) // _FEWEST_CHARACTERS_PER_TOKEN)
    return _size(turn) // _MOST_CHARACTERS_PER_TOKEN
