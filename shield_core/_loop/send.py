"""Builds the request for a plan, and adjusts it until the server accepts it."""

from collections.abc import Generator
from dataclasses import replace
from typing import NamedTuple

from shield_core._loop.context_window import ContextOverflowDetector
from shield_core._loop.routes import INSTRUCTED, ModelFacts, RouteFallback, facts_about
from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import Request
from shield_core._loop.targets import AttemptResult, Fields, Plan
from shield_core._prompt.feedback import alternating
from shield_core._prompt.few_shot import NO_FEW_SHOT, as_text
from shield_core._prompt.instructions import meaning_of_null
from shield_core._providers import errors
from shield_core._providers.errors import Rejection
from shield_core._providers.responses import classify, is_paused
from shield_core._providers.schemas import WRAPPER_KEY, to_wire, wire_schema
from shield_core._providers.vendors import ModelInfo, wants_reasoning_back
from shield_core._read.context import ValidationContext
from shield_core._types.messages import Finish, History, Reply, Turn, Usage
from shield_core._types.options import Route
from shield_core._types.results import FailureKind

_MAX_PAUSES = 10


class LimitRejected(Exception):
    """The server will not take the higher output limit that `cause` called for."""

    def __init__(self, cause: AttemptResult) -> None:
        self.cause = cause


class Sent(NamedTuple):
    """A reply, and what `AttemptResult` keeps of the request that it answers."""

    reply: Reply
    route: Route
    context: ValidationContext
    was_uninstructed: bool
    answers_our_turns: bool
    paused: tuple[Reply, ...]


