"""The record of a call's attempts."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from shield_core._records import html
from shield_core._records.usage import Usage
from shield_core._records.verdict import Failure, Repair, outcome_heading, outcome_rows


@dataclass(frozen=True, slots=True)
class Attempt:
    """One answered request.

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
