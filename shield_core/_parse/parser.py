"""The JSON parser. It rewrites one value as clean JSON, and changes only punctuation that has one reading.

A state machine walks the value. Each state is a method that consumes a token and returns the next state.
Runs of members that are already clean are left to one regular expression, unless positions are wanted.

To add a repair of punctuation, handle the token in the state that meets it, and call `replace` with a new
repair code. Update the patterns that look ahead for the token too, here and in grammar.py and prose.py.
Repairs inside a string are in strings.py, and those around the value are in scanner.py.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from shield_core._parse import comments, grammar
from shield_core._parse.chat_tokens import SPECIAL_TOKEN
from shield_core._parse.grammar import (
    BARE_KEY,
    BLANK,
    CLOSERS,
    FENCE,
    GAP,
    NUMBER,
    QUOTED_KEY,
    QUOTES,
    SPACE,
    STRING,
    pattern,
)
from shield_core._parse.strings import read_literal
from shield_core._types.issues import ParseError, shorten
from shield_core._types.results import FailureKind, Repair

_SPACE = pattern(SPACE)
_STRING = pattern(rf"{STRING}(?!\w)")
_FILLER = pattern(rf"(?P<blank>{BLANK}++)|{grammar.COMMENT}")
_CLOSER_AHEAD = pattern(rf"{GAP}[\]}}]")
_KEY_AHEAD = pattern(QUOTED_KEY)
_BARE_KEY = pattern(rf"(?:{BARE_KEY}|0|[1-9][0-9]*+)(?={GAP}[:：])")
_WORD = pattern(r"[\w.+-]++")
_CLEAN_WORD = pattern(rf"{NUMBER}|true|false|null")
_POINT_FIRST = pattern(r"-?\.[0-9]++")
_POINT_LAST = pattern(r"-?(?:0|[1-9][0-9]*+)\.")
_CLOSING_FENCE = rf"{FENCE}(?![\w{{\[])"
_END = pattern(rf"(?P<fence>{_CLOSING_FENCE})|\Z|{SPECIAL_TOKEN}|</\w++>")
_TRUNCATED_TOKEN = pattern(
    rf"""
    (?!\.\.) [\w.+/-]*+                         # the start of a word, a number or a comment,
    {BLANK}*+ (?: \Z | {_CLOSING_FENCE} )       # and then nothing
    """,
    re.VERBOSE,
)
_DOUBLED = "{{"  # On the stack: an outer brace that was dropped, and whose closer goes too.

State = Callable[[], "State | None"]


@dataclass(slots=True)
class Node:
    """A scalar or a container, with its place in the text."""

    start: int
    end: int = 0  # It stays 0 for a container that was never closed.
    scalar: str = ""  # As clean JSON.
    opener: str = ""  # A container's bracket. It is "{{" if the braces are doubled.
    keys: list[str] = field(default_factory=list)  # As clean JSON. The last may still lack its value.
    children: list["Node"] = field(default_factory=list)

    @property
    def is_list(self) -> bool:
        return self.opener == "["

    @property
    def closer(self) -> str:
        return "".join(map(CLOSERS.__getitem__, self.opener))

    @property
    def members(self) -> list[tuple[str, "Node"]]:
        return [(json.loads(key), child) for key, child in zip(self.keys, self.children, strict=False)]

    def as_json(self) -> str:
        parts = [child.as_json() for child in self.children]
        if self.opener.startswith("{"):
            return "{" + ", ".join(map("{}: {}".format, self.keys, parts)) + "}"
        return self.scalar or "[" + ", ".join(parts) + "]"


@dataclass(slots=True)
class ParsedValue:
    """How far a value reached, and either its JSON or the reason why it has none."""

    end: int
    json: str = ""
    repairs: list[Repair] = field(default_factory=list)
    fault: ParseError | None = None
    still_open: list[str] = field(default_factory=list)  # Not empty when the parser gave up at `end`.
    unescaped: list[str] = field(default_factory=list)  # Strings that lost a Markdown backslash.
    root: Node | None = None  # Set by `parse_tree` alone.


def parse_value(text: str, start: int, may_close: Callable[[bool], bool]) -> ParsedValue:
    """Read the value at `start`.

    Args:
        may_close: Decides whether missing closers may be added. It is told whether a closing fence follows.
    """
    return _Parser(text, start, may_close).run()


def parse_tree(text: str, start: int) -> ParsedValue:
    """Read the value at `start` up to its first fault, and record where each of its parts stands."""
    parser = _TreeParser(text, start)
    try:
        return parser.run()
    except ParseError as too_deep:
        return ParsedValue(parser.position, fault=too_deep)


@cache
def _clean_runs() -> dict[str, re.Pattern[str]]:
    """Compile, for each kind of container, a pattern for the clean members that another member follows."""
    scalar = grammar.SCALAR
    key = rf"{STRING}{SPACE}:{SPACE}"
    comma_or_closer = rf"{SPACE}(?:,{SPACE}(?![\]}}])|(?=[\]}}]))"
    value = scalar
    for _ in range(2):  # Each round allows one more level of nesting.
        item = rf"(?>{value}){comma_or_closer}"
        value = rf"{scalar}|\[{SPACE}(?:{item})*+\]|\{{{SPACE}(?:{key}{item})*+\}}"
    item = rf'(?>{value}){SPACE},{SPACE}(?=["\[{{\d])'
    return {"[": re.compile(f"(?:{item})*+"), "{": re.compile(f"(?:{key}{item})*+")}


class _Parser:
    """Copies one value from the text, and replaces each token that needs a repair."""

    def __init__(self, text: str, start: int, may_close: Callable[[bool], bool]) -> None:
        self.text, self.may_close = text, may_close
        self.position = self.copied = self.token_end = start
        self.scalar_end: int | None = None  # Of the last value, if it was a scalar and no key has come since.
        self.pieces: list[str] = []
        self.stack: list[str] = []
        self.result = ParsedValue(start)

    def run(self) -> ParsedValue:
        state: State | None = self.value
        try:
            while state:
                self.skip_filler()
                state = state()
        except ParseError as fault:
            if fault.kind is FailureKind.TOO_LARGE:
                raise
            self.result.fault = self.result.fault or fault.with_traceback(None)
            self.result.still_open = [bracket[0] for bracket in self.stack]
        self.result.end = self.position
        if not self.result.fault:
            self.result.json = "".join(self.pieces) + self.text[self.copied : self.position]
        return self.result

    # The states.

    def value(self) -> State | None:
        character = self.peek()
        if character in CLOSERS:
            self.open(character)
            return self.first_member
        self.scalar()
        self.scalar_end = self.position
        return self.after_value if self.stack else None

    def first_member(self) -> State | None:
        if self.peek() == CLOSERS[self.stack[-1]]:
            return self.close()
        if self.peek() == self.stack[-1] == "{":
            self.stack[-1] = _DOUBLED
            self.open("{", "doubled_braces")
            return self.first_member
        return self.member()

    def member(self) -> State | None:
        self.scalar_end = None
        self.skip_clean_members()
        if self.stack[-1] == "[":
            return self.value()
        self.key()
        return self.colon

    def colon(self) -> State:
        if self.peek() not in ":：":
            raise self.unexpected("Expected ':' after the key.")
        self.separator(":")
        return self.value

    def after_value(self) -> State | None:
        character, innermost = self.peek(), self.stack[-1]
        if character == CLOSERS[innermost[0]]:
            return self.close()
        if end := _END.match(self.text, self.position):
            self.close_all(fenced=bool(end["fence"]))
            return None
        if innermost != _DOUBLED and character in ",，":
            if _CLOSER_AHEAD.match(self.text, self.position + 1):
                self.replace(self.position + 1, "", "trailing_comma")
                return self.after_value
            self.separator(",")
            return self.member
        if innermost != _DOUBLED and self.comma_is_missing():
            self.replace(self.position, ",", "missing_comma")
            return self.member
        raise self.unexpected(
            f"Expected ',' or '{CLOSERS[innermost[0]]}'. Inside a string, write a quote as \\\"."
        )

    # Tokens.

    def skip_clean_members(self) -> None:
        if run := _clean_runs()[self.stack[-1]].match(self.text, self.position):
            self.position = run.end()

    def scalar(self) -> None:
        if self.peek() in QUOTES or self.is_backtick_string():
            self.string()
        else:
            self.word()

    def key(self) -> None:
        if self.peek() in QUOTES:
            self.string()
        elif key := _BARE_KEY.match(self.text, self.position):
            self.replace(key.end(), f'"{key[0]}"', "bare_key")
        else:
            raise self.unexpected("Expected a key in double quotes.")

    def open(self, bracket: str, dropped_as: str = "") -> None:
        if len(self.stack) == grammar.MAX_DEPTH:
            raise grammar.too_deep()
        self.stack.append(bracket)
        if dropped_as:
            self.replace(self.position + 1, "", dropped_as)
        else:
            self.position += 1

    def close(self) -> State | None:
        self.scalar_end = None
        if self.stack.pop() == _DOUBLED:
            self.replace(self.position + 1, "")
        else:
            self.position += 1
        return self.after_value if self.stack else None

    def close_all(self, *, fenced: bool) -> None:
        if not self.may_close(fenced):
            raise grammar.truncated()
        closers = (CLOSERS[bracket] for bracket in reversed(self.stack) if bracket != _DOUBLED)
        self.replace(self.position, "".join(closers), "closed_brackets")

    def separator(self, plain: str) -> None:
        if self.peek() == plain:
            self.position += 1
        else:
            self.replace(self.position + 1, plain, "fullwidth_punctuation")

    def string(self) -> None:
        if clean := _STRING.match(self.text, self.position):
            self.position = clean.end()
            return
        literal = read_literal(self.text, self.position)
        if literal is None:
            self.position = len(self.text)
            raise grammar.truncated()
        if literal.fault:
            self.reject(literal.fault)
        if "markdown_escape" in literal.codes:
            self.result.unescaped.append(json.loads(literal.json))
        self.replace(literal.end, literal.json, *literal.codes)

    def word(self) -> None:
        """Read a number, true, false or null, also as Python writes them."""
        match = _WORD.match(self.text, self.position)
        word = match[0] if match else ""
        end = self.position + len(word)
        if _CLEAN_WORD.fullmatch(word):
            self.position = end
        elif word in grammar.PYTHON_WORDS:
            self.replace(end, grammar.PYTHON_WORDS[word], "python_literal")
        elif _POINT_FIRST.fullmatch(word):
            self.replace(end, word.replace(".", "0."), "bare_decimal_point")
        elif _POINT_LAST.fullmatch(word) and self.text.startswith((",", "]", "}"), end):
            self.replace(end, f"{word}0", "bare_decimal_point")
        else:
            raise self.unexpected(
                "Expected a value: a string in double quotes, a plain finite number, true, false or null."
            )

    def skip_filler(self) -> None:
        """Skip white space and comments."""
        self.token_end, has_comment = self.position, False
        while True:
            if space := _SPACE.match(self.text, self.position):
                self.position = space.end()
            filler = _FILLER.match(self.text, self.position)
            if not filler:
                return
            if filler["blank"]:
                self.replace(filler.end(), " ", "whitespace")
                continue
            if has_comment:  # A second comment in a row is beside no member.
                self.reject(comments.INCOMPLETE)
            else:
                self.check_comment(filler)
            has_comment = True
            self.replace(filler.end(), " ", "comment")

    # Heuristics.

    def check_comment(self, comment: re.Match[str]) -> None:
        """Fail the value unless the comment can be dropped without losing data."""
        if self.scalar_end and comments.continues_value(comment, self.scalar_end):
            raise self.syntax_fault(
                'Write no comments and no arithmetic. Inside a string, write a quote as \\".'
            )
        if self.stack[-1:] != ["{"] or not comments.is_remark(comment, self.token_end, self.scalar_end):
            self.reject(comments.INCOMPLETE)

    def is_backtick_string(self) -> bool:
        return (
            self.peek() == "`" and self.stack[-1:] == ["{"] and not self.text.startswith("``", self.position)
        )

    def comma_is_missing(self) -> bool:
        """Tell whether the next token surely begins another member or item, as in `{"a": 1 "b": 2}`."""
        text, here = self.text, self.position
        new_line = "\n" in text[self.token_end : here]
        if self.stack[-1] == "{":
            if _KEY_AHEAD.match(text, here):  # Two quotes that touch may both be inside one string.
                return here > self.token_end or text[here - 1] not in QUOTES
            return new_line and bool(_BARE_KEY.match(text, here))
        previous = text[self.token_end - 1]
        if previous in "]}":
            return self.peek() in CLOSERS
        if previous in QUOTES:  # With a space at the seam, this may be one string over two lines.
            seam = text[self.token_end - 2] + text[here + 1 : here + 2]
            return new_line and self.peek() in QUOTES and " " not in seam
        return new_line and self.peek().isalnum()

    # Bookkeeping.

    def peek(self) -> str:
        return self.text[self.position : self.position + 1] or "\0"

    def replace(self, end: int, replacement: str, *codes: str) -> None:
        self.pieces += self.text[self.copied : self.position], replacement
        self.result.repairs += [Repair(code, self.position) for code in codes]
        self.position = self.copied = end

    def reject(self, message: str) -> None:
        """Fail the value, but keep parsing so that its end is known."""
        self.result.fault = self.result.fault or self.syntax_fault(message)

    def unexpected(self, message: str) -> ParseError:
        if _TRUNCATED_TOKEN.match(self.text, self.position):
            return grammar.truncated()
        left_out = self.text.startswith(("...", "…"), self.position)
        return self.syntax_fault(comments.INCOMPLETE if left_out else message)

    def syntax_fault(self, message: str) -> ParseError:
        near = " ".join(self.text[max(0, self.position - 25) : self.position + 25].split())
        return ParseError(FailureKind.SYNTAX, message, f"{message} Near: {shorten(near)}")


class _TreeParser(_Parser):
    """Reads by the same rules, and builds a `Node` for each value. It stops at the first fault."""

    def __init__(self, text: str, start: int) -> None:
        super().__init__(text, start, lambda _fence_follows: False)
        self.containers: list[Node] = []  # One for each entry of the stack.

    def skip_clean_members(self) -> None:
        pass

    def scalar(self) -> None:
        start = self.position
        super().scalar()
        self.add(Node(start, self.position, self.json_since(start)))

    def key(self) -> None:
        start = self.position
        super().key()
        self.containers[-1].keys.append(self.json_since(start))

    def open(self, bracket: str, dropped_as: str = "") -> None:
        node = self.containers[-1] if dropped_as else self.add(Node(self.position))
        node.opener += bracket
        self.containers.append(node)
        super().open(bracket, dropped_as)

    def close(self) -> State | None:
        self.containers.pop().end = self.position + 1
        return super().close()

    def reject(self, message: str) -> None:
        raise self.syntax_fault(message)

    def add(self, node: Node) -> Node:
        if self.containers:
            self.containers[-1].children.append(node)
        else:
            self.result.root = node
        return node

    def json_since(self, start: int) -> str:
        return self.pieces[-1] if self.copied > start else self.text[start : self.position]