class RequestSender:
    """Turns one call's plans into requests, and keeps what the server has refused so far."""

    def __init__(self, spec: OutputSpec, model: ModelInfo, history: History) -> None:
        self._spec, self._model = spec, model
        self._facts = ModelFacts() if model.handle is None else facts_about(model.handle)
        self._routes = RouteFallback(model, self._facts, spec.validator, spec.settings.route)
        self._has_system_role = not self._facts.lacks_system_role
        # An agent's request goes out as it would without us, unless a budget needs the count.
        self._wants_usage = spec.wants_value or spec.settings.token_budget is not None
        self._answered: list[Request] = []
        self._openings: dict[tuple[Route, OutputSpec], str] = {}
        self.overflow: ContextOverflowDetector | None = None
        if model.vendor.may_be_local:  # Hosted services answer with an error.
            self.overflow = ContextOverflowDetector(model, history if spec.wants_value else History())
        self.highest_limit = model.highest_limit if model.limit_can_change else 0
        self.rejected_limit: int | None = None
        self.few_shot = NO_FEW_SHOT
        self._has_shown_example = not spec.settings.instructions  # The caller's prompt may show it.

    @property
    def route(self) -> Route:
        return self._routes.route

    @property
    def is_pinned(self) -> bool:
        """Whether every step of the agent must begin with the same system prompt and tools."""
        return self._routes.pinned is not None

    @property
    def wrapper(self) -> str | None:
        """The key that the answer goes under, on a route that needs an object at the root."""
        return self._wrapper_on(self.route)

    def send(self, plan: Plan, spent: Usage) -> Generator[Request, Reply, Sent]:
        """Get a whole reply to the plan. A turn that the provider pauses to run its tools is continued."""
        paused: tuple[Reply, ...] = ()
        request, reply = yield from self._send_once(plan, paused)
        usage, tokens = reply.usage, self._spec.settings.token_budget
        while self._spec.wants_value and self._model.can_be_asked and is_paused(reply.finish_reason):
            if len(paused) == _MAX_PAUSES or (tokens and (spent + usage).total_tokens >= tokens):
                break
            paused += (reply,)
            request, reply = yield from self._send_once(plan, paused)
            usage += reply.usage
        reply = replace(reply, usage=usage) if paused else reply
        context = self._as_requested(plan.target.context) if self._spec.wants_value else plan.target.context
        answers_our_turns = len(request.turns) > len(paused)
        return Sent(reply, self.route, context, self._withholds_instructions(plan), answers_our_turns, paused)

    def _as_requested(self, context: ValidationContext) -> ValidationContext:
        """Tell the context of the wrapper that the request asked for, and of the examples that it showed."""
        generated = context.example_values if self._has_shown_example else frozenset()
        shown = generated | self.few_shot.copied
        return replace(context, wrapper=self.wrapper, example_values=shown)

    def learn_from(self, attempt: AttemptResult) -> None:
        """Remember a route that has worked, and leave one that the server has ignored."""
        if attempt.result.kind not in (FailureKind.NO_JSON, FailureKind.REFUSAL):
            self._routes.remember(is_final=attempt.is_ok)
        has_ended = attempt.finish in (Finish.STOP, Finish.UNKNOWN)
        if attempt.was_uninstructed and has_ended and attempt.is_about_value and not attempt.is_ok:
            self._routes.leave_if_ignored(attempt.reply, attempt.result)

    def _send_once(
        self, plan: Plan, paused: tuple[Reply, ...]
    ) -> Generator[Request, Reply, tuple[Request, Reply]]:
        """Send the request. If the server rejects the output format, fall back to the next route.

        If it rejects `stream_options` or the system role, do without. Any other error passes through.
        """
        first_errors: dict[Rejection, Exception] = {}
        while True:
            request = self._request(plan, paused)
            try:
                reply = yield request
            except Exception as error:
                if self._drops_rejected_part(request, error):
                    continue
                if plan.cause and self._raises_limit(request) and errors.rejects_limit(error):
                    self._lower_ceiling(request, error)
                    raise LimitRejected(plan.cause) from error
                if not (rejection := self._rejection(request, error)):
                    raise
                first_errors.setdefault(rejection, error)
            else:
                return request, self._received(request, reply)
            if not self._routes.fall_back(rejection):
                raise first_errors[rejection]

    def _received(self, request: Request, reply: Reply) -> Reply:
        """Record an answered request, and correct a finish reason that hides an overflow or a truncation."""
        self._answered.append(request)
        self._facts.lacks_system_role |= not self._has_system_role
        if self.overflow and self.overflow.has_lost_input(request, reply):
            return replace(reply, finish_reason="context_length_exceeded")
        return replace(reply, finish_reason="length") if self._used_whole_limit(request, reply) else reply

    def _used_whole_limit(self, request: Request, reply: Reply) -> bool:
        """Detect a truncated reply by its token count, where the finish reason does not show it.

        Some clients lose a stream's finish reason, and Ollama 0.24's Responses API says "completed".
        """
        if reply.usage.output_tokens != (request.limit or self._model.limit):
            return False
        finish = classify(reply.finish_reason)
        return finish is Finish.UNKNOWN or (finish is Finish.STOP and self._model.vendor.may_be_local)

    def _drops_rejected_part(self, request: Request, error: Exception) -> bool:
        """Stop using `stream_options` or the system role if the error rejects it. Return True if so."""
        if self._wants_usage and errors.rejects_usage_option(error):
            self._wants_usage = False
            return True
        is_ours = request.instructions and request.has_system_role and not self._model.has_system_message
        if is_ours and errors.rejects_system_role(error):
            self._has_system_role = False
            return True
        return False

    def _raises_limit(self, request: Request) -> bool:
        return request.limit is not None and all(request.limit != each.limit for each in self._answered)

    def _lower_ceiling(self, request: Request, error: Exception) -> None:
        """Stop raising the limit. If the error names a ceiling, as in "at most 160", try that once."""
        named = None if self.rejected_limit else errors.limit_ceiling(error)
        self.highest_limit = named if named and named < (request.limit or 0) else 0
        self.rejected_limit = request.limit

    def _rejection(self, request: Request, error: Exception) -> Rejection | None:
        """Return what the error says of the route, or None if another route would not help."""
        rejection = errors.rejection(error)
        if any((each.route, each.wire) == (request.route, request.wire) for each in self._answered):
            # The server has just taken this very schema on this route, so it does support them.
            return None if rejection in (None, Rejection.UNEXPLAINED) else Rejection.TRANSIENT
        return rejection

    def _request(self, plan: Plan, paused: tuple[Reply, ...]) -> Request:
        """Build the request for a plan, on the current route."""
        target, dialect = plan.target, self._model.vendor.dialect
        validator, system, turns = target.spec.validator, "", (*target.turns, *plan.turns)
        if isinstance(target, Fields):
            wire = to_wire(target.patch.schema(validator.public_index), validator, dialect)
        else:
            wire = wire_schema(validator, dialect)
        if self._spec.settings.instructions:
            system = self._opening(target.spec if target.chunk else self._spec)
            turns = _ending_with(turns, self._later_instructions(plan, system))
        turns = turns and alternating(turns)
        examples = self.few_shot.turns(self.wrapper) if self.few_shot.pairs else ()
        if examples and wants_reasoning_back(self._model.name):  # A made-up turn has none.
            system, examples = f"{system}\n\n{as_text(examples)}".lstrip(), ()
        return Request(
            self.route,
            wire,
            system,
            (*turns, *(Turn("assistant", each.text, replay=each) for each in paused)),
            plan.limit,
            self._wants_usage,
            target.chunk,
            self._has_system_role,
            is_retry=bool(self._answered),
            examples=examples,
        )

    def _opening(self, spec: OutputSpec) -> str:
        """Return what goes in the system message. Prompt caches and signed thinking need it to stay put."""
        route = self._routes.pinned or self.route
        if (route, spec) not in self._openings:
            wrapper = self._wrapper_on(route)
            if route in INSTRUCTED or (self._routes.instructs and not self._routes.pinned):
                opening = self._full_instructions(spec, wrapper)
                self._has_shown_example |= not self.few_shot.pairs
            elif self._model.vendor.hides_schema and route == "native":
                opening = spec.instructions(wrapper, with_example=False)  # It could only be copied.
            else:
                opening = meaning_of_null(spec.validator.public_index, wrapper)
            self._openings[route, spec] = opening
        return self._openings[route, spec]

    def _full_instructions(self, spec: OutputSpec, wrapper: str | None) -> str:
        """Return the instructions with their example. `few_shot` takes the place of a generated example."""
        is_callers = not isinstance(spec.settings.example, bool | None)
        return spec.instructions(wrapper, with_example=is_callers or not self.few_shot.pairs)

    def _later_instructions(self, plan: Plan, opening: str) -> str:
        """Return the instructions that the system message lacks, without an example that could be copied."""
        spec = plan.target.spec
        if isinstance(plan.target, Fields):  # Its own turn shows the schema of the fields.
            return ""
        if self._withholds_instructions(plan) or opening == self._full_instructions(spec, self.wrapper):
            return ""
        instructions = spec.instructions(self.wrapper, with_example=False)
        return "" if (plan.turns or plan.target.turns) and opening == instructions else instructions

    def _withholds_instructions(self, plan: Plan) -> bool:
        """Tell whether the request trusts the route to enforce the format, and so has no instructions."""
        # Feedback always has them, since the server may be enforcing a schema that the model never saw.
        is_feedback = plan.cause and plan.cause.is_about_value and plan.issues
        is_instructed = self._routes.instructs or is_feedback or isinstance(plan.target, Fields)
        return self._spec.settings.instructions and not is_instructed

    def _wrapper_on(self, route: Route) -> str | None:
        validator = self._spec.validator
        if self._model.own_route or route == "text":
            return None
        if route == "json_mode":  # It promises an object, and asks for no particular one.
            return WRAPPER_KEY if validator.types - {"object"} else None
        return WRAPPER_KEY if wire_schema(validator).wrapped else None


def _ending_with(turns: tuple[Turn, ...], text: str) -> tuple[Turn, ...]:
    if not text:
        return turns
    if not turns:
        return (Turn("user", text),)
    return *turns[:-1], replace(turns[-1], text=f"{turns[-1].text}\n\n{text}")
