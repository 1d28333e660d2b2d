"""Choosing among a reply's candidates. The schema chooses, never the position."""

import re
from itertools import pairwise
from typing import NamedTuple

from shield_core._extract.decode import same
from shield_core._extract.scan import Candidate, Scan
from shield_core._read.judge import Judge, Reading
from shield_core._records.verdict import FailureKind, Repair, Unreadable
from shield_core._schema.shape import declares_open_keys, has_type, names_in

_KEY = re.compile(r"""["'“]([^"'“”\n]{1,100}+)["'”]\s*+[:：=]|(?<![\w$-])([\w$-]++)\s*+[:：=]""")
_TEMPLATE_SLOT = re.compile(
    r":\s*+(?:<[^<>\n]*+>|\.\.\.|…|(?:str|string|int|integer|float|number|bool|boolean)\b)"
)
_REAL_VALUE = re.compile(r""":\s*+(?:-?\d|["'][^<.…])""")
_ILLUSTRATES = re.compile(
    r"\b(?:example|e\.g|sample|template|draft|format is|like this|first attempt)\b"
    r"[^\n]*+\s*+(?:```\w*+\s*+)?\Z",
    re.IGNORECASE,
)
_CORRECTS = re.compile(
    r"\b(?:actual(?:ly)?|wait|sorry|oops|correct(?:ion|ed)|revised|updated?|final|real|answer)\b",
    re.IGNORECASE,
)
_LEAD_CHARACTERS = 120
_COMMA = re.compile(r"\s*+,\s*+")


class _Read(NamedTuple):
    candidate: Candidate
    reading: Reading


def choose(text: str, found: Scan, judge: Judge, *, stopped: bool) -> Reading:
    if not found.candidates:
        return Reading.failed(Unreadable(FailureKind.NO_JSON, "The reply holds no JSON."))
    chooser = _Chooser(text, judge, stopped)
    candidate, reading = chooser.choose(found.candidates, found.asides)
    if reading.json is not None:
        around = [*found.skipped, *_prose(text, found, candidate)]
        first_of_each = {repair.code: repair for repair in reversed(around)}.values()
        reading.repairs = sorted(
            [*first_of_each, *candidate.repairs, *reading.repairs], key=lambda r: r.position
        )
    return reading


def _prose(text: str, found: Scan, chosen: Candidate) -> list[Repair]:
    position = 0
    for start, end in sorted([*found.covered, (chosen.start, chosen.end), (len(text), len(text))]):
        if between := text[position:start].strip(" \t\r\n"):
            return [
                Repair("prose" if between.strip().strip("\ufeff\u200b\u2060") else "whitespace", position)
            ]
        position = max(position, end)
    return []


