"""Rewriting one string literal as JSON: its delimiters, raw control characters and escapes."""

import re
from dataclasses import dataclass

from shield_core._extract.escapes import BACKSLASH_ADVICE

_CLOSING_QUOTE = {'"': '"', "'": "'", "“": "”", "”": "”", "‘": "’", "’": "’"}
_LITERAL = {
    opener: re.compile(rf"{opener}((?:[^{closer}\\]++|\\.)*+){closer}", re.DOTALL)
    for opener, closer in _CLOSING_QUOTE.items()
}
_ESCAPE = re.compile(
    r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U000[0-9a-fA-F]{5}|U0010[0-9a-fA-F]{4}|.)", re.DOTALL
)
_ESCAPE_OR_UNSAFE = re.compile(rf'{_ESCAPE.pattern}|["\x00-\x1f]', re.DOTALL)
_JSON_ESCAPE = re.compile(r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})')
_CONTROL = re.compile(r"[\x00-\x1f]")
_BEFORE_LETTER = re.compile(r"\\[A-Za-z]")
_ESCAPE_ELSEWHERE = re.compile(r"\\(?:[xuU][0-9a-fA-F]{2}|u\{|[aev](?![A-Za-z])|[0_'\n])")


@dataclass(frozen=True, slots=True)
class Literal:
    end: int
    json: str
    codes: list[str]
    doubt: str = ""


def read_literal(text: str, start: int) -> Literal | None:
    """Read the literal whose opening quote is at `start`. None if it never closes."""
    quote = text[start]
    match = _LITERAL[quote].match(text, start)
    if not match:
        return None
    body = match[1]
    codes = [] if quote == '"' else ["single_quotes" if quote == "'" else "curly_quotes"]
    if quote not in "\"'" and ('"' in body or quote in body):
        return Literal(
            match.end(), '""', codes, "Quotes are mixed. Use straight double quotes around strings."
        )
    if _CONTROL.search(body):
        codes.append("control_character")
    if foreign := {escape for escape in _ESCAPE.findall(body) if not _JSON_ESCAPE.match(escape)}:
        code = _meaning_of(foreign, body, quote)
        if code is None:
            return Literal(match.end(), '""', codes, f"A string has an invalid escape. {BACKSLASH_ADVICE}")
        codes.append(code)
        if code == "literal_backslash":
            body = body.replace("\\", "\\\\")
    return Literal(match.end(), f'"{_ESCAPE_OR_UNSAFE.sub(_as_json, body)}"', codes)


def _meaning_of(foreign: set[str], body: str, quote: str) -> str | None:
    """Name the one way to read a string's non-JSON escapes, if there is just one."""
    if foreign == {"\\_"}:
        return "markdown_escape"
    # Python writes double quotes only around an apostrophe, and codes only for what it cannot print.
    is_repr = quote == "'" or "'" in body
    if all(e == "\\'" or (is_repr and len(e) > 2 and not _coded(e).isprintable()) for e in foreign):
        return "python_escape"
    # A writer who escaped nothing meant every backslash, as in a regular expression.
    escaped_something = _JSON_ESCAPE.search(body) or _ESCAPE_ELSEWHERE.search(body)
    return "literal_backslash" if _BEFORE_LETTER.search(body) and not escaped_something else None


def _coded(escape: str) -> str:
    return chr(int(escape[2:], 16))


def _as_json(match: re.Match[str]) -> str:
    piece = match[0]
    if piece == '"':
        return '\\"'
    if _JSON_ESCAPE.match(piece):
        return piece
    character = _coded(piece) if len(piece) > 2 else piece[-1]
    # The \u form keeps a real tab apart from a doubtful "\t", which escapes.py looks for.
    return f"\\u{ord(character):04x}" if character < " " else character
