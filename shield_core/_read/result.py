"""Holds what was read from a reply, where it came from, and what follows from a suspicion about it."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from shield_core._types.issues import ParseError, RawIssue, Suspicion
from shield_core._types.messages import Reply
from shield_core._types.paths import Path
from shield_core._types.results import FailureKind, Repair, Span


@dataclass(frozen=True, slots=True)
class Written:
    """One reply held all of `json`, from `position` on."""

    reply: Reply
    json: str
    position: int


@dataclass(frozen=True, slots=True)
class Merged:
    """Parts of `answer` were put into `base`, and then the parts at `removed` were taken out."""

    base: "Origin"
    answer: "Origin"
    taken: Mapping[Path, Path]  # Maps each part's path in the value to its path in the answer.
    removed: tuple[Path, ...] = ()  # Later items of a list move up.


@dataclass(frozen=True, slots=True)
class FromChunk:
    """The model gave `answer` when it was shown only the chunk at `span` of the source."""

    answer: "Origin"
    span: Span


Origin = Written | Merged | FromChunk | None  # None if it is not known.


@dataclass(slots=True)
class ParseResult:
    """What was read from a reply: a value, or a failure and its issues. An invalid value still has `json`."""

    value: Any = None
    json: str | None = None
    data: Any = None
    repairs: list[Repair] = field(default_factory=list)
    kind: FailureKind | None = None
    issues: list[RawIssue] = field(default_factory=list)
    suspicions: list[Suspicion] = field(default_factory=list)
    if_confirmed: "ParseResult | None" = None  # Replaces this result if the model repeats itself.
    position: int = 0  # Where the value's candidate starts in the reply.
    origin: Origin = None

    @classmethod
    def failure(cls, kind: FailureKind, message: str) -> "ParseResult":
        return cls(kind=kind, issues=[RawIssue((), message)])

    @classmethod
    def failed(cls, fault: ParseError) -> "ParseResult":
        return cls(kind=fault.kind, issues=[fault.issue])


def weigh_suspicions(
    result: ParseResult, asked: Container[str] = (), *, can_ask: bool = False
) -> ParseResult:
    """Return the result, with each suspicion that is to be acted on as one of its issues.

    A suspicion costs at most one request: if the model sends the same again, it is taken as written.
    Heuristics only report suspicions, and this function alone turns one into a retry or a failure.

    Args:
        asked: The subjects that the model has been asked about. It has kept them, so it means them.
        can_ask: Whether a further request can be made.
    """
    unasked = [each for each in result.suspicions if each.subject not in asked]
    if not unasked:
        return result.if_confirmed or result
    if not can_ask:
        unasked = [each for each in unasked if each.needs_confirming]
    if not unasked:
        return result
    return replace(result, kind=result.kind or unasked[0].kind, issues=[*result.issues, *unasked])
