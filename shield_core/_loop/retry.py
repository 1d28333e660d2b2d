"""Decides what to ask after a bad reply. `_plan_retry` lists the kinds of retry, in order of precedence."""

from dataclasses import replace

from shield_core._grounding.source import is_ungrounded
from shield_core._loop.call import Call
from shield_core._loop.losses import Loss
from shield_core._loop.patch import CHANGED_OTHER_PARTS, Patch
from shield_core._loop.targets import AttemptResult, Fields, Plan
from shield_core._loop.tools import tool_feedback
from shield_core._parse.decode import dump_exactly, load_exactly
from shield_core._parse.finished import repetition_at_end
from shield_core._prompt.feedback import MAX_ISSUES, WHOLE_VALUE, as_text, feedback, repair_turns
from shield_core._providers.client_settings import CHARACTERS_PER_TOKEN
from shield_core._providers.responses import may_be_truncated
from shield_core._read.tool_calls import ToolCallsResult
from shield_core._types.issues import RawIssue, Suspicion
from shield_core._types.messages import Finish, Turn
from shield_core._types.results import FailureKind

_LARGE_BYTES = 2048  # Above this, asking for the failed fields alone is much cheaper than for the whole.
_UNSEEN_SOURCE = (
    "Part of the input is not text, and values cannot be looked for in it. Pass its text as `source`."
)


def next_step(call: Call, attempt: AttemptResult) -> Plan | AttemptResult:
    """Return the request that follows a failed attempt, or the attempt itself if the loop ends with it."""
    retry = _plan_retry(call, attempt)
    if isinstance(retry, str):
        return replace(attempt, why_stopped=retry)
    if objection := call.objection("max_repairs"):
        return replace(attempt, why_stopped=objection)
    return replace(retry, cause=attempt, earlier=(*attempt.plan.earlier, attempt), allowance="max_repairs")


def _plan_retry(call: Call, attempt: AttemptResult) -> Plan | str:
    """Return a retry that may help, or else the reason why none would."""
    result = attempt.result
    if attempt.finish is Finish.CONTEXT_FULL:
        return call.sender.overflow.advice if call.sender.overflow else ""
    if result.kind in (FailureKind.REFUSAL, FailureKind.TOO_LARGE) or not call.model.can_be_asked:
        return ""
    if any(map(is_ungrounded, result.issues)) and call.history.has_media and not call.source:
        return _UNSEEN_SOURCE  # The value may well stand in an image, and then no reply could ever pass.
    if attempt.finish is Finish.LIMIT:
        return _with_higher_limit(call, attempt)
    if isinstance(result, ToolCallsResult):
        return _for_tool_calls(call, attempt, result)
    if result.kind is FailureKind.NO_JSON and attempt.was_uninstructed:
        return replace(attempt.plan, feedback=None)  # The sender adds the instructions this time.
    if result.kind is FailureKind.NO_JSON and not call.spec.settings.retry_no_json:
        return "Set retry_no_json=True to ask again after such a reply."
    if fields := _failed_fields(call, attempt):
        return _for_fields(call, attempt, fields)
    if attempt.plan.target.base.fits_one_reply:
        return _with_feedback(call, attempt, WHOLE_VALUE)
    return "The value was joined from several replies, so it cannot be asked for again as a whole."


def _with_higher_limit(call: Call, attempt: AttemptResult) -> Plan | str:
    """Ask the same with twice the output limit. Under the same limit it would stop at the same place."""
    repeated = repetition_at_end(attempt.reply.content)
    if not (repeated and repeated.isspace()) and (limit := _higher_limit(call, attempt)):
        return replace(attempt.plan, limit=limit, feedback=None)
    if call.sender.rejected_limit:
        return f"The server rejected a higher limit, of {call.sender.rejected_limit} tokens."
    return "" if repeated else "Output Shield cannot raise the output limit any further."


def _higher_limit(call: Call, attempt: AttemptResult) -> int | None:
    """Return twice the limit that the attempt had, within every ceiling. None if that is no higher."""
    written = attempt.reply.usage.output_tokens or len(attempt.reply.content) // CHARACTERS_PER_TOKEN
    reached = attempt.plan.limit or call.model.limit or written
    bounds = 2 * reached, call.spec.settings.max_output_tokens, call.sender.highest_limit
    raised = min(bound for bound in bounds if bound is not None)
    return raised if raised > reached else None


def _next_limit(call: Call, attempt: AttemptResult) -> int | None:
    """Return a retry's output limit. It is raised if the server's error may hide a truncated tool call."""
    may_need_more = may_be_truncated(attempt.reply.finish_reason)
    return (may_need_more and _higher_limit(call, attempt)) or attempt.plan.limit


def _for_tool_calls(call: Call, attempt: AttemptResult, result: ToolCallsResult) -> Plan:
    """Give each call its error as its result, and have them all sent again."""
    issues, repeats = result.all_issues, _times_told(attempt, result.all_issues)
    turns, summary = tool_feedback(call.spec, call.model, attempt, result, repeats)
    turns = _after_losses(attempt, turns)
    return Plan(attempt.plan.target, turns, _next_limit(call, attempt), None, summary, issues, repeats)


