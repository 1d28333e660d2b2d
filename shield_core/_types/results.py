"""The results that a caller is given: verdicts, attempts, streamed items, evidence and probe reports."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain, islice
from typing import Any, Generic, Self, TypeVar

from shield_core._types import html
from shield_core._types.messages import Usage

T = TypeVar("T")

_ESCAPED_BREAKS = {ord(each): json.dumps(each)[1:-1] for each in "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"}


class FailureKind(StrEnum):
    """Why a reply gave no value."""

    SYNTAX = "syntax"
    SCHEMA = "schema"
    AMBIGUOUS = "ambiguous"
    TOO_LARGE = "too_large"
    TRUNCATED = "truncated"
    REFUSAL = "refusal"
    NO_JSON = "no_json"


@dataclass(frozen=True, slots=True)
class Issue:
    """One thing wrong with a reply. `path` is a JSON Pointer, empty for the value as a whole."""

    path: str
    message: str

    def __str__(self) -> str:
        # A key or a validator's message may hold a line break, which would read as another issue.
        return f"{self.path or '(root)'}: {self.message}".translate(_ESCAPED_BREAKS)


@dataclass(frozen=True, slots=True)
class Failure:
    """The kind of a failure, and every issue behind it."""

    kind: FailureKind
    issues: tuple[Issue, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "issues", tuple(self.issues))  # A checkpointer hands back a list.


@dataclass(frozen=True, slots=True)
class Repair:
    """One edit to a reply's punctuation. `position` is an index into the reply."""

    code: str
    position: int


@dataclass(frozen=True, slots=True)
class Verdict(Generic[T]):
    """The result of `validate_and_repair`. Check `valid`: None can be a valid value too.

    Attributes:
        value: The validated value, or None after a failure.
        text: The value as clean JSON, or None after a failure.
        repairs: Each edit that was made.
        error: None, or why there is no value.
        reply: The text that was read. None with `include_previous_output=False`.
    """

    value: T | None = None
    text: str | None = None
    repairs: list[Repair] = field(default_factory=list)
    error: Failure | None = None
    reply: str | None = field(default=None, repr=False)

    @property
    def valid(self) -> bool:
        """Whether the reply gave a value."""
        return self.error is None

    @property
    def repaired(self) -> bool:
        """Whether the reply had to be repaired."""
        return bool(self.repairs)

    def __bool__(self) -> bool:
        return self.valid

    def _repr_html_(self) -> str:
        shown = self.text if self.reply is not None and self.repairs else None
        rows = [("Reply", self.reply or ""), *outcome_rows(self.repairs, self.error), ("Value", shown or "")]
        return html.card(outcome_heading(self.repairs, self.error), rows, good=self.valid)


def outcome_heading(repairs: list[Repair], error: Failure | None) -> str:
    if error:
        return f"Failed: {error.kind}"
    return "Valid after repair" if repairs else "Valid"


def outcome_rows(repairs: list[Repair], error: Failure | None) -> list[tuple[str, str]]:
    return [
        ("Repairs", ", ".join(f"{repair.code} at {repair.position}" for repair in repairs)),
        ("Issues", "\n".join(map(str, error.issues)) if error else ""),
    ]


@dataclass(frozen=True, slots=True)
class Attempt:
    """One request that the model answered, and what came of its reply.

    Attributes:
        reply: What the model sent. None with `include_previous_output=False`.
        error: None if the reply was accepted.
        feedback: What the model was then told, if anything.
    """

    route: str
    reply: str | None = field(repr=False)
    finish_reason: str | None
    repairs: list[Repair]
    error: Failure | None
    usage: Usage
    feedback: str | None = field(default=None, repr=False)

    def _repr_html_(self, title: str = "Attempt") -> str:
        heading = f"{title}, {self.route} route. {outcome_heading(self.repairs, self.error)}"
        rows = [
            ("Reply", self.reply or ""),
            *outcome_rows(self.repairs, self.error),
            ("Feedback", self.feedback or ""),
            ("Usage", str(self.usage)),
        ]
        return html.card(heading, rows, good=self.error is None)


