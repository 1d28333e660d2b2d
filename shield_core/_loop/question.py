"""The next question after a bad reply. It holds only that reply, so old failures never pile up."""

from dataclasses import dataclass

from shield_core._loop.patch import Patch
from shield_core._prompt.feedback import MAX_ISSUES, WHOLE_VALUE, as_text, feedback, repair_turns
from shield_core._read.judge import Reading
from shield_core._read.reader import Reader
from shield_core._records.exchange import Reply, Turn
from shield_core._records.verdict import FailureKind, Flaw

_LARGE_VALUE = 2048


@dataclass(frozen=True)
class Question:
    turns: tuple[Turn, ...] = ()
    patch: Patch | None = None  # Set if only some parts are asked for.
    flaws: tuple[Flaw, ...] = ()  # What the question is meant to mend.
    repeats: int = 0

    @property
    def feedback(self) -> str:
        return self.turns[-1].text


def follow_up(
    reader: Reader, asked: Question, reply: Reply, reading: Reading, *, strategy: str, offers_tools: bool
) -> Question:
    got_no_parts = asked.patch is not None and reading.json is None  # So the value's own flaws still stand.
    flaws = asked.flaws if got_no_parts else tuple(reading.flaws)
    repeats = asked.repeats + 1 if _gist(flaws) == _gist(asked.flaws) else 0
    patch = asked.patch if got_no_parts else _patch(reader, reading, strategy, is_repeat=bool(repeats))

    issues = [reader.issue(flaw) for flaw in dict.fromkeys((*reading.flaws, *flaws))]
    message = feedback(issues, patch.request(reader.contract.public_shape) if patch else WHOLE_VALUE, repeats)
    if not reader.settings.include_previous_output:
        shown = []
    elif patch and _is_large(patch.json):
        shown = [Turn("assistant", patch.excerpt())]
    elif asked.patch:  # The reply was only a part, and the issues are about the whole.
        shown = [Turn("assistant", reading.json or asked.patch.json)]
    elif offers_tools:
        return Question(tuple(repair_turns(reply, message)), patch, flaws, repeats)
    else:
        shown = as_text(reply)
    return Question((*shown, Turn("user", message)), patch, flaws, repeats)


def _patch(reader: Reader, reading: Reading, strategy: str, *, is_repeat: bool) -> Patch | None:
    if reading.kind is not FailureKind.SCHEMA or reading.json is None or len(reading.flaws) > MAX_ISSUES:
        return None
    if strategy == "reply" or (strategy == "auto" and not (is_repeat or _is_large(reading.json))):
        return None
    patch = Patch.for_flaws(reading.json, reading.flaws)
    if patch is None or reader.settings.include_previous_output:
        return patch
    names_a_made_up_key = any(reader.masked(path) != path for path in patch.paths)
    # Without its reply the model cannot know which item a number stands for.
    names_an_unseen_item = any(isinstance(step, int) for path in patch.paths for step in path)
    return None if names_a_made_up_key or (names_an_unseen_item and strategy == "auto") else patch


def _is_large(json_text: str) -> bool:
    return len(json_text.encode()) > _LARGE_VALUE


def _gist(flaws: tuple[Flaw, ...]) -> set[object]:
    return {(flaw.path, flaw.message) for flaw in flaws}
