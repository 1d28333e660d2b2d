"""Begins a call: decides whether the loop runs, what it asks for, and whether a split follows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from shield_core._loop.call import AttemptLog, Call
from shield_core._loop.configurable import Shared
from shield_core._loop.outcome import Outcome, conclude
from shield_core._loop.routes import sendable_routes
from shield_core._loop.run import run
from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import Flow, Request, Run
from shield_core._loop.targets import Plan, Target
from shield_core._providers.schemas import wire_schema
from shield_core._providers.vendors import ModelInfo
from shield_core._read.tool_arguments import Tool
from shield_core._split.fields import Split
from shield_core._types.messages import History, Message
from shield_core._types.options import Route, settings_from
from shield_core._types.results import Attempts

PER_CALL = ("context", "session_id", "source")
_NO_MODEL = ModelInfo(own_route="text", can_be_asked=False)
_SAFETY_OPTIONS = ("check", "context", "grounded", "source", "include_previous_output")


def begin(
    spec: OutputSpec,
    model: ModelInfo = _NO_MODEL,
    messages: Iterable[Message] = (),
    options: Mapping[str, Any] | None = None,
    tools: Sequence[Tool] = (),
) -> Run[Outcome]:
    """Return one call, for a driver to run.

    Args:
        model: By default none, as for a parser, which is handed its reply.
        messages: The caller's own.
        options: Those that hold for this call alone, from `call_options`.
        tools: Those that the caller is going to run, if the model calls them.
    """
    if not spec.is_enabled:
        return _PlainRun(spec)
    if not spec.settings.check_tools:
        refuse_grounded(tools, "check_tools=False")
    return _ShieldedCall(spec, model, History(messages), options or {}, tools)


class _ShieldedCall(Call):
    """Runs the loop, and then a split if the value did not fit one reply."""

    def flow(self) -> Flow[Outcome]:
        target = self.tools if self.tools and not self.spec.wants_value else Target(self.spec, self.context)
        if self.spec.settings.few_shot:
            self.sender.few_shot = yield from self.choose_examples()
        try:
            attempt = yield from run(self, Plan(target))
        except Exception as error:
            split = Split(self)
            attempt = yield from split.after_error(error)
        else:
            if attempt.is_ok or not attempt.is_about_value:
                return (yield from conclude(self, attempt))
            split = Split(self)
            attempt = yield from split.after(attempt)
        return (yield from conclude(self, attempt, split.advice(attempt), split.partial_data(attempt)))


class _PlainRun(Run[Outcome]):
    """Makes one request, and does not parse its reply."""

    def __init__(self, spec: OutputSpec) -> None:
        self._spec = spec

    def flow(self) -> Flow[Outcome]:
        reply = yield Request("text", wire_schema(self._spec.validator))
        log = AttemptLog(self._spec)
        log.add("text", reply)
        return Outcome(reply.text, None, None, Attempts(log.attempts), (), reply)


def call_options(kwargs: dict[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """Take a call's own options out of `kwargs`, and add those that `shared` holds."""
    options = {name: Shared(shared[name]) for name in PER_CALL if shared.get(name) is not None}
    return options | {name: kwargs.pop(name) for name in PER_CALL if name in kwargs}


def is_enabled(options: Mapping[str, Any]) -> bool:
    """Read the option for an entry point that has no schema yet. A faulty option raises."""
    return settings_from(options).enabled


def with_safety_options(inner: Mapping[str, Any] | None, own: Mapping[str, Any]) -> dict[str, Any]:
    """Add to an entry point's options the safety options of the shielded model that it unwraps."""
    return {name: value for name, value in (inner or {}).items() if name in _SAFETY_OPTIONS} | dict(own)


def refuse_grounded(tools: Iterable[Tool], obstacle: str) -> None:
    """Raise if a tool has a `Grounded()` parameter, at a step whose calls are not going to be checked."""
    if tool := next((each for each in tools if each.validator.has_grounded_fields), None):
        raise ValueError(f"{tool.name} has a Grounded() parameter, which cannot be checked with {obstacle}.")


def preferring(route: Route | None, model: ModelInfo) -> dict[str, Any]:
    """Return the options that ask for `route`, if the model has it."""
    return {"route": route} if route in sendable_routes(model) else {}


@contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Turn a failed import of `package` into an error that says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ImportError(
            f'{package} is not installed. In a checkout of Output Shield, run: pip install ".[{extra}]"'
        ) from error
