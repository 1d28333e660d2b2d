"""Where providers put their tokens' log probabilities, and what they call them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

# In a response's body, a stream's chunk, or the metadata that a framework copies from either.
_PLACES = (
    "choices.0.logprobs.content",  # OpenAI's chat API
    "logprobs.content",
    "output.*.content.*.logprobs",  # OpenAI's Responses API
    "logprobs",  # Ollama, and a delta of the Responses API
    "candidates.0.logprobs_result.chosen_candidates",  # Gemini
    "logprobs_result.chosen_candidates",
)


@dataclass(frozen=True, slots=True)
class Token:
    text: bytes
    logprob: float  # NaN if the provider gave none.


def logprobs_in(body: Any) -> list[Any]:
    """The provider's own entries, one for each token. `body` is a dict or an SDK's object."""
    if _member(body, "type") == "response.output_text.done":  # It repeats those of the deltas.
        return []
    for place in _PLACES:
        lists = [found for found in _follow(body, place) if isinstance(found, list)]
        if any(lists):
            return [entry for entries in lists for entry in entries]
    return []


def as_tokens(entries: Iterable[Any]) -> list[Token]:
    return [Token(_text(entry), _logprob(entry)) for entry in entries]


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text(entry: Any) -> bytes:
    """A token that is part of a character has its bytes, and no usable text."""
    try:
        return bytes(list(_member(entry, "bytes"))) or utf8(_member(entry, "token"))
    except (TypeError, ValueError, AttributeError):
        return utf8(str(_member(entry, "token") or ""))


def _logprob(entry: Any) -> float:
    given = (_member(entry, name) for name in ("logprob", "log_probability"))
    return next((number for number in given if isinstance(number, int | float)), math.nan)


def _follow(body: Any, place: str) -> list[Any]:
    found = [body]
    for step in place.split("."):
        if step in ("0", "*"):
            count = 1 if step == "0" else None
            found = [item for each in found if isinstance(each, list) for item in each[:count]]
        else:
            found = [member for each in found if (member := _member(each, step)) is not None]
    return found


def _member(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
