"""Asking for an object's top-level fields in groups. Only whole replies are merged, never cut text."""

from shield_core._checks.contract import Contract
from shield_core._loop.patch import Patch
from shield_core._loop.question import Question
from shield_core._prompt.feedback import TOO_LONG
from shield_core._records.exchange import Turn
from shield_core._schema.shape import declares_open_keys


def can_split(contract: Contract) -> bool:
    """Only if every key is known beforehand, or the others would be lost."""
    is_open = any(declares_open_keys(node) or node.keys() & {"anyOf", "oneOf"} for node in contract.shape.top)
    return len(contract.names) > 1 and not is_open


class Split:
    """Starts with two groups, and halves any group that gets no whole reply."""

    def __init__(self, contract: Contract) -> None:
        self._shape, self._value = contract.public_shape, "{}"
        names = (name for node in self._shape.top for name in node.get("properties", ()))
        self.groups = [list(dict.fromkeys(names))]
        self.halve()

    def question(self) -> Question:
        patch = Patch(self._value, tuple((name,) for name in self.groups[0]), may_omit=True)
        return Question((Turn("user", f"{TOO_LONG} {patch.request(self._shape)}"),), patch)

    def accept(self, merged_json: str) -> None:
        self._value, self.groups = merged_json, self.groups[1:]

    def halve(self) -> bool:
        names = self.groups[0]
        if len(names) > 1:
            self.groups[:1] = names[: len(names) // 2], names[len(names) // 2 :]
        return len(names) > 1
