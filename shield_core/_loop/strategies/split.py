"""After a cut that no higher limit can mend: ask for an object's top-level fields in groups.

It starts with two groups, and halves any group that gets no whole reply. Cut text is never merged.
"""

from dataclasses import replace
from functools import partial

from shield_core._checks.contract import Contract
from shield_core._loop.patch import Patch
from shield_core._loop.question import Answer, GiveUp, Plan, Question, Task
from shield_core._loop.recovery import recover
from shield_core._loop.replies import read_merged, read_parts
from shield_core._loop.strategies import raised_limit
from shield_core._prompt.feedback import TOO_LONG, as_text
from shield_core._read.reader import Reader
from shield_core._records.exchange import Finish, Turn
from shield_core._records.verdict import FailureKind
from shield_core._schema.shape import declares_open_keys


def applies(task: Task, answer: Answer) -> bool:
    if answer.finish is not Finish.LIMIT or answer.question.patch or task.model.own_route:
        return False
    can_raise_limit = raised_limit.applies(task, answer) and task.budget.left["max_repairs"]
    return bool(task.reader.settings.split_calls) and not can_raise_limit and _can_split(task.reader.contract)


def plan(task: Task, answer: Answer) -> Plan:
    reader, cut, value = task.reader, answer, "{}"
    names = (name for node in reader.contract.public_shape.top for name in node.get("properties", ()))
    groups = _halves(list(dict.fromkeys(names)))
    while groups:
        if len(groups) > task.budget.left["split_calls"]:
            allowed = reader.settings.split_calls
            raise GiveUp(cut.reading, f"split_calls={allowed} is not enough to get every field.")
        group = groups.pop(0)
        patch = Patch(value, tuple((name,) for name in group), may_omit=True)
        turn = Turn("user", f"{TOO_LONG} {patch.request(reader.contract.public_shape)}")
        answer = yield Question(
            partial(read_parts if groups else read_merged, reader, patch),
            (turn,),
            patch,
            cut.question.limit,
            allowance="split_calls",
            cause=cut.reading,
            transcript=(*as_text(answer.reply), turn),
        )
        if answer.reading.json is not None:
            value = answer.reading.json
        elif len(group) > 1 and answer.reading.kind is not FailureKind.REFUSAL:
            groups[:0] = _halves(group)
        else:
            raise GiveUp(answer.reading, f"The split stopped at {', '.join(group)}.")
    return (yield from recover(_after_split(task), answer))


def _after_split(task: Task) -> Task:
    """The whole value is known not to fit, so what is left to mend is asked for by field."""
    settings = task.reader.settings
    if settings.repair_strategy == "auto":
        settings = replace(settings, repair_strategy="fields")
    others = tuple(each for each in task.strategies if each.plan is not plan)
    return replace(task, reader=Reader(task.reader.contract, settings), strategies=others)


def _can_split(contract: Contract) -> bool:
    """Only if every key is known beforehand, or the others would be lost."""
    is_open = any(declares_open_keys(node) or node.keys() & {"anyOf", "oneOf"} for node in contract.shape.top)
    return len(contract.names) > 1 and not is_open


def _halves(names: list[str]) -> list[list[str]]:
    middle = len(names) // 2
    return [names[:middle], names[middle:]]
