"""Judging one clean JSON text: the validator, the guards, grounding, and unwrapping."""

from dataclasses import dataclass, field
from typing import Any

from shield_core._checks import guards
from shield_core._checks.contract import Contract
from shield_core._checks.grounding import Source, ungrounded
from shield_core._extract.decode import NotJson, decode, dump_exactly, load_exactly
from shield_core._records.origin import Origin
from shield_core._records.verdict import FailureKind, Flaw, Repair, Unreadable
from shield_core._schema.shape import has_type

_MAX_WRAPPERS = 5


@dataclass(slots=True)
class Reading:
    """A verdict with what the loop needs besides. `json` is set even if the value is invalid."""

    value: Any = None
    json: str | None = None
    data: Any = None
    repairs: list[Repair] = field(default_factory=list)
    kind: FailureKind | None = None
    flaws: list[Flaw] = field(default_factory=list)
    position: int = 0  # Where the value's candidate starts in the reply.
    origin: Origin = None

    @classmethod
    def failed(cls, fault: Unreadable) -> "Reading":
        return cls(kind=fault.kind, flaws=[fault.flaw])


@dataclass(slots=True)
class Judge:
    contract: Contract
    strict: bool = True
    placeholders: frozenset[str] = frozenset()
    context: Any = None
    source: Source | None = None
    grounds: bool = False
    grounds_everything: bool = False
    wrapper: str | None = None  # The key that the request asked the answer to be put under.
    believes: bool = False  # The model stands by this reply, so a doubt about valid JSON is dropped.

    def __call__(self, text: str, position: int = 0, wrappers: int = 0, parsed: Any = None) -> Reading:
        """Raises `Unreadable` if the text is not JSON or is doubtful."""
        data, has_repeated_key = decode(text, parsed, believes=self.believes)
        if self.wrapper and not wrappers and isinstance(data, dict) and data.keys() == {self.wrapper}:
            return self._inside_wrapper(text, position)
        reading = Reading(None, text, data, position=position)
        if has_repeated_key:
            reading.json = dump_exactly(load_exactly(text))
            reading.repairs.append(Repair("duplicate_key", position))
        means_notation = self.believes or ("\\" in text and guards.CODED_NOTATION in text)
        if impostor := guards.impostor(self.contract, data, means_notation=means_notation):
            reading.flaws = [impostor]
        else:
            self._validate(reading, position)
        if not reading.flaws:
            reading.flaws = self._doubts(text, data)
        elif wrappers < _MAX_WRAPPERS and (unwrapped := self._unwrapped(text, data, position, wrappers)):
            return unwrapped
        reading.kind = FailureKind.SCHEMA if reading.flaws else None
        return reading

    def _inside_wrapper(self, text: str, position: int) -> Reading:
        """The value under the key that was asked for, unless that key is better read as a field."""
        inner = self(dump_exactly(load_exactly(text)[self.wrapper]), position, wrappers=1)
        if not inner.kind:
            return inner
        bare = self(text, position, wrappers=1)
        return inner if bare.kind else bare

    def _validate(self, reading: Reading, position: int) -> None:
        text = reading.json or ""
        result = self.contract.check(text, reading.data, strict=self.strict, context=self.context)
        reading.value, reading.flaws = result.value, result.flaws
        if result.coerced_json:
            reading.json, reading.data = result.coerced_json, result.value
            reading.repairs.append(Repair("coerced", position))
        flawed = {flaw.path for flaw in result.flaws}
        if flawed and () not in flawed:  # So that one re-ask hears of every issue.
            reading.flaws += [flaw for flaw in self._doubts(text, reading.data) if flaw.path not in flawed]

    def _doubts(self, text: str, data: Any) -> list[Flaw]:
        """What is wrong with the content of a value, whatever its form."""
        flaws = {}
        if self.grounds and self.source:
            found = ungrounded(self.contract.shape, data, self.source, everything=self.grounds_everything)
            flaws = {flaw.path: flaw for flaw in found}
        if self.placeholders and (present := self._placeholders_in(text)):
            flaws |= {flaw.path: flaw for flaw in guards.copied_placeholders(data, present)}
        return list(flaws.values())

    def _placeholders_in(self, text: str) -> set[str]:
        found = set(self.placeholders)
        if "\\" not in text or "\\u" not in text:  # An escape could hide one from a search of the text.
            has_angle = "<" in text  # Most of them begin so, and one character is quick to look for.
            found = {each for each in found if (has_angle or each[0] != "<") and each in text}
        return {each for each in found if not (self.source and each in self.source.text)}

    def _unwrapped(self, text: str, data: Any, position: int, wrappers: int) -> Reading | None:
        if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
            code, inner_text = "double_encoded", data.strip()
            if "string" in self.contract.types:
                return None
        elif (step := guards.wrapped_step(self.contract, data)) is not None:
            code, inner_text = "wrapper", dump_exactly(load_exactly(text)[step])
        else:
            return None
        try:
            inner = self(inner_text, position, wrappers + 1)
        except NotJson:
            return None
        # An empty value says nothing of what its wrapper meant.
        if inner.data is None or inner.data == {} or not has_type(inner.data, self.contract.types):
            return None
        # An invalid value with the schema's keys is still the answer, and its own issues are the useful ones.
        if inner.kind and not (isinstance(inner.data, dict) and inner.data.keys() & self.contract.names):
            return None
        inner.repairs.insert(0, Repair(code, position))
        return inner
