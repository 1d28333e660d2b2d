"""Reading a document in chunks: ask for each, divide those that prove too long, join, and settle the rest.

No chunk is skipped. If one gives no value, the call fails and names it.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from shield_core._loop.call import Call
from shield_core._loop.configurable import raise_for_clash
from shield_core._loop.steps import Checks, Flow, Preview
from shield_core._loop.targets import AttemptResult, Plan, Target
from shield_core._parse.decode import load_exactly
from shield_core._providers.errors import exceeds_context
from shield_core._read.context import ValidationContext
from shield_core._read.result import ParseResult
from shield_core._schema.index import names_in
from shield_core._split.boundaries import Boundaries
from shield_core._split.chunking import Chunk, Document
from shield_core._split.findings import Finding, filled_values
from shield_core._split.join import Join, Reason
from shield_core._split.open_fields import OpenFields, fields_that_break, question
from shield_core._split.sizing import smaller_chunks
from shield_core._types.issues import RawIssue
from shield_core._types.messages import Finish, Reply
from shield_core._types.paths import Path, overlap
from shield_core._types.results import FailureKind, Repair
from shield_core._validate.derived import chunk_validator, declared_at, lists_within

_FAILURES_TO_GIVE_UP = 8
_PART = (
    "The text below is one part of a longer document. Use only this part. Give null for a field that it "
    "lacks, and an empty list if it holds no item."
)
_ECHO = (
    "These values are from an example, and not from this part. Give null or an empty list for what it lacks."
)
_NOT_FOUND = "No chunk of the document gave a value for this required field"
_PRIVATE = "With include_previous_output=False, the model cannot be shown what the chunks gave."
_TOO_LONG = "The value was joined from several chunks, and its invalid part is too long to ask for again."


@dataclass(eq=False)
class Job:
    """One run of the loop, about a text that is shown in the document's place."""

    target: Target
    text: str
    chunk: Chunk | None = None  # None for the request about the open fields.
    cause: AttemptResult | None = None  # The truncated reply that this chunk was divided after.
    attempt: AttemptResult | None = None  # The last one, once the job has ended.
    error: Exception | None = None  # What the provider raised instead.

    @property
    def plan(self) -> Plan:
        return Plan(self.target, limit=self.cause.plan.limit if self.cause else None)

    @property
    def is_too_long(self) -> bool:
        return exceeds_context(self.error) if self.error else is_too_long(self.attempt)


def is_too_long(attempt: AttemptResult | None) -> bool:
    return bool(attempt and (attempt.hit_limit or attempt.finish is Finish.CONTEXT_FULL))


class Runner(Protocol):
    """Runs jobs, one or several at a time, and adds their attempts to the call's log."""

    @property
    def has_room(self) -> bool: ...

    def objection(self) -> str | None:
        """Say why no further job may start, or return None if one may."""

    def start(self, job: Job) -> None: ...

    def wait(self) -> Flow[list[Job]]:
        """Return the next jobs to end, or none if none is running."""


@dataclass
class _Stopped(Exception):
    """Ends an extraction with a failure."""

    attempt: AttemptResult
    partial_data: Any


