"""Handles an agent's step, whose reply is calls to the caller's own tools, or plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

from shield_core._loop.spec import OutputSpec
from shield_core._loop.targets import AttemptResult, Target, parse_reply
from shield_core._prompt.feedback import as_text, can_replay, feedback
from shield_core._providers.responses import classify
from shield_core._providers.vendors import ModelInfo
from shield_core._read.context import ValidationContext
from shield_core._read.reader import unfinished
from shield_core._read.result import ParseResult
from shield_core._read.tool_arguments import CheckedCall
from shield_core._read.tool_calls import Toolbox, ToolCallsResult
from shield_core._types.messages import Delta, Finish, Reply, ToolCall, Turn
from shield_core._types.options import Route
from shield_core._types.results import FailureKind, Issue

_AGAIN = "No tool was run. Make all of your tool calls again."
# A call in the text may have been a proposal, and the model must not be pushed to carry that out.
_IF_MEANT = "No tool was run. If you mean to use one now, call it. If not, just answer."
_NOT_RUN = "This call was not run, because another one had problems. Make it again."


@dataclass(frozen=True, kw_only=True)
class ToolCalls(Target):
    """Reads a reply as tool calls or plain text, unless `is_answer` finds that it is the wanted value."""

    toolbox: Toolbox
    is_checked: bool = True  # If not, only a truncated reply is held back.
    runs_tools: bool = True

    @property
    def is_complete(self) -> bool:
        return False

    def is_answer(self, reply: Reply, route: Route) -> bool:
        """Tell whether the reply is meant as the caller's value, and not as calls to their tools."""
        if not self.spec.wants_value:
            return False
        names = [call.name for call in reply.calls]
        if not names and self.is_checked:
            names = self.toolbox.names_written_in(reply.text)
        if names:
            return all(self.spec.is_answer_tool(name, self.toolbox.tools, route) for name in names)
        # Off the tool route, a call that the server could not parse can only be to one of the caller's.
        is_broken_call = (reply.finish_reason or "").startswith("tool_use_failed")
        return route == "tool" or not (is_broken_call and self.is_checked)

    def parse(self, reply: Reply, finish: Finish, context: ValidationContext) -> ParseResult:
        reported = classify(reply.finish_reason)  # No brackets are closed here, so trust "tool_calls".
        if is_truncated := self.spec.is_truncated:
            failed = unfinished(reported) if reported is Finish.LIMIT and is_truncated(reply.text) else None
            return ToolCallsResult.of_failure(failed) if failed else ToolCallsResult(text=reply.text)
        if self.is_checked:
            result = self.toolbox.read_reply(reply, reported)
            if self.spec.wants_value and not (result.calls or result.kind):
                return _unless_answer(result, parse_reply(reply, finish, context))
            return result
        if not (self.runs_tools or unfinished(reported)):
            return ParseResult.failure(FailureKind.SCHEMA, "No tool can be run here. Give the answer itself.")
        return unfinished(reported) or ParseResult()


def _unless_answer(text: ToolCallsResult, answer: ParseResult) -> ParseResult:
    """Read a reply with no calls as the answer. If its text shows a call, ask about that first."""
    if not text.suspicions:
        return answer
    suspicions = [replace(each, needs_confirming=True) for each in text.suspicions]
    if text.if_confirmed:
        return replace(text, suspicions=suspicions)
    return replace(
        text, suspicions=[*suspicions, *answer.suspicions], if_confirmed=answer.if_confirmed or answer
    )