class _Chooser:
    def __init__(self, text: str, judge: Judge, stopped: bool) -> None:
        self.text, self.judge, self.stopped = text, judge, stopped
        self.shape = judge.contract.shape
        self.types = judge.contract.types
        self.judged: dict[str, Reading] = {}

    def choose(self, candidates: list[Candidate], asides: list[Candidate]) -> _Read:
        if any(each.standalone and self.text[each.start] in "[{" for each in candidates):
            # Beside a real value, a number on a line of its own is only prose.
            wants_scalar = self.types and not self.types & {"object", "array"}
            candidates = [each for each in candidates if (self.text[each.start] in "[{") or wants_scalar]
        reads = [_Read(candidate, self.read(candidate)) for candidate in candidates]
        valid = [read for read in reads if not read.reading.kind]
        failed = [read for read in reads if read.reading.kind]
        if as_list := self.unbracketed_list(candidates, valid):
            return as_list
        if not valid:
            return max(reversed(failed), key=self.likelihood)
        winner = max(valid, key=lambda read: read.candidate.standalone)
        readings = [read.reading for read in valid]
        if not winner.candidate.standalone and self.text[winner.candidate.start] == "[":
            readings += [reading for reading in map(self.read, asides) if not reading.kind]
        if not all(each is winner.reading or same(each.data, winner.reading.data) for each in readings):
            return _ambiguous(winner)
        for rival in failed:
            if rival.reading.json is None and self.may_be_the_answer(rival):
                return rival
            if rival.reading.json is not None and self.outranks(rival, winner):
                return _ambiguous(winner)
        is_list_item = any(
            self.are_joined(left.candidate, right.candidate) and (left is winner or right is winner)
            for left, right in pairwise(reads)
        )
        return _ambiguous(winner) if is_list_item and failed else winner

    def read(self, candidate: Candidate) -> Reading:
        if candidate.fault:
            return Reading.failed(candidate.fault)
        if not self.shape.vocabulary.issuperset(candidate.unescaped):
            message = "\\_ is not a JSON escape. Write _ alone, or \\\\_ if the backslash is meant."
            return Reading.failed(Unreadable(FailureKind.SYNTAX, message))
        if candidate.json not in self.judged:
            try:
                self.judged[candidate.json] = self.judge(
                    candidate.json, candidate.start, parsed=candidate.parsed
                )
            except Unreadable as fault:
                if fault.kind is FailureKind.TOO_LARGE:
                    raise
                self.judged[candidate.json] = Reading.failed(fault)
        reading = self.judged[candidate.json]
        if reading.json is not None and self.closer_may_belong_earlier(candidate, reading):
            message = "A closing bracket is missing, and it could go in more than one place."
            return Reading.failed(Unreadable(FailureKind.SYNTAX, message))
        return reading

    def closer_may_belong_earlier(self, candidate: Candidate, reading: Reading) -> bool:
        """Whether closing at the end has left an outer object's key inside an inner one."""
        if not any(repair.code == "closed_brackets" for repair in candidate.repairs):
            return False
        nodes, value = self.shape.top, reading.data
        unused_outer_names: set[str] = set()
        outer_is_open = False
        while isinstance(value, dict | list) and value:
            if isinstance(value, dict):
                unnamed, is_open = value.keys() - names_in(nodes), any(map(declares_open_keys, nodes))
                if unused_outer_names & unnamed or (outer_is_open and unnamed and names_in(nodes)):
                    return True
                outer_is_open |= is_open
                unused_outer_names |= names_in(nodes) - value.keys()
            step = next(reversed(value)) if isinstance(value, dict) else len(value) - 1
            nodes = [node for child in self.shape.children(nodes, step) for node in self.shape.expand(child)]
            value = value[step]
        return False

    def unbracketed_list(self, candidates: list[Candidate], valid: list[_Read]) -> _Read | None:
        """Objects joined by commas, where the schema wants a list."""
        if valid or len(candidates) < 2 or not self.stopped or "array" not in self.types:
            return None
        whole = all(each.json.startswith("{") and not each.fault for each in candidates)
        if not whole or not all(self.are_joined(*pair) for pair in pairwise(candidates)):
            return None
        start, end = candidates[0].start, candidates[-1].end
        if self.text[end:].lstrip().startswith((",", ".", "…")):
            return None
        repairs = [
            Repair("list_brackets", start),
            *(repair for each in candidates for repair in each.repairs),
        ]
        merged = Candidate(start, end, "[" + ", ".join(each.json for each in candidates) + "]", repairs)
        merged.unescaped = [string for each in candidates for string in each.unescaped]
        return _Read(merged, self.read(merged))

    def are_joined(self, left: Candidate, right: Candidate) -> bool:
        return bool(_COMMA.fullmatch(self.text, left.end, right.start))

    def resembles_answer(self, candidate: Candidate) -> bool:
        source = self.text[candidate.start : candidate.end]
        if names := self.judge.contract.names or (source[0] == "[" and names_in(self.shape.nodes)):
            return any((quoted or bare).replace("\\", "") in names for quoted, bare in _KEY.findall(source))
        kind: object = {"{": {}, "[": []}.get(source[0], "")
        return has_type(kind, self.types) and (candidate.standalone or '"' in source or source[0] == "[")

    def may_be_the_answer(self, broken: _Read) -> bool:
        """Whether an unreadable candidate may be the real answer, and a valid one only an illustration."""
        if broken.reading.kind is FailureKind.TRUNCATED and (broken.candidate.standalone or not self.stopped):
            return True
        source = self.text[broken.candidate.start : broken.candidate.end]
        is_template = _TEMPLATE_SLOT.search(source) and not _REAL_VALUE.search(source)
        return not is_template and self.resembles_answer(broken.candidate)

    def outranks(self, invalid: _Read, winner: _Read) -> bool:
        """Whether an invalid candidate is the answer's other half, or what `winner` only led up to."""
        if not self.resembles_answer(invalid.candidate):
            return False
        theirs, ours, standalone = invalid.reading.data, winner.reading.data, invalid.candidate.standalone
        if isinstance(theirs, dict) and isinstance(ours, dict):
            if not theirs.keys() & self.judge.contract.names:
                return False
            if standalone and theirs.keys().isdisjoint(ours):
                return True
        elif standalone and isinstance(theirs, list) and isinstance(ours, dict):
            return True  # The winner is one more of its items.
        if invalid.candidate.start < winner.candidate.start:
            return False
        is_superseded = _ILLUSTRATES.search(self.lead(winner.candidate, 0)) or _CORRECTS.search(
            self.lead(invalid.candidate, winner.candidate.end)
        )
        return bool(is_superseded) or (standalone and not winner.candidate.standalone)

    def lead(self, candidate: Candidate, earliest: int) -> str:
        return self.text[max(earliest, candidate.start - _LEAD_CHARACTERS) : candidate.start]

    def likelihood(self, read: _Read) -> tuple[bool, bool, bool, int]:
        """Ranks failed candidates, so that the feedback is about the one that was meant as the answer."""
        candidate = read.candidate
        is_cut = read.reading.kind is FailureKind.TRUNCATED and self.may_be_the_answer(read)
        return is_cut, self.resembles_answer(candidate), candidate.standalone, candidate.end - candidate.start


def _ambiguous(near: _Read) -> _Read:
    message = "The reply holds more than one answer. Give exactly one JSON value."
    return _Read(near.candidate, Reading.failed(Unreadable(FailureKind.AMBIGUOUS, message)))
