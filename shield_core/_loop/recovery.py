"""Going from a bad answer to a good one, by one strategy after another."""

from shield_core._loop.question import Answer, GiveUp, Plan, Task
from shield_core._records.exchange import Finish
from shield_core._records.verdict import FailureKind


def recover(task: Task, answer: Answer) -> Plan:
    """Return a good answer, or raise `GiveUp`."""
    while answer.reading.kind:
        if _is_hopeless(answer) or not task.model.can_be_asked:
            raise GiveUp(answer.reading)
        strategy = next((each for each in task.strategies if each.applies(task, answer)), None)
        if strategy is None:
            raise GiveUp(answer.reading, _advice(task, answer))
        answer = yield from strategy.plan(task, answer)
    return answer


def _is_hopeless(answer: Answer) -> bool:
    is_final = answer.reading.kind in (FailureKind.REFUSAL, FailureKind.TOO_LARGE)
    return is_final or answer.finish is Finish.CONTEXT_FULL


def _advice(task: Task, answer: Answer) -> str:
    if answer.finish is not Finish.LIMIT:
        return "Set retry_no_json=True to ask again after such a reply."
    if task.budget.left["split_calls"] < task.reader.settings.split_calls:
        return "The value was cut again after a split."
    return "The limit cannot be raised. Allow more output tokens, or set split_calls."
