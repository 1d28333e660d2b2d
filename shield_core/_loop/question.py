"""What a strategy works with: the task, the questions that it asks, and the answers that come back."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Protocol

from shield_core._loop.budget import Allowance, Budget
from shield_core._loop.channel import Model
from shield_core._loop.patch import Patch
from shield_core._read.judge import Judge, Reading
from shield_core._read.reader import Reader
from shield_core._records.exchange import Finish, Reply, Turn
from shield_core._records.verdict import Flaw


@dataclass(frozen=True)
class Question:
    """What to ask next, and how to take the answer."""

    take: Callable[[Reply, Judge], Reading]
    turns: tuple[Turn, ...] = ()  # They follow the caller's messages. Old failures never pile up in them.
    patch: Patch | None = None  # Set if only some parts are asked for.
    limit: int | None = None  # None leaves the model's own.
    allowance: Allowance = "max_repairs"
    cause: Reading = field(default_factory=Reading)  # The call's failure, should this never be asked.
    transcript: tuple[Turn, ...] = ()  # For the record: the last reply, and what the model is told of it.
    flaws: tuple[Flaw, ...] = ()  # What the question is meant to mend.
    repeats: int = 0  # How often it has been asked about those flaws before.

    @property
    def feedback(self) -> str | None:
        told = [turn.text for turn in self.transcript if turn.role != "assistant"]
        return told[-1] if told else None


@dataclass(frozen=True)
class Answer:
    question: Question
    reply: Reply
    finish: Finish
    reading: Reading
    was_uninstructed: bool  # The route was trusted to give the form, so the prompt did not ask for it.
    had_tools: bool


Plan = Generator[Question, Answer, Answer]


class Strategy(Protocol):
    """One way to recover from a bad answer. Each module in `strategies` is one."""

    def applies(self, task: "Task", answer: Answer) -> bool: ...
    def plan(self, task: "Task", answer: Answer) -> Plan: ...


@dataclass(frozen=True)
class Task:
    reader: Reader
    model: Model
    budget: Budget
    strategies: tuple[Strategy, ...]  # The first that applies is taken.


class GiveUp(Exception):
    """Ends the call with a failed reading. `why` tells the caller why no further call was made."""

    def __init__(self, reading: Reading, why: str = "") -> None:
        self.reading, self.why = reading, why