@dataclass
class CheckedToolCalls:
    """The tool calls or plain text to return to an agent, when the reply is not the structured answer."""

    text: str
    calls: tuple[ToolCall, ...]
    errors: Mapping[str, str]  # By id, the result of each call that must not run.
    is_repaired: bool  # The framework's message does not hold these very calls, and must be edited.
    shown: Sequence[Delta] = ()  # The pieces of the stream that the caller has been given.
    held: Sequence[Delta] | None = None  # The other pieces, or None if the reply was repaired or retried.

    @property
    def unshown_text(self) -> str:
        """The text that a stream has yet to be given."""
        shown = "".join(delta.text for delta in self.shown)
        if self.text.startswith(shown):
            return self.text[len(shown) :]
        # An earlier attempt's words have been shown, and may stand before calls. An answer must follow them.
        return "" if self.calls else f"\n\n{self.text}"


def calls_to_run(
    spec: OutputSpec, model: ModelInfo, reply: Reply, result: ToolCallsResult
) -> CheckedToolCalls | None:
    """Return the calls to give the agent, or None if a bad one might run or a good one has been lost."""
    if result.shared_issues:
        return None
    failed = [each for each in result.calls if result.issues_of(each) and not each.rejected_by_tool]
    if failed and not (model.reports_tool_errors and all(each.result.json is not None for each in failed)):
        return None
    # Gemini's and Ollama's clients pair calls and results by their order, and often have no ids.
    needs_ids = failed or not (reply.calls and model.vendor.parses_arguments)
    calls: list[ToolCall] = []
    errors = {}
    for each in result.calls:
        arguments = (result.issues_of(each) and each.rejected_by_tool) or each.result.json or ""
        call = each.call if arguments == each.call.arguments else replace(each.call, arguments=arguments)
        if needs_ids and (not call.id or any(call.id == earlier.id for earlier in calls)):
            call = replace(call, id=uuid4().hex[:9])  # Mistral takes only nine letters and digits.
        if any(each is other for other in failed):
            errors[call.id] = _error_result(spec, result, each)
        calls.append(call)
    is_same = tuple(calls) == reply.calls or list(map(_trimmed, calls)) == list(map(_trimmed, reply.calls))
    return CheckedToolCalls(result.text, tuple(calls), errors, is_repaired=not is_same)


def _trimmed(call: ToolCall) -> ToolCall:
    return replace(call, arguments=call.arguments.strip() or "{}")


def tool_feedback(
    spec: OutputSpec, model: ModelInfo, attempt: AttemptResult, result: ToolCallsResult, repeats: int
) -> tuple[tuple[Turn, ...], str]:
    """Return the turns that tell the model what was wrong with its calls, and the same as one message."""
    reply = attempt.reply
    shared = [spec.worded(issue, attempt.validator) for issue in result.shared_issues]
    named = [
        Issue(f"{each.validator.title} {issue.path}".strip(), issue.message)
        for each in result.calls
        for issue in _worded(spec, result, each)
    ]
    summary = feedback([*named, *shared], _AGAIN if result.calls else _IF_MEANT, repeats)
    if spec.is_private:
        return (Turn("user", summary),), summary
    if result.calls and not attempt.paused and can_replay(reply, model.vendor.parses_arguments):
        issues = [_worded(spec, result, each) for each in result.calls]
        issues[-1] += shared
        texts = (feedback(own, _AGAIN, repeats) if own else _NOT_RUN for own in issues)
        results = (Turn("tool", text, answers=call) for text, call in zip(texts, reply.calls, strict=True))
        return (Turn("assistant", reply.text, replay=reply), *results), summary
    attempted = "\n".join(f"Arguments for {call.name}: {call.arguments}" for call in reply.calls)
    return (*as_text(reply, attempted or None), Turn("user", summary)), summary


def _error_result(spec: OutputSpec, result: ToolCallsResult, checked: CheckedCall) -> str:
    """Return what the agent's history gets in place of the result of an invalid call."""
    issues = "\n".join(f"- {issue}" for issue in _worded(spec, result, checked))
    return f"Error: the tool was not run, because its arguments are not valid.\n{issues}"


def _worded(spec: OutputSpec, result: ToolCallsResult, checked: CheckedCall) -> list[Issue]:
    return [spec.worded(issue, checked.validator) for issue in result.issues_of(checked)]
