"""A schema and its options, ready to read replies."""

from contextlib import suppress
from typing import Any

from shield_core._checks.contracts import contract_for
from shield_core._checks.grounding import Source
from shield_core._extract import grammar
from shield_core._extract.decode import NotJson
from shield_core._extract.scan import scan
from shield_core._extract.shortcut import plainly_fenced
from shield_core._read.choose import choose
from shield_core._read.judge import Judge, Reading
from shield_core._records.exchange import Finish
from shield_core._records.options import Settings
from shield_core._records.verdict import Failure, FailureKind, Flaw, Issue, Path, Unreadable, pointer

_BEGINNINGS_OF_JSON = (*'{["-0123456789', "true", "false", "null")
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

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.schema, self.settings)  # Compiled validators do not pickle.

    def judge(
        self, context: Any = None, source: str | None = None, placeholders: frozenset[str] = frozenset()
    ) -> Judge:
        """A judge for one call. `placeholders` are the made-up values in the example that it shows."""
        if self.grounds and not (source and source.strip()):
            raise ValueError(
                "Grounded values need an input to be checked against. Pass its text as `source`."
            )
        return Judge(
            self.contract,
            self.settings.strict,
            placeholders,
            self.settings.context if context is None else context,
            Source(source) if source else None,
            self.grounds,
            self.settings.grounded,
        )

    def read(self, text: str, finish: Finish, judge: Judge) -> Reading:
        if failed := unfinished(finish):
            return failed
        try:
            if len(text) * 4 > grammar.MAX_BYTES and grammar.byte_size(text) > grammar.MAX_BYTES:
                raise grammar.too_long()
            with suppress(NotJson):
                if reading := self.read_without_scanning(text, judge):
                    return reading
            stopped = finish is Finish.STOP
            found = scan(text, stopped=stopped, close_brackets=self.settings.close_brackets)
            return choose(text, found, judge, stopped=stopped)
        except Unreadable as fault:
            return Reading.failed(fault)

    def read_without_scanning(self, text: str, judge: Judge) -> Reading | None:
        """Most replies are clean JSON, bare or in a fence. Raises `NotJson` if this one only seems so."""
        bare = text.strip(" \t\r\n")
        if bare.startswith(_BEGINNINGS_OF_JSON):
            return judge(bare)
        # Where a scalar could be the answer, one in the sentences would be a rival.
        fenced = plainly_fenced(text) if judge.contract.types == {"object"} else None
        if not fenced:
            return None
        reading = judge(fenced.text, fenced.start)
        reading.repairs = sorted([*fenced.repairs, *reading.repairs], key=lambda repair: repair.position)
        return reading

    def failure(self, reading: Reading) -> Failure | None:
        return Failure(reading.kind, tuple(map(self.issue, reading.flaws))) if reading.kind else None

    def issue(self, flaw: Flaw) -> Issue:
        if not self.settings.include_previous_output:
            return Issue(pointer(self.masked(flaw.path)), flaw.message)
        return Issue(pointer(flaw.path), flaw.quoting or flaw.message)

    def masked(self, path: Path) -> Path:
        """The path without the keys that the model made up, which are its output too."""
        known = self.contract.shape.vocabulary
        return tuple(step if isinstance(step, int) or step in known else "*" for step in path)
