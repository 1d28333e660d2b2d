"""What every kind of split does: ask for one part, keep the value so far, or stop."""

from dataclasses import dataclass, replace
from typing import Any

from shield_core._loop.call import Call
from shield_core._loop.run import run
from shield_core._loop.steps import Flow, SourceChunk
from shield_core._loop.targets import AttemptResult, Plan, Target
from shield_core._read.result import Origin
from shield_core._split.extraction import Job


@dataclass
class PartialValue:
    """A value that is being put together. It has not been validated as a whole."""

    data: Any
    origin: Origin = None


class SplitStopped(Exception):
    """Ends a split with an attempt that has failed, or that has turned to the caller's tools."""

    def __init__(self, attempt: AttemptResult) -> None:
        self.attempt = attempt


def stop(last: AttemptResult, why: str, truncated: AttemptResult | None = None) -> SplitStopped:
    """Stop after `last`. If that reply was good, the call's failure is the one that began the split."""
    if truncated and last.is_ok:
        result = replace(last.result, kind=truncated.result.kind, issues=truncated.result.issues)
        last = replace(last, result=result)
    return SplitStopped(replace(last, why_stopped=why))


def ask_for_part(
    call: Call, part: Target, last: AttemptResult, truncated: AttemptResult
) -> Flow[AttemptResult]:
    """Run the loop for one part, which `split_calls` pays for."""
    if objection := call.objection("split_calls"):
        raise stop(last, objection, truncated)
    request = part.turns[-1].text if part.turns else None
    plan = Plan(part, limit=last.plan.limit, cause=truncated, feedback=request, allowance="split_calls")
    attempt = yield from run(call, plan)
    if attempt.is_ok and attempt.result.json is None:  # A call to a tool is no empty part.
        raise SplitStopped(attempt)
    return attempt


def shown_source(call: Call) -> str:
    """Return the caller's source if their messages hold it, so that a chunk can take its place."""
    source = (call.source or "").strip()
    return source if source and any(source in text for text in call.history.inputs) else ""


class InSameCall:
    """Runs an extraction's jobs one by one, with each text in the source's place. `split_calls` pays."""

    def __init__(self, call: Call) -> None:
        self._call, self._source, self._has_failed = call, shown_source(call), False
        self._job: Job | None = None

    @property
    def has_room(self) -> bool:
        return self._job is None

    def objection(self) -> str | None:
        return "A chunk has failed." if self._has_failed else self._call.objection("split_calls")

    def start(self, job: Job) -> None:
        self._job = job

    def wait(self) -> Flow[list[Job]]:
        call, job, self._job = self._call, self._job, None
        if job is None:
            return []
        target, answered = (
            replace(job.target, chunk=SourceChunk(self._source, job.text)),
            len(call.log.attempts),
        )
        call.budget.pay("split_calls")
        try:
            job.attempt = yield from run(call, replace(job.plan, target=target))
        except Exception as error:
            job.error = error
            call.budget.left["split_calls"] += len(call.log.attempts) == answered  # A rejection is free.
            return [job]
        if not job.attempt.is_about_value:
            raise SplitStopped(job.attempt)
        self._has_failed = not (job.attempt.is_ok or job.is_too_long)
        return [job]