def _with_feedback(call: Call, attempt: AttemptResult, request: str, shown: str | None = None) -> Plan:
    """Say what is wrong with the reply, and then `request`. `shown` takes the reply's place in the turns."""
    target, reply, result = attempt.plan.target, attempt.reply, attempt.result
    issues = _standing_issues(attempt)
    repeats = _times_told(attempt, issues)
    worded = [target.spec.worded(issue) for issue in dict.fromkeys((*result.issues, *issues))]
    message = feedback(worded, request, repeats)
    if isinstance(target, Fields):  # The reply was only a part, and the issues are about the whole.
        shown = shown or result.json or dump_exactly(target.patch.data)
    elif not target.fits_one_reply:
        shown = shown or result.json

    turns: tuple[Turn, ...]
    if call.spec.is_private:
        turns = (Turn("user", message),)
    elif shown:
        turns = Turn("assistant", shown, stands_for=reply), Turn("user", message)
    elif (attempt.route == "tool" or call.model.other_tools) and not attempt.paused:
        turns = repair_turns(reply, message, call.model.vendor.parses_arguments)
    else:
        turns = *as_text(reply), Turn("user", message)
    turns = _after_losses(attempt, turns)
    return Plan(target.base, turns, _next_limit(call, attempt), None, message, issues, repeats)


def _after_losses(attempt: AttemptResult, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
    """Keep the earlier turns too if the model must restore something, since only they still show it."""
    has_loss = any(isinstance(issue, Loss) for issue in attempt.result.issues)
    is_shown = turns[0].role == "assistant" and not isinstance(attempt.plan.target, Fields)
    return (*attempt.plan.turns, *turns) if has_loss and is_shown else turns


def _for_fields(call: Call, attempt: AttemptResult, fields: Fields) -> Plan:
    """Ask for the failed fields alone."""
    patch = fields.patch
    excerpt = patch.excerpt() if _is_large(dump_exactly(patch.data)) else None
    request = patch.request(fields.spec.validator.public_index)
    return replace(_with_feedback(call, attempt, request, excerpt), target=fields)


def _failed_fields(call: Call, attempt: AttemptResult) -> Fields | None:
    """Return the fields to ask for, or None if the whole value is the better thing to ask for."""
    target, result = attempt.plan.target, attempt.result
    if CHANGED_OTHER_PARTS in result.issues:  # Half of such an answer would make a value that nobody gave.
        return None
    is_suspect = any(isinstance(issue, Suspicion) for issue in result.issues)
    if isinstance(target, Fields) and (result.json is None or (is_suspect and target.patch.may_omit)):
        return target
    base, schema_index = target.base, target.spec.validator.schema_index
    if result.json is None or len(result.issues) > MAX_ISSUES or (is_suspect and base.fits_one_reply):
        return None
    patch = Patch.for_issues(load_exactly(result.json), result.issues, result.origin)
    if not patch or not all(map(base.can_ask_for, patch.paths)) or not _prefers_fields(call, attempt, patch):
        return None
    if call.spec.is_private:
        names_made_up_key = any(schema_index.masked(path) != path for path in patch.paths)
        # Without its reply the model cannot know which item a number stands for.
        names_item = any(isinstance(step, int) for path in patch.paths for step in path)
        may_choose = call.spec.settings.repair_strategy == "auto" and base.fits_one_reply
        if names_made_up_key or (names_item and may_choose):
            return None
    return Fields.of(base, patch)


def _prefers_fields(call: Call, attempt: AttemptResult, patch: Patch) -> bool:
    """Tell whether to ask for the failed fields alone, as `repair_strategy` says or "auto" chooses."""
    target, result, strategy = attempt.plan.target, attempt.result, call.spec.settings.repair_strategy
    if not target.base.fits_one_reply:
        return True
    if any(isinstance(issue, Loss) for issue in result.issues) or strategy != "auto":
        return strategy == "fields" and result.kind is FailureKind.SCHEMA
    if call.model.own_route:  # A format that the caller has bound demands the whole value.
        return False
    offers_null = patch.nullable(target.spec.validator.public_index)
    return bool(_is_large(result.json or "") or _times_told(attempt, tuple(result.issues)) or offers_null)


def _standing_issues(attempt: AttemptResult) -> tuple[RawIssue, ...]:
    """Return the issues that are open. If the reply had none of the fields, those are the earlier ones."""
    got_no_fields = isinstance(attempt.plan.target, Fields) and attempt.result.json is None
    return attempt.plan.issues if got_no_fields else tuple(attempt.result.issues)


def _times_told(attempt: AttemptResult, issues: tuple[RawIssue, ...]) -> int:
    """Count how often the model has already been told of these very issues."""
    now, before = ({(issue.path, issue.message) for issue in each} for each in (issues, attempt.plan.issues))
    return attempt.plan.repeats + 1 if now == before else 0


def _is_large(json_text: str) -> bool:
    return len(json_text.encode(errors="surrogatepass")) > _LARGE_BYTES
