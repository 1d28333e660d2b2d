"""Defines what a request asks for, how its reply is parsed, and the result of one attempt."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from shield_core._loop.patch import Patch
from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import SourceChunk
from shield_core._parse.decode import dump_exactly, load_exactly, same
from shield_core._parse.finished import Finished, finished_part
from shield_core._read.context import ValidationContext
from shield_core._read.reader import read_text, unfinished
from shield_core._read.result import Merged, Origin, ParseResult, Written
from shield_core._read.tool_calls import ToolCallsResult
from shield_core._types.issues import ParseError, RawIssue, Suspicion
from shield_core._types.messages import Finish, Reply, Turn
from shield_core._types.options import Route
from shield_core._types.paths import Path
from shield_core._types.results import FailureKind
from shield_core._validate import validator_for
from shield_core._validate.validator import Validator

Allowance = Literal["max_repairs", "split_calls"]  # The option that pays for a further request.


@dataclass(frozen=True)
class Target:
    """Asks for the whole value. Subclasses ask for some fields, a slice of a list, or tool calls."""

    spec: OutputSpec
    context: ValidationContext
    turns: tuple[Turn, ...] = ()  # They ask for this target, and any feedback follows them.
    chunk: SourceChunk | None = None  # What the model is shown in place of the source.

    @property
    def base(self) -> "Target":
        """The target that this one asks for some fields of, or else itself."""
        return self

    @property
    def is_complete(self) -> bool:
        """Whether a good result is the caller's value, so that their checks apply."""
        return True

    @property
    def fits_one_reply(self) -> bool:
        """Whether the model can be asked for all of it again."""
        return True

    def can_ask_for(self, path: Path) -> bool:
        """Tell whether the part at `path` fits one reply."""
        return True

    def parse(self, reply: Reply, finish: Finish, context: ValidationContext) -> ParseResult:
        return parse_reply(reply, finish, context)

    def validate(self, data: Any, origin: Origin) -> ParseResult:
        """Validate data that was put together from replies which have been parsed already."""
        context = replace(self.context, trusts_strings=True)
        try:
            return replace(context.read(dump_exactly(data)), origin=origin)
        except ParseError as error:
            return ParseResult.failed(error)

    def index_of(self, path: Path, index: int, item: Any) -> int | None:
        """Return the place in the caller's value of an item that is streaming in, if it has one."""
        return index

    def snapshot(self, result: ParseResult) -> Any:
        """Return the value so far, if it cannot be shown token by token."""
        return None


@dataclass(frozen=True, kw_only=True)
class Fields(Target):
    """Asks for some fields of a value, and merges them into what is known of it."""

    whole: Target
    patch: Patch
    validates: bool = True  # False while other fields have yet to be asked for.

    @classmethod
    def of(cls, whole: Target, patch: Patch, *, validates: bool = True) -> Self:
        shared = whole.spec, whole.context, whole.turns, whole.chunk
        return cls(*shared, whole=whole, patch=patch, validates=validates)

    @property
    def base(self) -> Target:
        return self.whole

    @property
    def is_complete(self) -> bool:
        return self.validates and self.whole.is_complete

    def parse(self, reply: Reply, finish: Finish, context: ValidationContext) -> ParseResult:
        is_a_field = any(path[0] == context.wrapper for path in self.patch.paths)
        answer = parse_reply(reply, finish, any_json(context, keeps_wrapper=not is_a_field))
        if answer.kind or answer.json is None:
            return answer
        merge = self.patch.merge(load_exactly(answer.json), self.spec.validator)
        if errors := [issue for issue in merge.issues if not isinstance(issue, Suspicion)]:
            return ParseResult(kind=FailureKind.SCHEMA, issues=errors)
        origin = Merged(self.patch.origin, answer.origin, merge.taken, merge.removed)
        if self.validates:
            merged = self.whole.validate(merge.data, origin)
        else:
            merged = ParseResult(json=dump_exactly(merge.data), data=merge.data, origin=origin)
        dropped_keys = [issue for issue in merge.issues if isinstance(issue, Suspicion)]
        suspicions = list(dict.fromkeys([*answer.suspicions, *dropped_keys, *merged.suspicions]))
        return replace(merged, repairs=answer.repairs, suspicions=suspicions)

    def index_of(self, path: Path, index: int, item: Any) -> int | None:
        # Outside the fields that were asked for, the model may number items as it likes.
        is_asked_for = any(path[: len(asked)] == asked for asked in self.patch.paths)
        return self.whole.index_of(path, index, item) if is_asked_for else None

    def snapshot(self, result: ParseResult) -> Any:
        return self.whole.snapshot(result) or (result.data if self.whole.is_complete else None)


