"""Ends a call: with a value, with tool calls for the agent to run, or with an error."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from shield_core._loop.call import Call
from shield_core._loop.steps import Flow
from shield_core._loop.targets import AttemptResult
from shield_core._loop.tools import CheckedToolCalls, calls_to_run
from shield_core._parse.decode import dump_exactly
from shield_core._parse.finished import repetition_at_end
from shield_core._prompt.feedback import as_text, issue_lines
from shield_core._providers.responses import classify, finish_of
from shield_core._read.tool_calls import ToolCallsResult
from shield_core._report.evidence import evidence_for
from shield_core._types.errors import ERROR_FOR, ShieldError
from shield_core._types.issues import shorten
from shield_core._types.messages import Finish, Reply, Turn
from shield_core._types.results import Attempts, Evidence, FailureKind


@dataclass
class Outcome:
    """How a call ended. With neither `json` nor `error`, the model called one of the caller's tools."""

    value: Any
    json: str | None
    error: ShieldError | None
    attempts: Attempts
    earlier_turns: Sequence[Turn]  # Every reply and feedback turn before `reply`.
    reply: Reply
    gather_evidence: Callable[[], dict[str, Evidence]] = dict  # Called only for `include_raw`.
    checked: CheckedToolCalls | None = None
    answers_our_turns: bool = False  # The reply followed turns of ours, which the caller's history lacks.
    paused: tuple[Reply, ...] = ()  # The earlier parts of the reply's turn, if the provider paused it.
    is_divided: bool = False  # Its chunk proved too long, and will be read again in smaller chunks.

    @property
    def turns(self) -> tuple[Turn, ...]:
        return *self.earlier_turns, *as_text(self.reply)

    def record(self, raw: object, as_message: Callable[[Turn], object]) -> dict[str, Any]:
        """Return the dict that `include_raw=True` gives."""
        return {
            "raw": raw,
            "parsed": self.value,
            "parsing_error": self.error,
            "attempts": self.attempts,
            "messages": list(map(as_message, self.turns)),
            "evidence": self.gather_evidence(),
        }

    def unwrap(self) -> Any:
        if self.error:
            raise self.error from None
        return self.value


def conclude(
    call: Call, attempt: AttemptResult, advice: str | None = None, partial_data: Any = None
) -> Flow[Outcome]:
    """Emit the call's last event, and return its outcome. The last two arguments are for its error."""
    log, result = call.log, attempt.result
    if advice is None:
        advice = "Allow more output tokens." if attempt.hit_limit else ""
    # An agent's clean steps get no event, since they would dilute the repair rate.
    if result.json is not None or result.kind or result.repairs or len(log.attempts) > 1:
        yield log.event("repair.failed" if result.kind else "repair.success", attempt.route, attempt)
    return outcome_of(call, attempt, advice, partial_data)


def outcome_of(call: Call, attempt: AttemptResult, advice: str = "", partial_data: Any = None) -> Outcome:
    """Turn a call's last attempt into its outcome."""
    log, result = call.log, attempt.result
    ending = partial(
        Outcome,
        attempts=Attempts(log.attempts),
        earlier_turns=log.earlier_turns,
        reply=log.last,
        answers_our_turns=attempt.answers_our_turns,
        paused=attempt.paused,
    )
    if isinstance(result, ToolCallsResult) and (checked := _checked_calls(call, attempt, result)):
        return ending(None, None, None, checked=checked)
    if result.kind:
        return ending(None, None, _error(call, attempt, advice, partial_data))
    return ending(result.value, result.json, None, gather_evidence=partial(_evidence, call, attempt))


def _evidence(call: Call, attempt: AttemptResult) -> dict[str, Evidence]:
    spec = call.spec
    # The first source that holds any of the value is the one that it came from.
    for source in (call.context.source, *filter(None, [call.other_meanings.get("source")])):
        evidence = evidence_for(
            spec.validator.schema_index, attempt.result, source, is_private=spec.is_private
        )
        if any(each.spans for each in evidence.values()):
            break
    return evidence


def _checked_calls(call: Call, attempt: AttemptResult, result: ToolCallsResult) -> CheckedToolCalls | None:
    """Add the state of the stream to `calls_to_run`. Return None if the step must fail."""
    checked, buffer = calls_to_run(call.spec, call.model, attempt.reply, result), call.buffer
    if checked and buffer:
        is_as_streamed = not checked.is_repaired and len(call.log.attempts) == 1
        checked.shown, checked.held = buffer.shown, buffer.held if is_as_streamed else None
    return checked


def _error(call: Call, attempt: AttemptResult, advice: str, partial_data: Any) -> ShieldError:
    """Build the error of a failed call: its issues, why it was not retried, and what to do."""
    spec, log = call.spec, call.log
    failure, said = spec.failure(attempt.result, attempt.validator), attempt.reply.text.strip()
    assert failure
    validator = spec.validator if attempt.is_about_value else attempt.validator
    subject = validator.name if validator.json_schema else "value"
    count = "1 attempt" if len(log.attempts) == 1 else f"{len(log.attempts)} attempts"
    lines = [f"No valid {subject} after {count} ({failure.kind}):", issue_lines(failure.issues)]
    if failure.kind in (FailureKind.REFUSAL, FailureKind.NO_JSON) and said and not spec.is_private:
        lines.append(f"The model said: {shorten(said, 300)}")
    lines.append(f"{attempt.why_stopped} {_cause_of_truncation(call, attempt) or advice}".strip())
    data = json.loads(dump_exactly(partial_data)) if isinstance(partial_data, dict | list) else None
    message = "\n".join(lines).strip()
    return ERROR_FOR[failure.kind](message, attempt.reply.content, Attempts(log.attempts), failure, data)


def _cause_of_truncation(call: Call, attempt: AttemptResult) -> str:
    """Name what ended a reply early, where more output tokens would not have helped."""
    reason, stops = attempt.reply.finish_reason, call.model.stop_sequences
    if attempt.hit_limit and (repeated := repetition_at_end(attempt.reply.content)):
        return (
            f"The model got stuck repeating {'white space' if repeated.isspace() else 'the same text'} "
            "until the output limit ended its reply. Try another prompt, model or temperature."
        )
    was_stopped = classify(reason) is Finish.STOP and finish_of(reason, stops) is not Finish.STOP
    if attempt.result.kind is FailureKind.TRUNCATED and was_stopped and not attempt.reply.calls:
        return "A stop sequence may have ended the reply. Remove any that can occur inside JSON."
    return ""
