"""One pass over a reply that finds every value which could be the answer.

The scan looks only at prose. When it meets a value it hands over to `mend`, and goes on after the
value's end. So a tag or a fence inside a string is never seen, and a child is never a candidate.
"""

import re
from dataclasses import dataclass, field
from typing import Any

from shield_core._extract import grammar, markers, prose
from shield_core._extract.comments import INCOMPLETE
from shield_core._extract.decode import NotJson, parse
from shield_core._extract.grammar import BARE_KEY, BLANK, CLOSERS, QUOTED_KEY, QUOTES, SPECIAL_TOKEN
from shield_core._extract.mend import Mended, mend
from shield_core._extract.salvage import salvage
from shield_core._records.verdict import FailureKind, Repair, Unreadable

_FENCE = r"(?:`{3,}+|~{3,}+)"
_LANDMARK = re.compile(
    rf"(?=[\n<\[\]{{}}`~◁aA])(?:(?P<opener>{markers.OPENER})|(?P<closer>{markers.CLOSER})"
    rf"|(?P<token>{SPECIAL_TOKEN})|(?P<fence>{_FENCE}(?P<language>[a-z][\w+#-]*+)?)"
    rf"|(?P<open>[\[{{])|(?P<close>(?<![:;=-])[\]}}])|(?P<line>\n(?=[^\S\n]*+[{QUOTES}\dtfn-])))",
    re.IGNORECASE,
)
_NEXT_FENCE = re.compile(_FENCE)
_CODE_THAT_IS_A_VALUE = re.compile(
    rf"{grammar.GAP}(?:(?=[\[{{]|[{QUOTES}\d-].*+\s*+{_FENCE})|(?:(?:const|let|var) )?\w++ ?= ?(?=\{{))"
)
_LONE_SCALAR = re.compile(
    rf"(?:(?!\n){BLANK})*+({grammar.SCALAR}|True|False|None|'(?:[^'\\\n]++|\\.)*+'|\"(?:[^\"\\\n]++|\\.)*+\")"
)
_OPEN_STRING = re.compile(rf'{BLANK}*+"(?:[^"\\]++|\\.?)*+\Z', re.DOTALL)
_BRACKET_OR_STRING = re.compile(
    r"""(?<=[\[{,:])\s*+(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
    rf"|(?P<bracket>[\[\]{{}}])|(?P<stop>^[^\S\n]*+{_FENCE}|(?i:{markers.CLOSER}))",
    re.MULTILINE,
)
_RUNS_ON = re.compile(
    rf"\s*+(?:[,，]\s*+(?:[{QUOTES}]|\.\.\.|…|-?[\d.]++\s*+(?:[,\]]|\Z)|{BARE_KEY}: ?[{QUOTES}])"
    rf"|{QUOTED_KEY})"
)
_LIST_GOES_ON = re.compile(
    rf"\s*+(?:{_FENCE}\s*+)?[(.…,\s]*+(?:and|plus|\+) ?(?:\d++|many|several) (?:more|others)", re.IGNORECASE
)
_DANGLING_COMMA = re.compile(r"\s*+,\s*+\Z")
_AFTER_KEY = re.compile(
    rf"""(?:(?:^|[,{{])\s*+(?:"[^"\n]*+"|'[^'\n]*+')|:\s*+(?:"[^"\n]*+"|'[^'\n]*+'),\s*+{BARE_KEY})\s*+:\s*+\Z""",
    re.MULTILINE,
)
_IN_OPEN_BRACKET = re.compile(r'(?<![:;=-])[\[{][^\[\]{}()\n]*(?:,|":)\s*+\Z')
_LEAD_CHARACTERS = 120
_MAX_COSTLY_TRIES = 3


@dataclass(slots=True)
class Candidate:
    """A stretch of the reply with its clean JSON, or with the reason why it has none."""

    start: int
    end: int
    json: str
    repairs: list[Repair]
    fault: Unreadable | None = None
    standalone: bool = True  # It has its lines to itself.
    unescaped: list[str] = field(default_factory=list)
    parsed: Any = None


@dataclass(slots=True)
class Scan:
    candidates: list[Candidate]
    skipped: list[Repair]  # Reasoning, fences and special tokens.
    covered: list[tuple[int, int]]  # Where those are. Whatever else surrounds the answer is prose.
    asides: list[Candidate] = field(default_factory=list)  # Never the answer, but they may cast doubt on it.


def scan(text: str, *, stopped: bool, close_brackets: str) -> Scan:
    """Find the candidates. `stopped` says that the reply is known to have ended by itself."""
    return _Scanner(text, stopped, close_brackets).run()


class _Scanner:
    def __init__(self, text: str, stopped: bool, close_brackets: str) -> None:
        self.text, self.stopped, self.close_brackets = text, stopped, close_brackets
        self.found = Scan([], [], [])
        self.position = self.prose_start = 0
        self.prose_brackets: list[int] = []  # For each one open, how many candidates came before it.
        self.enclosed = 0  # The candidates before this index have been checked for enclosing brackets.
        self.fenced = self.damaged = False
        self.salvages_left = self.guesses_left = _MAX_COSTLY_TRIES

    def run(self) -> Scan:
        if markers.GLUED_OPENER.match(self.text):
            self.reasoning(0, markers.end_of_reasoning(self.text, 0))
        self.lone_scalar()
        while mark := _LANDMARK.search(self.text, self.position):
            self.position = mark.end()
            if mark["open"] or mark["close"]:
                self.bracket(mark.start())
            else:
                self.boundary(mark)
                self.lone_scalar()
        if not self.stopped and _OPEN_STRING.match(
            self.text, 0 if self.found.candidates else self.prose_start
        ):
            raise grammar.cut_short()
        return self.found

    def boundary(self, mark: re.Match[str]) -> None:
        if mark["fence"]:
            self.fence(mark)
        elif mark["token"]:
            self.skip("special_token", mark.start(), mark.end())
        elif mark["line"] or markers.is_mentioned(mark):
            return
        elif mark["opener"]:
            self.reasoning(mark.start(), markers.end_of_reasoning(self.text, mark.end()))
        else:  # The opening tag was part of the prompt, so all so far was reasoning.
            self.found, self.prose_brackets, self.enclosed = Scan([], [], []), [], 0
            self.fenced = self.damaged = False
            self.reasoning(0, mark.end())

    def reasoning(self, start: int, end: int | None) -> None:
        if end is None:
            raise Unreadable(FailureKind.TRUNCATED, "The reply ends inside its reasoning.")
        self.skip("reasoning", start, end)

    def fence(self, mark: re.Match[str]) -> None:
        language = (mark["language"] or "").lower()
        if self.fenced and prose.is_program(language):  # A closing fence, with prose glued to it.
            language = ""
        is_tag = language not in ("", "true", "false", "null")
        self.skip("fence", mark.start(), mark.end() - (0 if is_tag else len(mark["language"] or "")))
        self.fenced = bool(language) or not self.fenced
        if not prose.is_program(language):
            return
        if value := _CODE_THAT_IS_A_VALUE.match(self.text, self.position, self.position + _LEAD_CHARACTERS):
            self.position = self.prose_start = value.end()
        else:  # A program's lists and dicts are not answers.
            closing = _NEXT_FENCE.search(self.text, self.position)
            self.position = closing.start() if closing else len(self.text)

    def skip(self, code: str, start: int, end: int) -> None:
        self.found.skipped.append(Repair(code, start))
        self.found.covered.append((start, end))
        self.position = self.prose_start = end

    def lone_scalar(self) -> None:
        scalar = _LONE_SCALAR.match(self.text, self.position)
        if scalar and prose.ends_line(self.text, scalar.end()):
            candidate = self.candidate(scalar.start(1), mend(self.text, scalar.start(1), self.may_close))
            if scalar.end() == len(self.text) and scalar[1][-1].isdigit() and not self.stopped:
                candidate.fault = grammar.cut_short()
            self.accept(candidate)

    def bracket(self, position: int) -> None:
        lead = self.text[max(self.prose_start, position - _LEAD_CHARACTERS) : position]
        if prose.is_punctuation(self.text, position, lead):
            return
        if self.text[position] in CLOSERS:
            self.opening_bracket(position, lead)
        else:
            self.closing_bracket(position)

    def opening_bracket(self, start: int, lead: str) -> None:
        if not prose.may_open_value(self.text, start, lead):
            self.prose_brackets.append(len(self.found.candidates))
            return
        candidate = self.clean_container(start) or self.mended_container(start)
        candidate.standalone = prose.begins_line(lead) and prose.ends_line(self.text, candidate.end)
        in_sentence = not candidate.standalone and lead.strip() != ","
        if in_sentence and prose.belongs_to_sentence(self.text, start, candidate.end, lead):
            if prose.may_be_data(self.text, start, candidate.end, lead):
                self.found.asides.append(candidate)
            self.position = candidate.end
            return
        is_member = _AFTER_KEY.search(lead) or (self.prose_brackets and _IN_OPEN_BRACKET.search(lead))
        if is_member or _RUNS_ON.match(self.text, candidate.end):
            candidate.fault = _fragment()
        elif self.text[start] == "[" and _LIST_GOES_ON.match(self.text, candidate.end):
            candidate.fault = Unreadable(FailureKind.SYNTAX, INCOMPLETE)
        elif not self.stopped and _DANGLING_COMMA.match(self.text, candidate.end):
            candidate.fault = grammar.cut_short()
        self.accept(candidate)

    def clean_container(self, start: int) -> Candidate | None:
        """Most values are clean and run to the last closer, and the compiled parser proves that fastest."""
        if not self.guesses_left:
            return None
        self.guesses_left -= 1
        guess = self.text[start : self.text.rfind(CLOSERS[self.text[start]]) + 1]
        try:
            return Candidate(start, start + len(guess), guess, [], parsed=parse(guess))
        except NotJson:
            return None

    def mended_container(self, start: int) -> Candidate:
        mended = mend(self.text, start, self.may_close)
        candidate = self.candidate(start, mended)
        if mended.still_open and mended.fault and mended.fault.kind is FailureKind.SYNTAX:
            self.measure_broken(candidate, mended.still_open)
        return candidate

    def measure_broken(self, candidate: Candidate, still_open: list[str]) -> None:
        """Find where a value that `mend` gave up on ends, and see if it can be salvaged."""
        flat = prose.FLAT_BRACKET.match(self.text, candidate.start)
        if flat and flat.end() >= candidate.end:
            candidate.end = flat.end()
            return
        candidate.end = _end_of_broken(self.text, candidate.end, still_open)
        self.salvages_left -= 1
        self.damaged = True
        if self.salvages_left >= 0:
            salvaged = salvage(self.text[candidate.start : candidate.end], candidate.start)
            if salvaged:
                (candidate.json, candidate.repairs), candidate.fault, candidate.unescaped = salvaged, None, []

    def closing_bracket(self, position: int) -> None:
        candidates = self.found.candidates
        if self.prose_brackets:
            first_enclosed = self.prose_brackets.pop()
        elif candidates and not self.damaged and self.is_surplus_brace(position):
            candidates[-1].repairs.append(Repair("surplus_brace", position))
            candidates[-1].end = self.prose_start = position + 1
            if _RUNS_ON.match(self.text, position + 1):
                candidates[-1].fault = _fragment()
            return
        else:
            first_enclosed, self.damaged = len(candidates) - 1, bool(candidates)
        for candidate in candidates[max(first_enclosed, self.enclosed) :]:
            candidate.fault = candidate.fault or _fragment()
            self.enclosed = len(candidates)

    def is_surplus_brace(self, position: int) -> bool:
        """Only a brace: a surplus "]" may as well belong to a list whose "[" is missing."""
        last = self.found.candidates[-1]
        return (
            self.text[position] == "}" and last.json[0] == "{" and not self.text[last.end : position].strip()
        )

    def candidate(self, start: int, mended: Mended) -> Candidate:
        end = max(mended.end, start + 1)
        return Candidate(start, end, mended.json, mended.repairs, mended.fault, unescaped=mended.unescaped)

    def accept(self, candidate: Candidate) -> None:
        self.found.candidates.append(candidate)
        self.damaged |= candidate.fault is not None
        self.position = self.prose_start = candidate.end

    def may_close(self, fence_follows: bool) -> bool:
        if self.close_brackets == "on_stop":
            return self.stopped or (fence_follows and self.fenced)
        return self.close_brackets == "always"


def _end_of_broken(text: str, position: int, still_open: list[str]) -> int:
    expected = [CLOSERS[bracket] for bracket in still_open]
    for token in _BRACKET_OR_STRING.finditer(text, position):
        bracket = token["bracket"]
        if token["stop"]:
            return token.start()
        if bracket in CLOSERS:
            expected.append(CLOSERS[bracket])
            if len(expected) > grammar.MAX_DEPTH:
                raise grammar.too_deep()
        elif bracket in expected:
            while expected.pop() != bracket:
                pass
            if not expected:
                return token.end()
    return len(text)


def _fragment() -> Unreadable:
    message = "The brackets do not match up: part of the JSON stands outside them."
    return Unreadable(FailureKind.SYNTAX, message)
