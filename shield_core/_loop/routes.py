"""Which route a call starts on, where it steps down to, and what is remembered of that."""

import math
import time
import weakref
from dataclasses import dataclass
from typing import Literal

from shield_core._checks.contract import Contract
from shield_core._loop.channel import Model
from shield_core._providers.rejections import Rejection
from shield_core._providers.wire import wire_schema
from shield_core._read.judge import Reading
from shield_core._records.exchange import Reply
from shield_core._records.options import Route
from shield_core._records.verdict import FailureKind

INSTRUCTED: tuple[Route, ...] = ("json_mode", "text")
SECONDS_AFTER_SERVER_ERROR = 300.0


@dataclass(frozen=True)
class _Lesson:
    route: Route
    needs_instructions: bool
    expires: float


# By the id of a model, for as long as it lives: models are not hashable. Callers often wrap one model anew
# for each call, so the wrapper is no place for this.
_lessons: dict[int, weakref.WeakKeyDictionary[Contract, _Lesson]] = {}


def sendable_routes(model: Model) -> list[Route]:
    if model.own_route:
        return [model.own_route]
    if model.other_tools and not model.takes_another_tool:  # The tool route would replace them.
        return [route for route in model.vendor.routes if route in ("native", "text")]
    return list(model.vendor.routes)


def usable_routes(model: Model, contract: Contract, wanted: Literal["auto"] | Route) -> list[Route]:
    """The routes that a call may take, best first."""
    sendable = sendable_routes(model)
    distorts = model.vendor.closes_objects and wire_schema(contract).has_open_keys
    if model.own_route:
        return sendable
    if wanted == "auto":
        unfit = _ruled_out(model) | ({"native"} if distorts else set())
        return [route for route in sendable if route not in unfit] if contract.json_schema else ["text"]
    if wanted == "native" and distorts:
        raise ValueError(
            f"The native route of {model.name} would leave this schema's open-ended objects empty. "
            "Use route='tool' or route='auto'."
        )
    if wanted not in sendable:
        raise ValueError(
            f"{model.name or 'This model'} has no {wanted!r} route. It has: {', '.join(sendable)}."
        )
    return [wanted]


def _ruled_out(model: Model) -> set[Route]:
    supports = dict(model.supports)
    if model.other_tools:  # Under a format that it is not known to combine with tools, it cannot call them.
        supports = {"native": False, **supports, "json_mode": False}
    return {route for route, is_supported in supports.items() if not is_supported}


class Ladder:
    """One call's way down the routes."""

    def __init__(self, model: Model, contract: Contract, wanted: Literal["auto"] | Route) -> None:
        self._model, self._contract, self._is_auto = model, contract, wanted == "auto"
        self._routes = usable_routes(model, contract, wanted)
        self._always_instructs = self._has_learned = False
        self._expires = math.inf
        lesson = _lessons.get(id(model.handle), weakref.WeakKeyDictionary()).get(contract)
        if self._is_auto and lesson and lesson.route in self._routes and time.monotonic() < lesson.expires:
            self._routes = self._routes[self._routes.index(lesson.route) :]
            self._always_instructs, self._expires = lesson.needs_instructions, lesson.expires

    @property
    def route(self) -> Route:
        return self._routes[0]

    @property
    def instructs(self) -> bool:
        return self._always_instructs or self.route in INSTRUCTED

    def step_down(self, rejection: Rejection) -> bool:
        if len(self._routes) == 1:
            return False
        self._routes, self._has_learned = self._routes[1:], True
        if rejection is Rejection.PASSING:
            self._expires = time.monotonic() + SECONDS_AFTER_SERVER_ERROR
        return True

    def check_promise(self, reply: Reply, failed: Reading) -> None:
        """After a bad reply to a request without instructions: did the server simply ignore the route?"""
        is_prose = failed.kind is FailureKind.NO_JSON
        lacks_call = self.route == "tool" and not reply.calls
        if is_prose or lacks_call:
            self._routes = [route for route in self._routes if route in INSTRUCTED] or self._routes
        if is_prose or lacks_call or any(repair.code in ("fence", "prose") for repair in failed.repairs):
            self._always_instructs = self._has_learned = True

    def remember(self) -> None:
        """Call when the current route has answered with JSON."""
        handle = self._model.handle
        if self._has_learned and self._is_auto and handle is not None:
            if id(handle) not in _lessons:
                weakref.finalize(handle, _lessons.pop, id(handle), None)
            lesson = _Lesson(self.route, self._always_instructs, self._expires)
            _lessons.setdefault(id(handle), weakref.WeakKeyDictionary())[self._contract] = lesson
