"""Defines the steps that a call yields, since it does no I/O of its own. A driver carries them out.

A step is a request to send, a function of the caller's to run, an event, or something for a stream to show.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from inspect import isawaitable, iscoroutine, iscoroutinefunction
from typing import Any, Generic, TypeVar

from shield_core._parse.streaming import Partial
from shield_core._providers.schemas import WireSchema
from shield_core._read.result import ParseResult
from shield_core._report.events import Event, warn
from shield_core._types.errors import ShieldError
from shield_core._types.issues import RawIssue
from shield_core._types.messages import Delta, Turn
from shield_core._types.options import Checker, Listener, Route
from shield_core._types.results import FailureKind, Item


@dataclass(frozen=True, slots=True)
class SourceChunk:
    """A part of the source, which takes its place wherever the caller's messages hold it."""

    source: str
    part: str

    def put_in(self, text: str) -> str:
        return text.replace(self.source, self.part)


@dataclass(slots=True)
class Request:
    """What to send: the caller's messages, with `instructions` in the system message and `turns` last."""

    route: Route
    wire: WireSchema
    instructions: str = ""
    turns: tuple[Turn, ...] = ()
    limit: int | None = None  # None leaves the model's own.
    wants_usage: bool = True  # Some servers report a stream's usage only if asked. Some reject the asking.
    chunk: SourceChunk | None = None
    has_system_role: bool = True  # If not, `instructions` open the first user turn.
    is_retry: bool = False  # An earlier request of this call has been answered.
    examples: tuple[Turn, ...] = ()  # They stand between the system message and the caller's other messages.

    @property
    def prefix(self) -> tuple[object, ...]:
        """What it puts before the caller's messages: instructions, examples, and any tool of ours."""
        return self.instructions, self.examples, self.chunk, self.wire if self.route == "tool" else None

    def continues(self, earlier: "Request", turns: int) -> bool:
        """Tell whether an earlier request was just this one, with only the first `turns` of its turns."""
        return (earlier.prefix, earlier.turns) == (self.prefix, self.turns[:turns])


_REJECTED = "A check rejected this value"
_NOT_AWAITED = "An async check needs an async call of a model, such as ainvoke or acall."


def refuse_async(checks: Sequence[Checker]) -> None:
    """Raise if a check is async, since a sync call cannot await it."""
    if any(iscoroutinefunction(check) or iscoroutinefunction(type(check).__call__) for check in checks):
        raise TypeError(_NOT_AWAITED)


class Action:
    """Work that may do I/O, such as a function of the caller's. The flow is sent its result."""

    def run(self) -> Any:
        raise NotImplementedError

    async def arun(self) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class ChooseExamples(Action):
    """Calls the function that was given as `few_shot`."""

    choose: Callable[[str], Any]
    text: str

    def run(self) -> Any:
        if iscoroutine(examples := self.choose(self.text)):
            examples.close()
            raise TypeError("An async few_shot function needs an async call, such as ainvoke or acall.")
        return examples

    async def arun(self) -> Any:
        import asyncio  # Slow to import, and an async caller has done so already.

        examples = await asyncio.to_thread(self.choose, self.text)  # It may block on a vector store.
        return await examples if isawaitable(examples) else examples


@dataclass(frozen=True)
class Checks(Action):
    """Runs every check on a valid result, so that one retry can report all that fail."""

    checks: Sequence[Checker]
    result: ParseResult

    def run(self) -> ParseResult:
        returned = list(map(self._call, self.checks))
        if unawaited := list(filter(isawaitable, returned)):
            for coroutine in filter(iscoroutine, unawaited):
                coroutine.close()
            raise TypeError(_NOT_AWAITED)
        return self._with_issues(returned)

    async def arun(self) -> ParseResult:
        returned = []
        for check in self.checks:
            answer = self._call(check)
            try:
                returned.append(await answer if isawaitable(answer) else answer)
            except ValueError as error:
                returned.append(_rejection(error))
        return self._with_issues(returned)

    def _call(self, check: Checker) -> Any:
        try:
            return check(self.result.value)
        except ValueError as error:
            return _rejection(error)

    def _with_issues(self, returned: list[Any]) -> ParseResult:
        issues = list(dict.fromkeys(filter(None, map(self._issue_in, returned))))
        return replace(self.result, kind=FailureKind.SCHEMA, issues=issues) if issues else self.result

    def _issue_in(self, answer: Any) -> RawIssue | None:
        """Read what a check returned. None, True and the value itself pass, and anything false fails."""
        if isinstance(answer, RawIssue):
            return answer
        if answer is None or (answer is self.result.value and answer is not False):
            return None
        if isinstance(answer, tuple) and answer and not answer[0]:  # As in (False, "too high").
            return RawIssue((), _REJECTED, " ".join(each for each in answer if isinstance(each, str)))
        if not answer:  # NumPy's False and 0 are not the object False.
            return RawIssue((), _REJECTED)
        if answer != True and answer != self.result.value:  # noqa: E712
            warn(
                f"A check returned a {type(answer).__name__}, which counts as a pass. "
                "To reject a value, return False or raise a ValueError."
            )
        return None


def _rejection(error: ValueError) -> RawIssue:
    if isinstance(error, ShieldError):  # The check's own model failed, which says nothing of the value.
        raise error
    return RawIssue((), _REJECTED, str(error))


T = TypeVar("T")
Preview = Partial | Item | Delta
Step = Request | Action | Event | Preview
Flow = Generator[Step, Any, T]  # It is sent the reply to each request, or thrown the provider's error.


class Run(ABC, Generic[T]):
    """One call, as a driver sees it."""

    listeners: Sequence[Listener] = ()
    checks: Sequence[Checker] = ()

    @abstractmethod
    def flow(self) -> Flow[T]:
        """Yield each request, action, event and preview, and return the outcome."""

    def preview(self, delta: Delta) -> Iterable[Preview]:
        """Return what to show of a piece of the reply that is streaming in."""
        return ()

    def restart_preview(self) -> None:
        """Forget the pieces that are held back, because the reply has begun anew."""

    def aborted(self, error: BaseException) -> Event | None:
        """Return the last event of a call that an exception or a cancellation has ended."""
        return None
