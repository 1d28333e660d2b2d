"""A retry loses nothing: what an earlier reply had right must still be there in the next one.

A model that is told of one bad row often sends back that row alone, which would pass as a valid list of one.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from shield_core._loop.targets import AttemptResult, Fields
from shield_core._parse.decode import dump_exactly, fingerprint
from shield_core._parse.finished import finished_part, repetition_at_end
from shield_core._read.result import ParseResult
from shield_core._read.tool_arguments import CheckedCall
from shield_core._read.tool_calls import ToolCallsResult
from shield_core._schema.index import Node, SchemaIndex, declares_open_keys, keys_in
from shield_core._types.issues import RawIssue, Suspicion, shorten
from shield_core._types.paths import Path, items_at, replaced, with_parents
from shield_core._types.results import FailureKind

_IF_MEANT = "If you mean to leave that out, send the same reply again."
_ROW = re.compile(r"[\[,]\s*+(\{[^{}]*+\})")  # An object in a list, with no object inside it.
_MAX_NAMED = 3
_MAX_COMPARISONS = 10_000


@dataclass(frozen=True, slots=True)
class Loss(RawIssue):
    """Something that an earlier reply had, with no issue, and that this one lacks."""


def check_for_losses(attempt: AttemptResult) -> ParseResult:
    """Return the attempt's result, failed if it has a loss that the model has not been told of yet."""
    result, earlier = attempt.result, attempt.plan.earlier
    found = _in_calls(result, earlier) if isinstance(result, ToolCallsResult) else _in_value(attempt, earlier)
    told = {issue for each in earlier for issue in each.result.issues}
    losses = [loss for loss in dict.fromkeys(found) if loss not in told]
    if not losses:
        return result
    return replace(result, kind=result.kind or FailureKind.SCHEMA, issues=[*result.issues, *losses])


def _in_value(attempt: AttemptResult, earlier: Sequence[AttemptResult]) -> Iterator[Loss]:
    """Find what the value lacks of each earlier attempt at it."""
    if attempt.result.json is None:
        return
    schema_index, new = attempt.validator.schema_index, attempt.result.data
    for index, old in enumerate(earlier):
        if not old.is_about_value:
            continue
        # A later issue counts too: a list that turned out to be too long may get shorter.
        failed = [path for later in (*earlier[index:], attempt) for path in _failed_paths(later.result)]
        comparison = _Comparison(schema_index, failed, null_omits=attempt.route == "native")
        losses = list(comparison.losses(_value_in(old), new, (), [schema_index.root]))
        is_broken = old.result.kind is FailureKind.SYNTAX and not isinstance(old.plan.target, Fields)
        if is_broken and old.result.json is None and not (losses or failed):
            losses += _in_rows(old.reply.content, attempt.result.json)
        yield from losses


def _in_rows(broken: str, new_json: str) -> Iterator[Loss]:
    """Find the rows that stood after a syntax error, where the parser stopped."""
    old, new = dict.fromkeys(_ROW.findall(broken)), _ROW.findall(new_json)
    if len(new) < len(old):
        kept = set(map(fingerprint, _parsed(new)))
        if gone := [row for row in _parsed(old) if fingerprint(row) not in kept]:
            message = f"Your earlier reply had {len(old)} items, and this one has {len(new)}. Give them all."
            yield _loss((), message, gone)


def _parsed(rows: Iterable[str]) -> Iterator[Any]:
    for row in rows:
        with suppress(ValueError, RecursionError):
            yield json.loads(row)


def _value_in(attempt: AttemptResult) -> Any:
    """Return what a failed attempt held of the value, or None."""
    result = attempt.result
    if result.json is not None:
        return result.data
    stops_short = result.kind in (FailureKind.SYNTAX, FailureKind.TRUNCATED)
    if isinstance(attempt.plan.target, Fields) or not stops_short:
        return None
    data, path = attempt.finished.data, attempt.finished.open_list
    if path is not None and repetition_at_end(attempt.reply.content):  # Count repeated items once.
        distinct = {fingerprint(item): item for item in items_at(data, path)}
        return replaced(_copied(data), path, list(distinct.values()))
    return data


