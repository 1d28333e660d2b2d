"""The line to a model: what an adapter says of it, is asked to send, and must implement."""

from collections.abc import AsyncGenerator, Generator
from dataclasses import dataclass
from typing import Protocol

from shield_core._providers.wire import WireSchema
from shield_core._records.exchange import Delta, Reply, Turn
from shield_core._records.options import Route
from shield_core._watch.events import Event


@dataclass(frozen=True, slots=True)
class Model:
    """What an adapter knows of the model that it calls."""

    name: str = ""
    handle: object = None  # What the routes that work are remembered by.
    sendable: tuple[Route, ...] = ("text",)  # The routes that the adapter can put on the wire, best first.
    ruled_out: tuple[Route, ...] = ()  # Those of them that the model is declared not to support.
    closes_objects: bool = False  # Its native route forbids every key that the schema does not name.
    hides_schema: bool = False  # Its native route enforces a schema that the model never sees.
    limit: int | None = None
    limit_can_change: bool = False
    highest_limit: int | None = None
    other_tools: bool = False  # It has real tools too, and a call to one is not an answer.
    runs_tools: bool = False  # The caller runs such a call, so it ends the loop.
    can_be_asked: bool = True  # False for a parser, which is only handed a reply.
    own_format: bool = False  # The caller has bound a format of their own, and it stays.


@dataclass(frozen=True, slots=True)
class Request:
    """The caller's messages, with `instructions` in the system message and `turns` at the end."""

    route: Route
    wire: WireSchema
    instructions: str = ""
    turns: tuple[Turn, ...] = ()
    limit: int | None = None  # None leaves the model's own.
    wants_usage: bool = (
        True  # Some servers report a stream's usage only if asked, and some reject the asking.
    )


class Channel(Protocol):
    """One call's line to a model. A stream yields deltas and, last, the whole reply."""

    def call(self, request: Request) -> Reply: ...
    async def acall(self, request: Request) -> Reply: ...
    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]: ...
    def astream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]: ...
    def publish(self, event: Event) -> None: ...
    async def apublish(self, event: Event) -> None: ...
