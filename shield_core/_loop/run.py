"""The retry loop. It is a generator that yields requests and is sent replies, so it does no I/O.

Three things bound it:
- each answered request after the first uses up one of `max_repairs`, or one of `split_calls`;
- each rejected request uses up a route, or lowers the output limit;
- no request starts once `token_budget` is spent.
"""

from dataclasses import replace

from shield_core._loop.call import Call
from shield_core._loop.losses import check_for_losses
from shield_core._loop.retry import next_step
from shield_core._loop.send import LimitRejected
from shield_core._loop.steps import Checks, Flow
from shield_core._loop.targets import AttemptResult, Plan
from shield_core._read.result import weigh_suspicions


def run(call: Call, step: Plan | AttemptResult) -> Flow[AttemptResult]:
    """Send a plan, and retry until a reply is good or no retry is left. Return the last attempt."""
    while isinstance(step, Plan):
        try:
            attempt = yield from call.send(step)
        except LimitRejected as rejected:
            attempt = rejected.cause  # Plan again, now that the ceiling is known.
        else:
            attempt = yield from review(call, attempt)
            call.record(attempt)
            if attempt.is_ok:
                return attempt
        step = next_step(call, attempt)
    return step


def resume(call: Call, attempt: AttemptResult) -> Flow[AttemptResult]:
    """Enter the loop with a result that is at hand, such as a value that was joined from several replies."""
    attempt = yield from review(call, attempt)
    return attempt if attempt.is_ok else (yield from run(call, next_step(call, attempt)))


def review(call: Call, attempt: AttemptResult) -> Flow[AttemptResult]:
    """Check a parsed reply for what a schema cannot tell: losses, suspicions and the caller's checks."""
    result = check_for_losses(attempt) if attempt.plan.earlier else attempt.result
    if result.suspicions or result.if_confirmed:
        result = weigh_suspicions(result, call.asked_about, can_ask=call.can_retry)
    if call.previews:
        yield from call.previews.of_result(attempt.plan.target, result)
    if call.checks and attempt.plan.target.is_complete and result.json is not None and not result.kind:
        result = yield Checks(call.checks, result)
    return attempt if result is attempt.result else replace(attempt, result=result)
