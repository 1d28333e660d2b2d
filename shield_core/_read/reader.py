"""A schema and its options, ready to read replies."""

import json
from typing import Any

from pydantic_core import to_json

from shield_core._extract import grammar
from shield_core._extract.decode import NotJson
from shield_core._extract.finish import Finish
from shield_core._extract.scan import scan
from shield_core._instruct.example import example_for
from shield_core._instruct.instructions import NO_EXAMPLE, OPENING, instructions_for, without_instructions
from shield_core._options import Settings
from shield_core._read.choose import choose
from shield_core._read.judge import Judge, Reading
from shield_core._validate.grounding import Source
from shield_core._validate.schemas import contract_for
from shield_core._verdict import Failure, FailureKind, Flaw, Issue, Path, Unreadable, pointer
from shield_core._watch.events import Event, EventName

_UNFINISHED = {
    Finish.LIMIT: (FailureKind.TRUNCATED, "The reply was cut off by the output token limit."),
    Finish.CONTEXT_FULL: (FailureKind.TRUNCATED, "The reply was cut off because the context window is full."),
    Finish.INTERRUPTED: (FailureKind.TRUNCATED, "The provider reports that the reply was not completed."),
    Finish.REFUSAL: (FailureKind.REFUSAL, "The model refused, or the provider filtered its reply."),
}


def unfinished(finish: Finish) -> Reading | None:
    """The failure that a finish reason settles, whatever the text holds."""
    return Reading.failed(Unreadable(*_UNFINISHED[finish])) if finish in _UNFINISHED else None


class Reader:
    def __init__(self, schema: Any, settings: Settings) -> None:
        self.schema, self.contract, self.settings = schema, contract_for(schema), settings
        self.grounds = settings.grounded or self.contract.has_grounded_fields
        self.example, self._placeholders = NO_EXAMPLE, frozenset[str]()
        if settings.example is None or settings.example is True:
            if generated := example_for(self.contract):
                self.example, self._placeholders = generated.data, generated.placeholders
        elif settings.example is not False:
            self.example = self._checked_example()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.schema, self.settings)  # Compiled validators do not pickle.

    def _checked_example(self) -> Any:
        text = to_json(self.settings.example, by_alias=True).decode()
        data = json.loads(text)
        result = self.contract.validate(
            text, data, strict=self.settings.strict, context=self.settings.context
        )
        for flaw in result.flaws:
            raise ValueError(f"The example does not fit the schema. {self.issue(flaw)}")
        return data

    def instructions(self, wrapper: str | None = None) -> str:
        return instructions_for(self.contract.public_shape, self.settings.schema_style, self.example, wrapper)

    def judge(self, context: Any = None, source: str | None = None) -> Judge:
        """A judge for one call. Its arguments stand in for the options of the same names."""
        settings = self.settings
        source = settings.source if source is None else source
        if source and OPENING in source:
            source = without_instructions(source.replace(self.instructions(), ""))
        if self.grounds and not (source and source.strip()):
            raise ValueError(
                "Grounded values need an input to be checked against. Pass its text as `source`."
            )
        return Judge(
            self.contract,
            settings.strict,
            self._placeholders,
            settings.context if context is None else context,
            Source(source) if source else None,
            self.grounds,
            settings.grounded,
        )

    def read(self, text: str, finish: Finish, judge: Judge) -> Reading:
        if failed := unfinished(finish):
            return failed
        try:
            if len(text) * 4 > grammar.MAX_BYTES and grammar.byte_size(text) > grammar.MAX_BYTES:
                raise grammar.too_long()
            try:
                return judge(text.strip(" \t\r\n"))
            except NotJson:
                stopped = finish is Finish.STOP
                found = scan(text, stopped=stopped, close_brackets=self.settings.close_brackets)
                return choose(text, found, judge, stopped=stopped)
        except Unreadable as fault:
            return Reading.failed(fault)

    def failure(self, reading: Reading) -> Failure | None:
        return Failure(reading.kind, tuple(map(self.issue, reading.flaws))) if reading.kind else None

    def issue(self, flaw: Flaw) -> Issue:
        if not self.settings.include_previous_output:
            return Issue(pointer(self.masked(flaw.path)), flaw.message)
        return Issue(pointer(flaw.path), flaw.quoting or flaw.message)

    def event(self, name: EventName, reading: Reading, **details: Any) -> Event:
        known = self.contract.shape.vocabulary
        paths = (
            pointer(tuple(step if step in known else "*" for step in flaw.path)) for flaw in reading.flaws
        )
        return Event(
            name,
            kind=reading.kind,
            repairs=tuple(dict.fromkeys(repair.code for repair in reading.repairs)),
            paths=tuple(dict.fromkeys(paths)) if reading.kind is FailureKind.SCHEMA else (),
            schema=self.contract.title,
            **{"session_id": self.settings.session_id, **details},
        )

    def masked(self, path: Path) -> Path:
        """The path without the keys that the model made up, which are its output too."""
        known = self.contract.shape.vocabulary
        return tuple(step if isinstance(step, int) or step in known else "*" for step in path)
