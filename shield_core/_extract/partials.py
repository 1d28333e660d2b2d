"""Snapshots of a value while it streams in. They are for display: the finished text is read afresh.

Each chunk is scanned once. Open containers are only ever appended to, so a snapshot is just a set
of lengths, and its data is built when somebody asks for it.
"""

import json
import re
from collections.abc import Callable, Iterator, Set
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from shield_core._extract import grammar, markers, prose
from shield_core._extract.grammar import BARE_KEY, BLANK, PYTHON_WORDS

_LANDMARK = re.compile(
    rf"(?:(?P<opener>{markers.OPENER})|(?P<closer>{markers.CLOSER}))(?=.)|```(?P<language>\w*+)(?=[^`])"
    rf"|(?P<value>\{{(?={BLANK}*+(?:[\"'“/]|{BARE_KEY}\s*+:))|\[(?={BLANK}*+(?:[\"'“\[{{\d-]|true|false|null)))",
    re.IGNORECASE | re.DOTALL,
)
_TOKEN = re.compile(
    rf"(?:{BLANK}|[,:，：]|(?://|\#).*+\n|/\*(?s:.*?)\*/)*+(?:([\[\]{{}}\"'“])|([\w.+$-]++)(?=[^\w.+$-]))?"
)
_ESCAPE = r"\\(?:u[dD][89abAB]..\\u....|u(?![dD][89abAB])....|[^u])"
_STRING_RUN = {
    opener: re.compile(rf"((?:[^{closer}\\]++|{_ESCAPE})*+)({closer})?")
    for opener, closer in ('""', "''", "“”")
}
_QUOTE_OR_ESCAPE = re.compile(r'"|\\.', re.DOTALL)
_SCALAR = re.compile(grammar.SCALAR)
_LOOKBACK = 240  # Longer than any marker, so that one split between chunks is still found.
_MAX_TOKEN = 2000


class Partial:
    """A snapshot of a value that is still arriving. It has not been validated.

    Attributes:
        attempt: Counted from 0. A new number means that the value starts over.
    """

    def __init__(self, data: Any, attempt: int = 0) -> None:
        self.attempt = attempt
        self._build: Callable[[], Any] = partial(_itself, data)

    @classmethod
    def _lazily(cls, build: Callable[[], Any], attempt: int) -> Self:
        snapshot = cls.__new__(cls)
        snapshot.attempt, snapshot._build = attempt, build
        return snapshot

    @cached_property
    def data(self) -> Any:
        """Plain dicts and lists. Later snapshots share the finished parts, so copy before you edit."""
        return self._build()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partial) and (self.data, self.attempt) == (other.data, other.attempt)

    def __repr__(self) -> str:
        return f"Partial(data={self.data!r}, attempt={self.attempt})"


def _itself(data: Any) -> Any:
    return data


class _Open(NamedTuple):
    """An open container. An object's `entries` are its keys and values in turn."""

    is_object: bool
    entries: list[Any]
    parent: "_Open | None"
    index_in_parent: int
    depth: int

    def built(self, entries: list[Any]) -> Any:
        return dict(zip(entries[::2], entries[1::2], strict=False)) if self.is_object else entries

    @property
    def wants_key(self) -> bool:
        return self.is_object and len(self.entries) % 2 == 0


def _build(container: _Open, length: int, string: list[str], pieces: int, wrapper: str | None) -> Any:
    value = container.built(container.entries[:length] + (["".join(string[:pieces])] if pieces else []))
    while container.parent:
        value = container.parent.built([*container.parent.entries[: container.index_in_parent], value])
        container = container.parent
    return value[wrapper] if wrapper and isinstance(value, dict) and wrapper in value else value