def _failed_paths(result: ParseResult) -> list[Path]:
    """Return the paths that a retry may drop or change, because the value had issues there."""
    if result.json is None:
        return []
    errors = [issue.path for issue in result.issues if not isinstance(issue, Loss | Suspicion)]
    return errors + [suspicion.path for suspicion in result.suspicions if suspicion.path]


class _Comparison:
    """Compares an earlier value with a new one. What is at or under a failed path may go.

    With `null_omits`, null counts as a missing key: in strict mode a model has no other way to leave one out.
    """

    def __init__(
        self, schema_index: SchemaIndex, failed: Iterable[Path], *, null_omits: bool = False
    ) -> None:
        self._index, self._failed, self._null_omits = schema_index, set(failed), null_omits
        self._holds_failed = with_parents(self._failed)

    def losses(self, old: Any, new: Any, path: Path, declared: list[Node]) -> Iterator[Loss]:
        if path in self._failed or not old or not isinstance(old, dict | list):
            return
        if isinstance(old, dict) and isinstance(new, dict):
            yield from self._in_object(old, new, path, self._index.under(declared, new))
        elif isinstance(old, list) and isinstance(new, list):
            yield from self._in_list(old, new, path, self._index.under(declared, new))
        elif new is None and self._has_valid_part(old, path):
            yield _loss(path, "This had a value in your earlier reply. Give it again.")

    def _has_valid_part(self, value: Any, path: Path) -> bool:
        """Tell whether anything in the value had no issue, so that dropping the value is a loss."""
        if path in self._failed or path not in self._holds_failed:
            return path not in self._failed
        if isinstance(value, dict):
            return any(self._has_valid_part(item, (*path, key)) for key, item in value.items())
        return isinstance(value, list) and any(
            (*path, at) not in self._holds_failed for at in range(len(value))
        )

    def _in_object(
        self, old: dict[str, Any], new: dict[str, Any], path: Path, nodes: list[Node]
    ) -> Iterator[Loss]:
        known = keys_in(nodes)
        takes_any_key = not known or any(map(declares_open_keys, nodes))
        for key, value in old.items():
            declared = self._index.children(nodes, key)
            if key in new and not (self._null_omits and new[key] is None and value is not None):
                yield from self.losses(value, new[key], (*path, key), declared)
            elif (takes_any_key or key in known) and self._has_valid_part(value, (*path, key)):
                defaults = [node["default"] for node in declared if "default" in node]
                # Leaving out a default loses nothing. A schema hides a factory's, so assume it is empty.
                if value not in (defaults or [None, [], {}]):
                    yield _loss((*path, key), "Your earlier reply had this key. Give it again.")

    def _in_list(self, old: list[Any], new: list[Any], path: Path, nodes: list[Node]) -> Iterator[Loss]:
        changed, others = _unmatched(old, new)
        pairs = dict(_counterparts(old, changed, new, others))
        gone = [old[index] for index in changed if (*path, index) not in self._holds_failed]
        # Faulty rows may be withdrawn. But a model that mends only some of them has forgotten the rest.
        if others and not gone:
            gone = [
                old[at] for at in changed if at not in pairs and self._has_valid_part(old[at], (*path, at))
            ]
        if gone and len(new) < len(old):
            message = (
                f"Your earlier reply had {len(old)} items here, and this one has {len(new)}. Give them all."
            )
            yield _loss(path, message, gone)
            return
        for index, place in pairs.items():
            declared = self._index.children(nodes, place)
            for loss in self.losses(old[index], new[place], (*path, index), declared):
                yield replace(loss, path=(*path, place, *loss.path[len(path) + 1 :]))


def _in_calls(result: ToolCallsResult, earlier: Sequence[AttemptResult]) -> Iterator[Loss]:
    """Find the losses among tool calls. A reply with no calls, or with another tool's, is a new plan."""
    new = _by_name(result.calls)
    for attempt in earlier:
        old = _by_name(attempt.result.calls if isinstance(attempt.result, ToolCallsResult) else ())
        for name in old if new and new.keys() <= old.keys() else ():
            yield from _in_calls_to_one_tool(old[name], new.get(name, []))