@dataclass
class Plan:
    """The next request: what it asks for, and what it says of earlier replies."""

    target: Target
    turns: tuple[Turn, ...] = ()  # The last reply and the feedback on it. They follow the target's turns.
    limit: int | None = None  # On output tokens. None leaves the model's own.
    cause: "AttemptResult | None" = None  # The failed attempt that this request follows from.
    feedback: str | None = None  # Only recorded, in `Attempt.feedback`. What is sent is in `turns`.
    issues: tuple[RawIssue, ...] = ()  # Those that the model is being told of.
    repeats: int = 0  # How often it has been told of them before.
    earlier: tuple["AttemptResult", ...] = ()  # The failed attempts at the same value.
    allowance: Allowance = "max_repairs"


@dataclass
class AttemptResult:
    """A reply to a plan, and what came of it."""

    plan: Plan
    route: Route
    reply: Reply
    finish: Finish
    context: ValidationContext = field(repr=False)
    result: ParseResult
    was_uninstructed: bool = False  # The route was trusted to give the format, so the prompt did not ask.
    answers_our_turns: bool = False  # The request had turns of ours, which the caller's history lacks.
    paused: tuple[Reply, ...] = ()  # The earlier parts of the reply's turn, if the provider paused it.
    why_stopped: str = ""  # Why a failure was not retried.

    @property
    def is_ok(self) -> bool:
        return self.result.kind is None

    @property
    def hit_limit(self) -> bool:
        """Whether it failed because the output limit ended the reply."""
        return self.finish is Finish.LIMIT and not self.is_ok

    @property
    def is_about_value(self) -> bool:
        """False if the reply was taken as calls to the caller's tools, or as plain text."""
        return not isinstance(self.result, ToolCallsResult)

    @property
    def validator(self) -> Validator:
        """The validator that the result's issues come from."""
        of_tool = self.result.validator if isinstance(self.result, ToolCallsResult) else None
        return of_tool or self.plan.target.spec.validator

    @cached_property
    def finished(self) -> Finished:
        """What was finished of a reply that stops short."""
        text, validator = self.reply.content, self.context.validator
        if unfinished(self.finish) and any(call.is_parsed for call in self.reply.calls):
            text = text.rstrip(']}"')  # The client may have added these, to half an item.
        return finished_part(text, validator.types, validator.names, self.context.wrapper)

    @property
    def partial_data(self) -> Any:
        """The most that is known of the target's value, not validated."""
        target, result = self.plan.target, self.result
        if result.json is not None:
            return load_exactly(result.json)
        if isinstance(target, Fields):
            return target.patch.data
        return None if result.kind in (FailureKind.AMBIGUOUS, FailureKind.TOO_LARGE) else self.finished.data


def any_json(context: ValidationContext, *, keeps_wrapper: bool = True) -> ValidationContext:
    """Return a context that reads a reply as this one does, and takes any value."""
    wrapper = context.wrapper if keeps_wrapper else None
    return ValidationContext(
        validator_for(None), source=context.source, wrapper=wrapper, close_brackets=context.close_brackets
    )


def parse_reply(reply: Reply, finish: Finish, context: ValidationContext) -> ParseResult:
    """Parse the value in a reply's text, or in the arguments of its calls to our own tool."""
    if failed := unfinished(finish):
        return failed
    texts = dict.fromkeys(call.arguments.strip() or "{}" for call in reply.calls) or [reply.text]
    first, *others = [read_text(text, finish, context) for text in texts]
    if finish is Finish.INVALID and first.kind is not FailureKind.SCHEMA:  # The provider rejected it.
        message = "The provider could not read the reply. Write it again, as valid JSON."
        return ParseResult.failure(FailureKind.SYNTAX, message)
    if any(other.json is None or not same(other.data, first.data) for other in others):
        message = "The reply holds several different answers. Give exactly one."
        return ParseResult.failure(FailureKind.AMBIGUOUS, message)
    if reply.calls and first.kind is FailureKind.NO_JSON:  # Broken arguments are worth a retry.
        first.kind = FailureKind.SYNTAX
    if first.json is not None:
        first.origin = Written(reply, first.json, first.position)
    return first
