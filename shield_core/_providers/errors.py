"""Reads a provider's error, and sorts it by what can be done about it.

An error may reject the route, the output limit or another part of the request. Try a new wording on
`rejection` first. One that rejects the output format goes in `_ROUTE`, and if its status is in
`_NOT_OFFERED`, in `_NOT_SUPPORTED` too.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

from shield_core._parse.grammar import pattern
from shield_core._providers.responses import (
    at,
    first,
)

_STATUS = ("status_code", "code", "response.status_code", "response.ResponseMetadata.HTTPStatusCode")
_BODY = ("body", "details", "response.Error", "response._content", "args.0")
_MESSAGE = ("message", "Message", "code", "param", "metadata.raw")


@dataclass(frozen=True)
class ProviderErrorInfo:
    """The status, message and body of a server's error, however the client has wrapped it."""

    status: int | None
    words: str  # The server's own message where it can be found, since a client adds addresses and advice.
    body: Mapping[str, Any]

    @classmethod
    def of(cls, error: BaseException) -> Self:
        chain = list(_chain(error))
        found = (error_in(at(each, place)) for each in reversed(chain) for place in _BODY)
        body = next(filter(None, found), {})
        # A client may make up a status of its own when it wraps an error, so the innermost one counts.
        statuses = map(status_in, (*reversed(chain), body))
        words = " ".join(str(part) for place in _MESSAGE if (part := at(body, place)))
        return cls(next(filter(None, statuses), None), words or str(error), body)


def error_in(body: Any) -> Mapping[str, Any] | None:
    """Return the error object in a response's body, which may still be JSON text."""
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


