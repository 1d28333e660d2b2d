"""Chooses a call's route, falls back to another if it fails, and remembers that for later calls."""

import time
import weakref
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from shield_core._providers.errors import Rejection
from shield_core._providers.schemas import wire_schema
from shield_core._providers.vendors import ModelInfo, binds_thinking
from shield_core._read.result import ParseResult
from shield_core._types.caching import cached_per_object
from shield_core._types.messages import Reply
from shield_core._types.options import Route
from shield_core._types.results import FailureKind
from shield_core._validate.validator import Validator

INSTRUCTED: tuple[Route, ...] = ("json_mode", "text")  # Only the prompt shows the schema on these.
FALLBACK_SECONDS = 300.0


def sendable_routes(model: ModelInfo) -> list[Route]:
    """Return the routes that the client can send, as the caller has set it up."""
    if model.own_route:
        return [model.own_route]
    if model.other_tools and not model.takes_another_tool:  # The tool route would replace them.
        return [route for route in model.vendor.routes if route in ("native", "text")]
    return list(model.vendor.routes)


def usable_routes(model: ModelInfo, validator: Validator, wanted: Literal["auto"] | Route) -> list[Route]:
    """Return the routes that a call may take, best first."""
    if model.own_route:
        return [model.own_route]
    if wanted == "auto" and not validator.json_schema:
        return ["text"]
    sendable = sendable_routes(model)
    empties_objects = model.vendor.closes_objects and wire_schema(validator).has_open_keys
    if wanted == "auto":
        unfit = _ruled_out(model) | ({"native"} if empties_objects else set())
        return [route for route in sendable if route not in unfit]
    if wanted == "native" and empties_objects:
        raise ValueError(
            f"The native route of {model.name} would leave this schema's open-ended objects empty. "
            "Use route='tool' or route='auto'."
        )
    if wanted not in sendable:
        raise ValueError(
            f"{model.name or 'This model'} has no {wanted!r} route. It has: {', '.join(sendable)}."
        )
    return [wanted]


def _ruled_out(model: ModelInfo) -> set[Route]:
    """Return the routes that "auto" must not take for this model."""
    supports = dict.fromkeys(model.vendor.rare_routes, False) | dict(model.supports)
    if model.other_tools:  # An enforced format may keep the model from calling them.
        supports = {"native": False, **supports, "json_mode": False}
    return {route for route, is_supported in supports.items() if not is_supported}


class CachedFallback(NamedTuple):
    """The route that worked after a better one had failed, without being called unsupported."""

    route: Route
    needs_instructions: bool


@dataclass
class RouteCache:
    """Remembers the routes of one model and schema.

    A route that the server calls unsupported stays so. Any other failure must happen twice, and expires.
    """

    unsupported: frozenset[Route] = frozenset()
    _fallback: CachedFallback | None = None
    _has_repeated: bool = False
    _expires: float = 0.0

    @property
    def fallback(self) -> CachedFallback | None:
        return self._fallback if self._has_repeated and time.monotonic() < self._expires else None

    def note(self, fallback: CachedFallback | None) -> None:
        """Record how a call got its answer. None means that it needed no fallback."""
        now = time.monotonic()
        self._has_repeated = self._fallback is not None and now < self._expires
        self._fallback, self._expires = fallback, now + FALLBACK_SECONDS


@dataclass
class ModelFacts:
    """What earlier calls have found out about one model object."""

    lacks_system_role: bool = False
    routes: weakref.WeakKeyDictionary[Validator, RouteCache] = field(
        default_factory=weakref.WeakKeyDictionary
    )


@cached_per_object
def facts_about(handle: object) -> ModelFacts:
    """Return what is known of a model. It is kept by model, since callers often wrap one for each call."""
    return ModelFacts()


class RouteFallback:
    """Holds one call's current route, and those that are left to fall back to."""

    def __init__(
        self, model: ModelInfo, facts: ModelFacts, validator: Validator, wanted: Literal["auto"] | Route
    ) -> None:
        routes = usable_routes(model, validator, wanted)
        # Such a model signs its thinking over the system prompt and the tools, so no step of an agent may
        # change them. The system prompt stays that of the best route, and our tool stays on or off.
        self.pinned = routes[0] if model.runs_tools and binds_thinking(model.name) else None
        if self.pinned:
            routes = [each for each in routes if (each == "tool") == (self.pinned == "tool")]
        self._cache = RouteCache()
        if len(routes) > 1:
            self._cache = facts.routes.setdefault(validator, self._cache)
            routes = [each for each in routes[:-1] if each not in self._cache.unsupported] + routes[-1:]
        self._unsupported: set[Route] = set()
        self._always_instructs = self._has_fallen_back = False
        self._must_note_fallback = True
        if (fallback := self._cache.fallback) and fallback.route in routes:
            routes = routes[routes.index(fallback.route) :]
            self._always_instructs, self._must_note_fallback = fallback.needs_instructions, False
        self.route, *self._later = routes

    @property
    def instructs(self) -> bool:
        return self._always_instructs or self.route in INSTRUCTED

    def fall_back(self, rejection: Rejection) -> bool:
        """Move on to the next route. Return False if there is none."""
        if not self._later:
            return False
        if rejection is Rejection.UNSUPPORTED:
            self._unsupported.add(self.route)
        else:
            self._has_fallen_back = True
        # An unexplained error is worth only one more request, so go straight to the safest route.
        self.route, *self._later = self._later[-1:] if rejection is Rejection.UNEXPLAINED else self._later
        return True

    def leave_if_ignored(self, reply: Reply, failed: ParseResult) -> None:
        """Fall back on instructions if a bad reply shows that the server did not enforce the route."""
        is_prose = failed.kind is FailureKind.NO_JSON
        lacks_call = self.route == "tool" and not reply.calls
        instructed = [route for route in (self.route, *self._later) if route in INSTRUCTED]
        if (is_prose or lacks_call) and instructed:
            self.route, *self._later = instructed
        if is_prose or lacks_call or any(repair.code in ("fence", "prose") for repair in failed.repairs):
            self._always_instructs = self._has_fallen_back = True

    def remember(self, *, is_final: bool) -> None:
        """Tell later calls that the current route has answered with JSON."""
        self._cache.unsupported |= self._unsupported
        if is_final and self._must_note_fallback:
            fallback = CachedFallback(self.route, self._always_instructs)
            self._cache.note(fallback if self._has_fallen_back else None)
            self._must_note_fallback = False
