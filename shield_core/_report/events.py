"""Builds events, and delivers them to listeners and the log. No event holds model output."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from traceback import walk_stack, walk_tb
from typing import Any, Literal

from shield_core._read.result import ParseResult
from shield_core._types.messages import Usage
from shield_core._types.options import Listener
from shield_core._types.paths import pointer
from shield_core._types.results import FailureKind
from shield_core._validate.validator import Validator

EventName = Literal["repair.attempt", "repair.success", "repair.failed"]

_logger = logging.getLogger("shield_core")
_logger.addHandler(logging.NullHandler())
_LEVELS = {"repair.success": logging.DEBUG, "repair.attempt": logging.INFO, "repair.failed": logging.WARNING}


@dataclass(frozen=True, slots=True)
class Event:
    """Reports a step of a call. It holds no model output.

    `repair.attempt` comes before each retry. One `repair.success` or `repair.failed` ends each call.

    Attributes:
        attempt: Counted from 0: the attempt that is about to start, or the one that ended the call.
        kind: Why the last reply failed.
        repairs: The codes of the repairs made to the last reply.
        paths: Where the last reply failed, with `*` for an index or a key that is not the schema's.
        usage: The tokens spent on the call so far. A cache hit spends none.
        repair_tokens: The part of those tokens that retries spent.
        schema: The name of the schema or the tool, such as `Invoice` or `list[Invoice]`.
        exception: The class name, if a provider's error or a cancellation ended the call.
        seconds: Time since the call began.
    """

    name: EventName
    attempt: int = 0
    route: str = "text"
    session_id: str | None = None
    kind: FailureKind | None = None
    repairs: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    usage: Usage = field(default_factory=Usage)
    repair_tokens: int = 0
    model: str = ""
    schema: str = ""
    exception: str | None = None
    seconds: float = field(default=0.0, compare=False)


def event_about(name: EventName, validator: Validator, result: ParseResult, **details: Any) -> Event:
    """Return an event that says how a reply was parsed, and holds nothing of the reply."""
    issues = result.issues if result.kind is FailureKind.SCHEMA else ()
    paths = (pointer(validator.schema_index.masked(issue.path, keep_indexes=False)) for issue in issues)
    return Event(
        name,
        kind=result.kind,
        repairs=tuple(dict.fromkeys(repair.code for repair in result.repairs)),
        paths=tuple(dict.fromkeys(paths)),
        schema=validator.name if validator.json_schema else "",
        **details,
    )


def is_logged(*, failed: bool) -> bool:
    return _logger.isEnabledFor(_LEVELS["repair.failed" if failed else "repair.success"])


def announce(event: Event, listeners: Sequence[Listener]) -> None:
    """Log the event, and call each listener with it."""
    _logger.log(
        _LEVELS[event.name],
        "%s schema=%s attempt=%d route=%s kind=%s repairs=%s session_id=%s",
        *(event.name, event.schema, event.attempt, event.route, event.kind or event.exception),
        *(",".join(event.repairs), event.session_id),
        extra={"shield_event": event},
    )
    for listener in listeners:
        with only_warning():
            listener(event)


@contextmanager
def only_warning() -> Iterator[None]:
    """Turn a listener's exception into a warning, since watching a call must never break it."""
    try:
        yield
    except Exception as error:
        warn(f"An Output Shield event listener raised {error!r}", RuntimeWarning, error)


_NOT_THE_USERS = sys.stdlib_module_names | {
    *("shield_core", "langchain_shield", "llamaindex_shield"),
    *("langchain", "langchain_core", "langgraph", "llama_index", "llama_index_instrumentation", "wrapt"),
}


def warn(message: str, category: type[Warning] = UserWarning, raised: Exception | None = None) -> None:
    """Warn, and blame the nearest line of the user's own code.

    In a worker thread the stack holds no such line, so the traceback of `raised` is searched first.
    """
    for frame, line in chain(walk_tb(raised.__traceback__ if raised else None), walk_stack(sys._getframe())):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in _NOT_THE_USERS:
            registry = frame.f_globals.setdefault("__warningregistry__", {})
            return warnings.warn_explicit(message, category, frame.f_code.co_filename, line, module, registry)
    return warnings.warn(message, category, stacklevel=2)
