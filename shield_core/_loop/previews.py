"""What a stream shows before its result."""

import json
from collections.abc import Iterator

from shield_core._extract.partials import Partial, PartialReader
from shield_core._loop.question import Question
from shield_core._read.judge import Reading
from shield_core._read.reader import Reader
from shield_core._records.exchange import Delta


class Previews:
    def __init__(self, reader: Reader) -> None:
        self._contract, self._is_wanted = reader.contract, reader.settings.partials

    def begin(self, question: Question, attempt: int) -> None:
        self._attempt, self._is_for_parts = attempt, question.patch is not None
        self._readers: list[PartialReader] = []  # One for the text, and one for a call's arguments.

    def feed(self, delta: Delta, wrapper: str | None) -> Iterator[Partial]:
        if not self._is_wanted or self._is_for_parts:
            return
        while len(self._readers) < 2:
            self._readers.append(
                PartialReader(self._attempt, self._contract.types, self._contract.names, wrapper)
            )
        for reader, piece in zip(self._readers, (delta.text, delta.arguments), strict=True):
            if piece:
                yield from reader.feed(piece)

    def of_merged(self, reading: Reading) -> Iterator[Partial]:
        """Parts would look like a value that starts over, so they are shown only once they make a whole."""
        if self._is_wanted and self._is_for_parts and reading.json and reading.data is not None:
            yield Partial(json.loads(reading.json), self._attempt)