def status_in(source: object) -> int | None:
    numbers = (str(at(source, place)) for place in _STATUS)
    return next((int(each) for each in numbers if each.isdecimal() and 400 <= int(each) < 600), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and those that it wraps. LiteLLM wraps one without naming it as the cause."""
    while error:
        yield error
        is_from_litellm = type(error).__module__.startswith("litellm")
        error = error.__cause__ or (error.__context__ if is_from_litellm else None)


class Rejection(Enum):
    """What an error says of the route."""

    UNSUPPORTED = auto()
    TRANSIENT = auto()  # The route failed, and may work another time.
    UNEXPLAINED = auto()  # No reason is given. It may be the schema's doing, or just a bad moment.


def wording(source: str) -> re.Pattern[str]:
    """Compile a pattern for the words of an error message."""
    return pattern(source, re.VERBOSE | re.IGNORECASE)


_ROUTE = wording(r"""
    (?<!-)  # Not the end of a model's name.
    (?: schema | grammar | structured | guided | constrained.decoding | strict\b | regex | recursive
      | (?: response | output | text ) .? (?: format | config | mime )
      | json.?(?: mode | object ) | tool.?(?: choice | config ) | function.?declarations
      | requested.parameters  # OpenRouter's word for a format or tools.
      | properties | \$ref | \$defs | (?: any | one | all ) _?of\b | (?: max | min ) _?items
    )""")
# These words are common in other errors, so they count only beside one of `_NOT_SUPPORTED`.
_ROUTE_FEATURE = wording(r"(?<!-) (?: json (?! .(?: body | payload | serializable ) ) | tool | function )")
_HISTORY = wording(r"""
      tool.?(?: use | call ) \W? .?ids?\b | tool.?(?: result | output ) | role \W{1,3} tool
    | tool \W? .(?: messages? | role ) | function.?(?: call.output | response ) | signature
    | (?: messages | input | contents ) [.\[] \d""")
# Such a message quotes the schema's fields, which may well be named "quota" or "billing".
_QUOTES_THE_SCHEMA = wording(r"invalid.(?:json.)?schema | properties")
_ACCOUNT = wording(r"""
      api.?key | unauthori[sz]ed | authenticat | credential | credit.balance | billing | quota
    | rate.?limit | throttl | overloaded | content.?(?: filter | policy | management )""")
_TOO_LONG = wording(r"""
      context.?(?: length | window | size | overflow | limit ) | maximum.(?: context | model.length )
    | (?: prompt | input ).is.too.long | too.many.(?:\w+.)?tokens | input.token.count
    | exceeds?.the.(?:available.)?context | reduce.the.length | maximum.prompt.length | prompt.too.long
    | (?: prompt | input | messages? ) .{0,40} (?: too.long | too.large ) .{0,30} (?: model | tokens )
    | (?: prompt | input ) .(?: length | tokens? ) .{0,40} exceed | exceeded.model.token.limit
    | inputs \W+ tokens .{0,30} must.be | range.of.input.length | request.too.large""")
_CONTEXT_ERRORS = ("ContextOverflowError", "ContextWindowExceededError")  # LangChain's and LiteLLM's.
_REQUEST_TOO_LARGE = wording(r"request.too.large")
_THOUSANDS_COMMA = wording(r"(?<=\d) , (?=\d{3}\b)")
_OUTPUT_LIMIT = wording(r"max \w*? .? (?: \w+ . )? tokens | (?: output | completion ).tokens | num_predict")
_CEILING = wording(r"""
      > \s* (\d+) ,.which.is.the.maximum                       # Anthropic
    | to \s+ (?P<below> \d+ ) \s* \(exclusive                  # Gemini
    | (?: \[ \d+ , \s* | between \s+ \d+ \s+ and \s+ ) (\d+)   # DeepSeek
    | (?: at.most | (?: less.than | smaller.than ).or.equal.to | <= | can.only.afford | model.limit.of
        | (?: not | cannot ) .(?: be.)? (?: exceed | greater.than | more.than )
        | maximum.(?: allowed.)? (?: value.)? (?: is | of ) ) [\s`'":]* (\d+)""")
# The input and the output limit share the window, so the ceiling is what the input leaves.
_SHARED_WINDOW = (
    wording(r"context.limit: \s* (?P<input>\d+) \s* \+ \s* \d+ \s* > \s* (?P<window>\d+)"),
    wording(r"""context.length.is \s (?P<window>\d+) .*? (?<!\d) (?P<input>\d+) \s
               (?: in.the.messages | in.your.prompt | input.tokens | of.text.input )"""),
    wording(r"<= \s* (?P<window>\d+) \W+ given: \s* (?P<input>\d+)"),
)
_LIMIT = wording(r"tokens?\b | num_predict | output.(?: length | limit ) | streaming.is.required")
_SAMPLING = wording(r"temperature | top_[pk] | _penalty | logit_bias | logprobs")
_TEMPORARY = wording(r"timed?.?out | temporar | retry | try.again.later | currently.unavailable")
_BLAMES_UPSTREAM = wording(r"""
      (?: provider | upstream | backend | gateway ) .{0,30} (?: error | fail | reject )
    | (?: error | fail ) .{0,30} (?: provider | upstream | backend )""")
# A message of these words alone names nothing. Gemini's is "Request contains an invalid argument."
_EMPTY_WORDS = wording(r"""
    \b (?: an? | the | was | has | error | bad | invalid | unknown | unexpected | internal | server | request
         | contains | arguments? | parameters? | failed | occurred | something | went | wrong | code ) \b""")
_NOT_SUPPORTED = wording(r"""
      support | allow | enable | permit | accept | implement | available | can.handle | unknown | invalid
    | compatible | recogni[sz]ed | unexpected.keyword | forbidden | cannot | requires | \b no.tools \b""")
_SYSTEM_ROLE = wording(r"""
      (?: system | developer ) \W{0,3} (?: role | message | instruction | prompt | turn )
    | role .{0,40} \b (?: system | developer ) \b""")
_ONLY_TWO_ROLES = wording(r"roles.must.alternate | only \W+ user \W+ and \W+ (?: assistant | model )")
_BAD_REQUEST = (400, 415, 422)
_NOT_OFFERED = (404, 405, 501)


def rejection(error: BaseException) -> Rejection | None:
    """Tell what the error says of the route. None means that no other route would help."""
    info = ProviderErrorInfo.of(error)
    status, words = info.status, info.words
    if _is_about_something_else(info):
        return None
    if status == 500:
        return Rejection.UNEXPLAINED
    if status is None:  # A client may refuse before it sends, but only a server's word is remembered.
        is_refused = type(error) in (ValueError, TypeError, NotImplementedError)
        return Rejection.TRANSIENT if is_refused and _names_route(info) else None
    is_refused = status in _BAD_REQUEST or (status in _NOT_OFFERED and bool(_NOT_SUPPORTED.search(words)))
    if is_refused and _names_route(info):
        return Rejection.TRANSIENT if _TEMPORARY.search(words) else Rejection.UNSUPPORTED
    is_unexplained = status == 501 or (status in _BAD_REQUEST and _gives_no_reason(words))
    return Rejection.UNEXPLAINED if is_unexplained else None


def _names_route(info: ProviderErrorInfo) -> bool:
    if _ROUTE.search(info.words) or _ROUTE_FEATURE.match(str(info.body.get("param"))):
        return True
    return bool(_ROUTE_FEATURE.search(info.words) and _NOT_SUPPORTED.search(info.words))


def _gives_no_reason(words: str) -> bool:
    rest = _EMPTY_WORDS.sub("", words.replace("_", " "))
    return bool(_BLAMES_UPSTREAM.search(words)) or not any(map(str.isalpha, rest))


def _is_about_something_else(info: ProviderErrorInfo) -> bool:
    parameter, words = info.body.get("param"), info.words
    if isinstance(parameter, str) and parameter not in ("", "messages", "input", "model", "format"):
        return not (_ROUTE.search(parameter) or _ROUTE_FEATURE.match(parameter))
    is_about_history = _HISTORY.search(words) and not _ROUTE.search(words)
    is_named = is_about_history or any(topic.search(words) for topic in (_ACCOUNT, _TOO_LONG, _SAMPLING))
    return bool(is_named) and not _QUOTES_THE_SCHEMA.search(words)


def rejects_limit(error: BaseException) -> bool:
    """Tell whether the error blames the output limit. Ask only if a higher limit was the one change."""
    info = ProviderErrorInfo.of(error)
    if not (_LIMIT.search(info.words) or _TOO_LONG.search(info.words)):
        return False
    # Groq counts the limit against the minute's tokens, and OpenRouter against the account's credit.
    if info.status in (402, 413) or (info.status == 429 and _REQUEST_TOO_LARGE.search(info.words)):
        return True
    return (info.status in _BAD_REQUEST or type(error) is ValueError) and not _ACCOUNT.search(info.words)


def limit_ceiling(error: BaseException) -> int | None:
    """Return the highest output limit that the error says is allowed, if it names one."""
    words = _THOUSANDS_COMMA.sub("", ProviderErrorInfo.of(error).words)
    if shared := next(filter(None, (each.search(words) for each in _SHARED_WINDOW)), None):
        ceiling = int(shared["window"]) - int(shared["input"])
    elif _OUTPUT_LIMIT.search(words) and (named := _CEILING.search(words)):
        ceiling = int(named["below"]) - 1 if named["below"] else int(named[named.lastindex or 0])
    else:
        return None
    return ceiling if ceiling > 0 else None


def exceeds_context(error: BaseException) -> bool:
    """Tell whether the error says that the request does not fit the model's context window."""
    if any(type(each).__name__ in _CONTEXT_ERRORS for each in _chain(error)):
        return True
    info = ProviderErrorInfo.of(error)
    is_refused = info.status in (*_BAD_REQUEST, 413, 500) or (info.status is None and bool(info.body))
    if not (is_refused or type(error) is ValueError) or _QUOTES_THE_SCHEMA.search(info.words):
        return False
    return bool(_TOO_LONG.search(info.words)) and (info.status == 413 or not _ACCOUNT.search(info.words))


def rejects_system_role(error: BaseException) -> bool:
    """Tell whether the error says that the model takes no system message, as Gemma's does."""
    info = ProviderErrorInfo.of(error)
    is_named = _SYSTEM_ROLE.search(info.words) and _NOT_SUPPORTED.search(info.words)
    is_refused = info.status in (*_BAD_REQUEST, 500)  # llama.cpp answers 500 when a template objects.
    return bool(is_refused and (is_named or _ONLY_TWO_ROLES.search(info.words)))


def rejects_usage_option(error: BaseException) -> bool:
    """Tell whether the server refuses to be asked for a stream's usage."""
    info = ProviderErrorInfo.of(error)
    return info.status in _BAD_REQUEST and "stream_options" in info.words