def _by_name(calls: Iterable[CheckedCall]) -> dict[str, list[CheckedCall]]:
    by_name = defaultdict(list)
    for each in calls:
        by_name[each.call.name].append(each)
    return by_name


def _in_calls_to_one_tool(old: list[CheckedCall], new: list[CheckedCall]) -> Iterator[Loss]:
    """Find the calls that are gone, or else the arguments that are gone from each call."""
    name, schema_index = old[0].validator.title or "a tool", old[0].validator.schema_index
    sent, resent = list(map(_arguments, old)), list(map(_arguments, new))
    changed, others = _unmatched(sent, resent)
    pairs = dict(_counterparts(sent, changed, resent, others))
    # Invalid calls may be withdrawn, unless some are mended. A truncated one was not the model's mistake.
    gone = [sent[at] for at in changed if old[at].result.kind in (None, FailureKind.TRUNCATED)]
    if others and not gone:
        gone = [sent[at] for at in changed if at not in pairs and sent[at]]
    if gone and len(new) < len(old):
        message = f"Your earlier reply made {len(old)} calls to {name}, and this one makes {len(new)}."
        yield _loss((), f"{message} None was run, so make them all.", gone)
        return
    for before, after in ((old[at], new[place]) for at, place in pairs.items()):
        if after.result.json is not None:
            comparison = _Comparison(schema_index, _failed_paths(before.result) + _failed_paths(after.result))
            for loss in comparison.losses(_arguments(before), after.result.data, (), [schema_index.root]):
                yield replace(
                    loss, message=f"In {name}: {loss.message}", quoting=f"In {name}: {loss.quoting}"
                )


def _arguments(checked: CheckedCall) -> Any:
    if checked.result.json is not None:
        return checked.result.data
    return finished_part(checked.call.arguments, {"object"}, set(), None).data


def _unmatched(old: Sequence[Any], new: Sequence[Any]) -> tuple[list[int], list[int]]:
    """Return the indexes of the items in each list that have no equal in the other."""

    def left_over(items: list[Hashable], others: list[Hashable]) -> list[int]:
        spare, left = Counter(others), []
        for index, item in enumerate(items):
            spare[item] -= 1
            if spare[item] < 0:
                left.append(index)
        return left

    before, after = list(map(fingerprint, old)), list(map(fingerprint, new))
    return left_over(before, after), left_over(after, before)


def _counterparts(
    old: Sequence[Any], changed: list[int], new: Sequence[Any], others: list[int]
) -> list[tuple[int, int]]:
    """Pair each changed item with the new one that shares the most members with it, or else by order."""
    if len(changed) * len(others) > _MAX_COMPARISONS:
        return list(zip(changed, others, strict=False))

    def members(items: Sequence[Any], indexes: list[int]) -> dict[int, Any]:
        return {at: fingerprint(items[at] if isinstance(items[at], dict) else {}) for at in indexes}

    before, after, pairs = members(old, changed), members(new, others), []
    for index, place in sorted(product(changed, others), key=lambda at: -len(before[at[0]] & after[at[1]])):
        if index in before and place in after:
            pairs.append((index, place))
            del before[index], after[place]
    return pairs


def _loss(path: Path, message: str, gone: Sequence[Any] = ()) -> Loss:
    named = ", ".join(shorten(dump_exactly(item), 100) for item in gone[:_MAX_NAMED])
    more = f" and {len(gone) - _MAX_NAMED} more" if len(gone) > _MAX_NAMED else ""
    quoting = f"{message} Missing: {named}{more}." if gone else message
    return Loss(path, f"{message} {_IF_MEANT}", f"{quoting} {_IF_MEANT}")


def _copied(data: Any) -> Any:
    return {key: _copied(item) for key, item in data.items()} if isinstance(data, dict) else data
