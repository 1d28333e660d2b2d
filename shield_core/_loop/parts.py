"""Finding an asked-for part in the model's answer, or declining: a wrong match corrupts another item."""

from enum import Enum, auto
from typing import Any

from shield_core._records.verdict import Path, pointer

# Each failed part's place, nested as in the value. A leaf is empty.
Tree = dict[str | int, "Tree"]


class NoPart(Enum):
    ABSENT = auto()
    REMOVED = auto()  # The answer repeats the part's whole object without it.


def take(answer: Any, old: Any, tree: Tree, path: Path) -> Any:
    """What `answer` offers for `path` of the value `old`."""
    if isinstance(answer, dict) and pointer(path) in answer:
        return answer[pointer(path)]
    for step in path:
        if isinstance(answer, dict) and str(step) in answer:
            answer = answer[str(step)]
        elif isinstance(answer, list) and isinstance(step, int):
            answer = _item(answer, old, tree, step)
        elif isinstance(answer, dict) and isinstance(old, dict) and step in old and not tree[step]:
            kept = old.keys() - tree.keys()
            return NoPart.REMOVED if kept and kept <= answer.keys() else NoPart.ABSENT
        else:
            return NoPart.ABSENT
        if isinstance(step, int) and tree[step] and _is_another_item(answer, old, step, tree[step]):
            return NoPart.ABSENT
        tree = tree[step]
        old = old[step] if tree else None
    return answer


def _item(answer: list[Any], old: list[Any], tree: Tree, index: int) -> Any:
    if len(answer) == max(len(old), max(map(int, tree)) + 1):  # The whole list.
        beside = [place for place in (index - 1, index + 1) if 0 <= place < len(old) and place not in tree]
        has_moved = any(answer[place] != old[place] and answer[place] in old for place in beside)
        return NoPart.ABSENT if has_moved else answer[index]
    others = [item for place, item in enumerate(answer) if place not in tree]
    if index < len(answer) and others and all(item in ({}, None) for item in others):
        return answer[index]  # Padded up to its place.
    if len(answer) == len(tree) and index < len(old):  # Only the failed items, in order.
        item = answer[sorted(map(int, tree)).index(index)]
        if _agrees(item, old[index], tree[index]) if tree[index] else item == old[index] or item not in old:
            return item
    return NoPart.ABSENT


def _is_another_item(item: Any, old: list[Any], index: int, failed: Tree) -> bool:
    return not _agrees(item, old[index], failed) and any(
        isinstance(other, dict) and _agrees(item, other, failed) for other in old
    )


def _agrees(item: Any, original: Any, failed: Tree) -> bool:
    """Whether the fields that had no issue are the same, but for letter case."""
    if not (isinstance(item, dict) and isinstance(original, dict)):
        return True
    return all(
        _folded(original[key]) == _folded(item[key]) for key in item.keys() & original.keys() - {*failed}
    )


def _folded(value: Any) -> Any:
    return value.casefold() if isinstance(value, str) else value
