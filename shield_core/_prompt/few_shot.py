"""Worked examples of the caller's own task, which the model is shown as earlier turns."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from shield_core._grounding.source import Source
from shield_core._parse.decode import dump_exactly
from shield_core._types.messages import Turn
from shield_core._types.options import text_of
from shield_core._types.paths import scalars


@dataclass(frozen=True)
class FewShot:
    """Examples whose values fit the schema."""

    pairs: tuple[tuple[str, Any], ...] = ()  # Each input, with its value as JSON data.
    copied: frozenset[str | float] = frozenset()  # The strings and numbers that stand in their own inputs.

    @classmethod
    def of(cls, examples: Any, as_data: Callable[[Any, str], Any]) -> Self:
        """Check the caller's examples. `as_data` validates a value, and is told what to call it."""
        pairs = tuple((text, as_data(value, name)) for name, text, value in _named(examples))
        copied = (
            each
            for text, data in pairs
            for source in [Source(text)]
            for _, each in scalars(data)
            if each not in (None, "") and not isinstance(each, bool) and source.has(each)
        )
        return cls(pairs, frozenset(copied))

    def worded(self, as_prompt: Callable[[str], str]) -> Self:
        """Word each input as the real one is worded."""
        return replace(self, pairs=tuple((as_prompt(text), data) for text, data in self.pairs))

    def turns(self, wrapper: str | None) -> tuple[Turn, ...]:
        """Return plain turns. A made-up tool call would lack the signature that some providers demand."""
        return tuple(
            turn
            for text, data in self.pairs
            for turn in (
                Turn("user", text),
                Turn("assistant", dump_exactly({wrapper: data} if wrapper else data)),
            )
        )


NO_FEW_SHOT = FewShot()


def as_text(examples: Iterable[Turn]) -> str:
    """Write the examples' turns out, for a model that cannot be shown them as turns."""
    labels = {"user": "Example input", "assistant": "Example answer"}
    return "\n\n".join(f"{labels[turn.role]}:\n{turn.text}" for turn in examples)


def _named(examples: Any) -> Iterator[tuple[str, str, Any]]:
    """Yield each example's name, input and value. No error quotes an example, which may be private."""
    if isinstance(examples, str | dict) or not isinstance(examples, Iterable):
        raise TypeError(f"few_shot takes a list of (input, value) pairs, not a {type(examples).__name__}.")
    for index, example in enumerate(examples):
        name = f"few_shot[{index}]"
        if not (isinstance(example, tuple | list) and len(example) == 2):
            raise TypeError(f"{name} must be a pair of an input and its value.")
        text = text_of(example[0], f"The input of {name}")
        if not (text and text.strip()):
            raise ValueError(f"The input of {name} is empty.")
        yield name, text, example[1]
