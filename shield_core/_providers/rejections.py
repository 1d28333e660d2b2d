"""Telling a server's "not that way" from every other error, which must pass through."""

import re
from enum import Enum, auto

_NOT_ABOUT_THE_ROUTE = re.compile(
    r"context.?(?:length|window|size|overflow|limit)|maximum context|(?:prompt|input) is too long"
    r"|too many (?:\w+ )?tokens"
    r"|input token count|exceeds? the (?:available )?context|maximum model length|reduce the length"
    r"|api.?key|unauthori[sz]ed|authenticat|credential|credit balance|billing|quota|rate.?limit|throttl"
    r"|content.?(?:filter|policy|management)|timed? ?out|overloaded",
    re.IGNORECASE,
)
# Such a message quotes the schema's fields, which may well be named "quota" or "billing".
_QUOTES_THE_SCHEMA = re.compile(r"invalid.(?:json.)?schema|properties", re.IGNORECASE)
_ABOUT_THE_ROUTE = re.compile(
    r"schema|tool|function|response.?format|output.?(?:config|format)|json", re.IGNORECASE
)


class Rejection(Enum):
    LASTING = auto()
    PASSING = auto()  # A server error, which may be the schema's doing or just a bad moment.


def rejection(error: BaseException) -> Rejection | None:
    status, words = _status(error), f"{type(error).__name__} {error}"
    if _NOT_ABOUT_THE_ROUTE.search(words) and not _QUOTES_THE_SCHEMA.search(words):
        return None
    if status in (400, 415, 422):
        return Rejection.LASTING
    if status in (500, 501):
        return Rejection.PASSING
    # Some clients refuse before sending, and some gateways answer "no endpoint supports tools".
    refused_early = status is None and type(error) in (ValueError, TypeError, NotImplementedError)
    return (
        Rejection.LASTING
        if (refused_early or status == 404) and _ABOUT_THE_ROUTE.search(str(error))
        else None
    )


def rejects_usage_option(error: BaseException) -> bool:
    return _status(error) in (400, 422) and "stream_options" in str(error)


def _status(error: BaseException | None) -> int | None:
    """The HTTP status, wherever the SDK keeps it."""
    while error:
        response = getattr(error, "response", None)
        metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
        places = (
            getattr(error, "status_code", None),
            getattr(error, "code", None),
            metadata.get("HTTPStatusCode"),
        )
        for status in (*places, getattr(response, "status_code", None)):
            if isinstance(status, int):
                return status
        error = error.__cause__
    return None