class Extraction:
    """Gets one value from the chunks of one document."""

    def __init__(
        self,
        call: Call,
        document: Document,
        runner: Runner,
        on_progress: Callable[[int], object] = lambda characters: None,
    ) -> None:
        whole = Target(call.spec, call.context)
        self._call, self._whole, self._document, self._runner = call, whole, document, runner
        self._on_progress, self._index = on_progress, whole.spec.validator.public_index
        self._spec = whole.spec.for_part(chunk_validator(whole.spec.validator), check=None)
        self._answers: list[Finding] = []
        self._last: AttemptResult | None = None
        self._repairs: list[Repair] = []
        self._previewed = 0
        self._is_tight = False  # Whether any text has proved too long.

    def read(self, chunks: Sequence[Chunk], cause: AttemptResult | None) -> Flow[tuple[AttemptResult, Any]]:
        """Return an attempt whose result is the whole value. After a failure, also return what was found.

        Args:
            cause: The attempt at the whole document, if one was answered.
        """
        self._last, self._is_tight = cause, cause is not None
        try:
            yield from self._read_all(chunks, cause, self._answers, may_divide=True)
            yield from self._read_across_boundaries()
            attempt = yield from self._settle(Join(self._index, self._answers))
        except _Stopped as stopped:
            return stopped.attempt, stopped.partial_data
        if self._call.previews:
            yield from self._call.previews.of_joined(self._whole, attempt.result.data)
        return attempt, None

    def _read_across_boundaries(self) -> Flow[None]:
        boundaries = Boundaries(
            self._document, self._answers, items_are_objects=self._items_are_objects, is_tight=self._is_tight
        )
        if chunks := boundaries.chunks_to_read:
            second_readings: list[Finding] = []
            yield from self._read_all(chunks, None, second_readings, may_divide=False)
            self._answers = boundaries.answers_with(second_readings)

    @property
    def _items_are_objects(self) -> bool:
        lists = lists_within(self._index, [()])
        return any(len(names_in(declared_at(self._index, (*path, 0)))) > 1 for path in lists)

    def _read_all(
        self,
        chunks: Sequence[Chunk],
        cause: AttemptResult | None,
        answers: list[Finding],
        *,
        may_divide: bool,
    ) -> Flow[None]:
        """Fill `answers`, in the document's order. After a provider's error, let running jobs finish."""
        waiting = deque((chunk, cause) for chunk in chunks)
        failed: list[Job] = []
        objection = None
        while True:
            while waiting and self._runner.has_room and not (objection := self._objection(failed, answers)):
                self._runner.start(self._job_for(*waiting.popleft()))
            if not (jobs := (yield from self._runner.wait())):
                break
            for job in jobs:
                assert job.chunk
                self._last = job.attempt or self._last
                if job.attempt and job.attempt.is_ok and job.attempt.result.json is not None:
                    result = job.attempt.result
                    answers.append(Finding(load_exactly(result.json or ""), job.chunk, result.origin))
                    self._repairs += result.repairs
                    self._on_progress(len(job.chunk.text) if may_divide else 0)
                elif may_divide and len(pieces := self._pieces(job)) > 1:
                    self._is_tight = True
                    waiting.extendleft((piece, job.attempt or job.cause) for piece in reversed(pieces))
                else:
                    failed.append(job)
            yield from self._previews()
        answers.sort(key=lambda answer: answer.chunk.start)
        if failed or waiting:
            unread = sorted((chunk for chunk, _ in waiting), key=lambda chunk: chunk.start)
            raise self._failure(failed, unread, objection or "")

    def _objection(self, failed: Sequence[Job], answers: Sequence[Finding]) -> str | None:
        if any(job.error for job in failed):
            return "The provider raised an error."
        if len(failed) >= max(_FAILURES_TO_GIVE_UP, 2 * len(answers)):
            return "Most chunks failed, so no further one was sent."
        return self._runner.objection()

    def _job_for(self, chunk: Chunk, cause: AttemptResult | None) -> Job:
        context = self._spec.context_within(self._whole.context, chunk.source)
        return Job(ChunkTarget(self._spec, context), as_part(chunk.shown), chunk, cause)

    def _pieces(self, job: Job) -> list[Chunk]:
        return smaller_chunks(self._document, job.chunk, job.attempt) if job.chunk and job.is_too_long else []

    def _previews(self) -> Iterator[Preview]:
        """Show the value of the chunks that have been read without a gap, as it grows by a tenth."""
        if not self._call.previews:
            return
        self._answers.sort(key=lambda answer: answer.chunk.start)
        count, end = 0, 0
        for answer in self._answers:
            if answer.chunk.start > end and self._document.text[end : answer.chunk.start].strip():
                break
            count, end = count + 1, answer.chunk.end
        if count > 1.1 * self._previewed:
            self._previewed = count
            data = Join(self._index, self._answers[:count]).settled_data
            yield from self._call.previews.of_joined(self._whole, data)

    def _failure(self, failed: list[Job], unread: Sequence[Chunk], objection: str) -> Exception:
        failed.sort(key=lambda job: job.chunk.start if job.chunk else 0)
        if errors := [job.error for job in failed if job.error]:
            return errors[0]
        issues = [
            RawIssue((), f"The chunk at {_offsets(job.chunk)} gave no value ({job.attempt.result.kind}).")
            for job in failed
            if job.chunk and job.attempt
        ]
        if unread:
            span = _offsets(replace(unread[0], end=unread[-1].end))
            issues.append(RawIssue((), f"The chunks at {span} were not all read."))
        attempt = failed[0].attempt if failed else self._last
        assert attempt
        if attempt.is_ok:
            attempt = replace(attempt, result=ParseResult(kind=FailureKind.TRUNCATED))
        why = "It cannot be divided further." if failed and failed[0].is_too_long else ""
        attempt = replace(
            attempt,
            result=replace(attempt.result, issues=[*issues[:10], *attempt.result.issues, *issues[10:]]),
            why_stopped=" ".join(filter(None, [attempt.why_stopped, why, objection if unread else ""])),
        )
        return _Stopped(attempt, Join(self._index, self._answers).settled_data)

    def _settle(self, join: Join) -> Flow[AttemptResult]:
        """Validate the joined value, and ask the model about whatever is open."""
        spec = self._whole.spec
        if join.missing:
            issues = [RawIssue(path, _NOT_FOUND) for path in join.missing]
            raise self._stop(join, issues, "Allow null for it, or give it a default.")
        result = self._whole.validate(join.data, join.origin)
        raise_for_clash(self._call.other_meanings, self._whole, result)
        if spec.settings.checks and not (result.kind or join.open):
            result = yield Checks(spec.settings.checks, result)
        if not (result.kind or join.open):
            return self._attempt_with(result)

        # An issue with a stand-in says nothing of the value that the model will choose.
        stand_ins = [path for path, reason in join.open.items() if reason is not Reason.REPEATED]
        issues = [issue for issue in result.issues if not any(overlap(issue.path, at) for at in stand_ins)]
        if (broken := fields_that_break(join, issues)) is None:
            raise self._stop(join, issues, _TOO_LONG)
        fields = join.open | broken
        text = question(spec, self._document, join, fields, issues)
        unsettled = [*issues, *(RawIssue(path, "The chunks do not settle this field") for path in join.open)]
        if objection := self._runner.objection() if text else _PRIVATE:
            raise self._stop(join, unsettled, objection)
        target = OpenFields.of(self._whole, self._answers, join, fields)
        self._runner.start(Job(target, text))
        (job,) = yield from self._runner.wait()
        if job.error and job.is_too_long:
            raise self._stop(join, unsettled, "What the chunks gave is too long for the context window.")
        if job.error or not job.attempt:
            raise job.error or AssertionError
        self._last = job.attempt
        if job.attempt.result.kind or job.attempt.result.json is None:
            raise _Stopped(job.attempt, join.settled_data)
        return self._attempt_with(target.joined(job.attempt.result))

    def _stop(self, join: Join, issues: list[RawIssue], why: str) -> _Stopped:
        attempt = self._attempt_with(ParseResult(kind=FailureKind.SCHEMA, issues=issues))
        return _Stopped(replace(attempt, why_stopped=why), join.settled_data)

    def _attempt_with(self, result: ParseResult) -> AttemptResult:
        assert self._last
        return replace(self._last, plan=Plan(self._whole), result=replace(result, repairs=self._repairs))


class ChunkTarget(Target):
    """Asks for what one chunk holds of the value."""

    @property
    def is_complete(self) -> bool:
        return False

    def parse(self, reply: Reply, finish: Finish, context: ValidationContext) -> ParseResult:
        result = super().parse(reply, finish, context)
        if result.suspicions and not result.kind and _echoes_example(result.data, context):
            return ParseResult.failure(FailureKind.SCHEMA, _ECHO)
        return result

    def index_of(self, path: Path, index: int, item: Any) -> None:
        return None  # Its place is known only once it has been joined.


def _echoes_example(data: Any, context: ValidationContext) -> bool:
    """Whether an answer has several of an example's values, and nothing from its chunk.

    SmolLM2 answers so for a chunk that holds nothing, and repeats itself if it is only asked to confirm.
    """
    values = {each for each in filled_values(data) if not isinstance(each, bool)}
    is_from_chunk = context.source is None or any(map(context.source.has, values))
    return len(values & context.example_values) > 1 and not is_from_chunk


def as_part(text: str) -> str:
    return f"{_PART}\n\n{text}"


def _offsets(chunk: Chunk) -> str:
    return f"characters {chunk.start} to {chunk.end}"
