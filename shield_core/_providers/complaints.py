"""What a server said in an error, wherever its client keeps that."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from shield_core._providers.bodies import at, first

_STATUS = ("status_code", "code", "response.status_code", "response.ResponseMetadata.HTTPStatusCode")
_BODY = ("body", "details", "response.Error", "response._content", "args.0")
_WORDS = ("message", "Message", "code", "param", "metadata.raw")


class GatewayError(RuntimeError):
    """An error that came with HTTP 200, and whose message the client lost."""

    def __init__(self, body: Mapping[str, Any]) -> None:
        super().__init__(body)
        self.body, self.status_code = body, _status_in(body)


@dataclass(frozen=True)
class Complaint:
    status: int | None
    words: str  # The server's own, if they can be found: a client adds addresses and advice.
    body: Mapping[str, Any]

    @classmethod
    def of(cls, error: BaseException) -> Self:
        chain = list(_chain(error))
        found = (error_in(at(each, place)) for each in reversed(chain) for place in _BODY)
        body = next(filter(None, found), {})
        # A client may make up a status of its own when it wraps an error, so the innermost one counts.
        statuses = map(_status_in, (*reversed(chain), body))
        words = " ".join(str(said) for place in _WORDS if (said := at(body, place)))
        return cls(next(filter(None, statuses), None), words or str(error), body)


def error_in(body: Any) -> Mapping[str, Any] | None:
    """The error object in a response's body, which may still be JSON text."""
    if isinstance(body, str | bytes):
        with suppress(ValueError):
            body = json.loads(body)
    if first(body, "choices", "output"):
        return None
    inner = first(body, "error", "0.error")
    if isinstance(inner, str):
        return {"message": inner}
    if inner:
        return inner if isinstance(inner, Mapping) else getattr(inner, "__dict__", None)
    is_error = isinstance(body, Mapping) and isinstance(first(body, "message", "Message"), str)
    return body if is_error else None


def _status_in(source: object) -> int | None:
    numbers = (str(at(source, place)) for place in _STATUS)
    return next((int(each) for each in numbers if each.isdecimal() and 400 <= int(each) < 600), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it wraps. LiteLLM wraps one without naming it as the cause."""
    while error:
        yield error
        is_from_litellm = type(error).__module__.startswith("litellm")
        error = error.__cause__ or (error.__context__ if is_from_litellm else None)