class PartialReader:
    """Turns chunks into snapshots. On anything that it cannot follow it falls silent.

    A value is shown only if it is of one of `types` and, given `names`, has such a key.
    """

    def __init__(self, attempt: int, types: Set[str], names: Set[str], wrapper: str | None = None) -> None:
        self._attempt, self._wrapper = attempt, wrapper
        types = types or {"object", "array"}
        self._openers = "{" * ("object" in types or bool(wrapper)) + "[" * ("array" in types)
        self._names = names or ({wrapper} if wrapper and "object" not in types else set())
        self._buffer, self._position = "", 0
        self._seen = 0
        self._reasoning_depth = 0
        self._in_code = self._is_shown = False
        self._open: _Open | None = None
        self._quote = ""
        self._string: list[str] = []

    def feed(self, chunk: str) -> Iterator[Partial]:
        kept = max(0, self._position - (0 if self._open else _LOOKBACK))
        self._buffer, self._position = self._buffer[kept:] + chunk, self._position - kept
        if self._seen < 9 and markers.GLUED_OPENER.match(self._buffer):
            self._reasoning_depth = 1
        self._seen += len(chunk)
        while self._open or self._find_value():
            before = self._position
            try:
                snapshot = self._read_string() if self._quote else self._read_token()
            except ValueError:
                self._open, self._quote = None, ""
                continue
            if snapshot:
                yield snapshot
            if self._open and self._position in (before, len(self._buffer)):
                if len(self._buffer) - self._position > _MAX_TOKEN:
                    self._open, self._quote = None, ""
                return

    def _find_value(self) -> bool:
        while mark := _LANDMARK.search(self._buffer, self._position):
            self._position = mark.end()
            if mark["value"]:
                if self._may_be_answer(mark):
                    self._open = _Open(mark[0] == "{", [], None, 0, 1)
                    return True
            elif mark["language"] is not None:
                self._in_code = not self._reasoning_depth and prose.is_program(mark["language"])
            elif not markers.is_mentioned(mark):
                self._pass_marker(mark)
        self._position = max(self._position, len(self._buffer) - _LOOKBACK)
        return False

    def _pass_marker(self, mark: re.Match[str]) -> None:
        if mark["opener"]:
            self._reasoning_depth += markers.nests(mark) or not self._reasoning_depth
        else:
            self._reasoning_depth, self._is_shown = max(0, self._reasoning_depth - 1), False

    def _may_be_answer(self, mark: re.Match[str]) -> bool:
        if self._reasoning_depth or self._in_code or self._is_shown or mark[0] not in self._openers:
            return False
        return prose.sets_apart(self._buffer[max(0, mark.start() - _LOOKBACK) : mark.start()])

    def _read_token(self) -> Partial | None:
        token = _TOKEN.match(self._buffer, self._position)
        assert token and self._open
        self._position, container = token.end(), self._open
        if word := token[2]:
            word = word if container.wants_key else PYTHON_WORDS.get(word, word)
            if not (container.wants_key or _SCALAR.fullmatch(word)):
                raise ValueError
            return self._add(word if container.wants_key else json.loads(word))
        if token[1] in ("{", "["):
            if container.wants_key or container.depth == grammar.MAX_DEPTH:
                raise ValueError
            self._open = _Open(token[1] == "{", [], container, len(container.entries), container.depth + 1)
        elif token[1] in ("}", "]"):
            self._open = container.parent
            return self._add(container.built(container.entries[:])) if self._open else None
        elif token[1]:
            self._quote, self._string = token[1], []
        return None

    def _read_string(self) -> Partial | None:
        run = _STRING_RUN[self._quote].match(self._buffer, self._position)
        assert run and self._open
        self._position, piece = run.end(), run[1]
        if "\\" in piece:
            as_json = _QUOTE_OR_ESCAPE.sub(lambda part: {'"': '\\"', "\\'": "'"}.get(part[0], part[0]), piece)
            piece = json.loads(f'"{as_json}"', strict=False)
        self._string.append(piece)
        if run[2]:
            self._quote = ""
            return self._add("".join(self._string))
        return self._snapshot(len(self._string)) if piece and not self._open.wants_key else None

    def _add(self, entry: Any) -> Partial | None:
        assert self._open
        is_key = self._open.wants_key
        self._open.entries.append(entry)
        if is_key and self._open.parent is None:
            self._is_shown |= not self._names or entry in self._names or entry == self._wrapper
        return None if is_key else self._snapshot(0)

    def _snapshot(self, pieces: int) -> Partial | None:
        assert self._open
        if not self._is_shown:
            root = self._open
            while root.parent:
                root = root.parent
            # Until its first comma, a list of one number may be a footnote.
            is_footnote = (
                root is self._open and not pieces and len(root.entries) == 1 and type(root.entries[0]) is int
            )
            if root.is_object or (is_footnote and self._buffer.startswith("]", self._position)):
                return None
            self._is_shown = True
        state = self._open, len(self._open.entries), self._string, pieces, self._wrapper
        return Partial._lazily(partial(_build, *state), self._attempt)
