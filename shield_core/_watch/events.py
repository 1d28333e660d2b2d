"""Events, and their delivery to listeners and the log. No event holds model output."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from shield_core._read.judge import Reading
from shield_core._read.reader import Reader
from shield_core._records.options import Listener
from shield_core._records.usage import Usage
from shield_core._records.verdict import FailureKind, pointer
from shield_core._watch.warn import warn

EventName = Literal["repair.attempt", "repair.success", "repair.failed"]

_logger = logging.getLogger("shield_core")
_logger.addHandler(logging.NullHandler())
_LEVELS = {"repair.success": logging.DEBUG, "repair.attempt": logging.INFO, "repair.failed": logging.WARNING}


@dataclass(frozen=True, slots=True)
class Event:
    """`repair.attempt` comes before each re-ask. One `repair.success` or `repair.failed` ends each call.

    Attributes:
        attempt: Counted from 0: the attempt that is about to start, or the one that ended the call.
        kind: Why the last reply failed.
        repairs: The codes of the repairs made to the last reply.
        paths: Where the last reply failed, with `*` for an index or a key that is not the schema's.
        usage: Tokens spent on the call so far.
        repair_tokens: Those of them that were spent after the first attempt.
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


def event_about(name: EventName, reader: Reader, reading: Reading, **details: Any) -> Event:
    known, paths = reader.contract.shape.vocabulary, []
    if reading.kind is FailureKind.SCHEMA:
        for flaw in reading.flaws:
            paths.append(pointer(tuple(step if step in known else "*" for step in flaw.path)))
    return Event(
        name,
        kind=reading.kind,
        repairs=tuple(dict.fromkeys(repair.code for repair in reading.repairs)),
        paths=tuple(dict.fromkeys(paths)),
        schema=reader.contract.title,
        **{"session_id": reader.settings.session_id, **details},
    )


def is_logged(*, failed: bool) -> bool:
    return _logger.isEnabledFor(_LEVELS["repair.failed" if failed else "repair.success"])


def announce(event: Event, listeners: Sequence[Listener]) -> None:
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
    """Watching a call must never break it."""
    try:
        yield
    except Exception as error:
        warn(f"An Output Shield event listener raised {error!r}", RuntimeWarning, error)