class Attempts(tuple[Attempt, ...]):
    """One `Attempt` for each answered request, in order."""

    def __new__(cls, attempts: Iterable[Attempt] = ()) -> Self:
        return super().__new__(cls, attempts)

    def _asdict(self) -> dict[str, Any]:
        """LangGraph's checkpointers store this, and call the class with it."""
        return {"attempts": list(self)}

    @property
    def usage(self) -> Usage:
        """The sum over all attempts."""
        return sum((attempt.usage for attempt in self), Usage())

    def _repr_html_(self) -> str:
        cards = (
            attempt._repr_html_(f"Call {number} of {len(self)}") for number, attempt in enumerate(self, 1)
        )
        return "".join(cards) + f"<div>In all: {self.usage}</div>"


@dataclass(frozen=True, slots=True)
class Item:
    """One finished, valid item of a list that is being streamed. A retry may still change it.

    Attributes:
        path: A JSON Pointer. The same path is streamed again only if a retry changes the item.
        value: The item, validated as its declared type.
        attempt: The attempt that gave it, counted from 0.
    """

    path: str
    value: Any
    attempt: int = 0


Span = tuple[int, int]
_MOST_SPANS_COPIED = 50


def starting_with(first: int, spans: Sequence[Span]) -> Sequence[Span]:
    """Move the span at index `first` to the front, without copying a long sequence."""
    moved = _SharedSpans(spans, first)
    return moved if len(spans) > _MOST_SPANS_COPIED else tuple(moved)


class _SharedSpans(Sequence[Span]):
    """Behaves as a tuple of spans, but shares them with other fields that have the same value.

    Each of 20,000 rows that say "EUR" has 20,000 spans, and begins with a different one.
    """

    __slots__ = ("first", "shared")

    def __init__(self, shared: Sequence[Span], first: int) -> None:
        self.shared, self.first = shared, first

    def __len__(self) -> int:
        return len(self.shared)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return tuple(map(self.__getitem__, place))
        return self.shared[self.first if place == 0 else place - (place <= self.first)]

    def __iter__(self) -> Iterator[Span]:
        shared, first = self.shared, self.first
        return chain([shared[first]], islice(shared, first), islice(shared, first + 1, None))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, _SharedSpans) and other.shared is self.shared:
            return other.first == self.first
        return (
            isinstance(other, tuple | _SharedSpans)
            and len(other) == len(self)
            and tuple(other) == tuple(self)
        )

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"({', '.join(map(str, self[:3]))}, ... {len(self):,} in all)"

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)  # So `dataclasses.asdict` gives plain data.


@dataclass(frozen=True, slots=True)
class Evidence:
    """Shows where one scalar of the answer is in the source, and how sure the model was of it.

    Attributes:
        spans: Each `(start, end)` at which the value occurs in the source. The one nearest to the other
            values of its item comes first, and the rest are in order. Empty for null and booleans.
        probability: How likely the model was to write the value, from 0 to 1. None if the client
            returned no log probabilities, or if it is not certain which tokens are the value's.
    """

    spans: Sequence[Span] = ()
    probability: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.spans, tuple | _SharedSpans):  # A checkpointer hands tuples back as lists.
            object.__setattr__(self, "spans", tuple((start, end) for start, end in self.spans))

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep shared spans shared in a pickle, which then names no private class."""
        if isinstance(self.spans, _SharedSpans):
            return self._sharing, (self.spans.shared, self.spans.first, self.probability)
        return type(self), (self.spans, self.probability)

    @classmethod
    def _sharing(cls, shared: Sequence[Span], first: int, probability: float | None) -> Self:
        return cls(starting_with(first, shared), probability)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _asdict(self) -> dict[str, Any]:
        """LangGraph's checkpointers store this, and call the class with it."""
        return {"spans": tuple(self.spans), "probability": self.probability}


WORKS = "works"


@dataclass(frozen=True)
class ProbeReport:
    """What `probe` found. `findings` maps each route to "works", or to the reason why it does not."""

    model: str
    findings: dict[str, str]

    @property
    def working(self) -> list[str]:
        """The routes that work, best first."""
        return [route for route, finding in self.findings.items() if finding == WORKS]

    def __str__(self) -> str:
        return "\n".join(f"{route:<10} {finding}" for route, finding in self.findings.items())

    def _repr_html_(self) -> str:
        return html.table(("route", self.model), self.findings.items())
