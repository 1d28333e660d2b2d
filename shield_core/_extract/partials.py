"""Snapshots of a value while it streams in. They are for display: the finished text is read afresh."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

from shield_core._extract.follow import Open, Step

_Open = Open  # Pickles name it, as they do the functions below.


class Partial:
    """A snapshot of a value that is still arriving. It has not been validated.

    Attributes:
        attempt: Counted from 0. A new number means that the value starts over.
    """

    def __init__(self, data: Any, attempt: int = 0) -> None:
        self.attempt = attempt
        self._build: Callable[[], Any] = partial(_itself, data)

    @classmethod
    def _lazily(cls, build: Callable[[], Any], attempt: int) -> Self:
        snapshot = cls.__new__(cls)
        snapshot.attempt, snapshot._build = attempt, build
        return snapshot

    @cached_property
    def data(self) -> Any:
        """Plain dicts and lists. Later snapshots share the finished parts, so copy before you edit."""
        return self._build()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partial) and (self.data, self.attempt) == (other.data, other.attempt)

    def __repr__(self) -> str:
        return f"Partial(data={self.data!r}, attempt={self.attempt})"


def _itself(data: Any) -> Any:
    return data


def _build(container: Open, length: int, string: list[str], pieces: int, wrapper: str | None) -> Any:
    growing = ["".join(string[:pieces])] if pieces else []
    return container.whole(container.entries[:length] + growing, wrapper)


def snapshot_at(step: Step, wrapper: str | None, attempt: int) -> Partial:
    """Its data is built only when somebody asks for it, so a stream's cost stays linear."""
    build = partial(_build, step.container, step.length, step.string, step.pieces, wrapper)
    return Partial._lazily(build, attempt)
