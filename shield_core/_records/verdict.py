"""What reading one reply comes to: a value and its repairs, or a failure and its issues."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, TypeVar

from shield_core._records import html

T = TypeVar("T")
Path = tuple[str | int, ...]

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
        """Whether the reply was edited to get it."""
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


def pointer(path: Path) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


@dataclass(frozen=True, slots=True)
class Flaw:
    """An issue before it is worded for the caller, who may forbid quoting the reply.

    `message` never holds anything from the reply. `quoting`, when set, says the same and may.
    """

    path: Path
    message: str
    quoting: str = ""
    unexpected: bool = False  # The key at `path` should not be there at all.


class Unreadable(Exception):
    """Raised inside the core when a text has no single reading. It never reaches a caller."""

    def __init__(self, kind: FailureKind, message: str, quoting: str = "") -> None:
        self.kind = kind
        self.flaw = Flaw((), message, quoting)
