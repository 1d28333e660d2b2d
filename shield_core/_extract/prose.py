"""Telling brackets that hold an answer from the brackets of ordinary writing."""

import re

from shield_core._extract.grammar import BARE_KEY, BLANK, QUOTES, SPECIAL_TOKEN

_BEGINS_JSON = re.compile(
    rf"\{{(?:{BLANK}*+\{{){{0,200}}+{BLANK}*+(?:[{QUOTES}}}{{]|(?:{BARE_KEY}|\d++){BLANK}*+(?:[:：]|\Z)|//|/\*|\#\s|\Z)"
    rf"|\[{BLANK}*+(?:[{QUOTES}\[\]{{,\d]|[-.]\d|(?:true|false|null|True|False|None|NaN|-?Infinity)\b|//|/\*|\#\s|\Z)"
)
_PLACEHOLDER = re.compile(r"\{++[^\S\n]*+[\w.]*+[^\S\n]*+\}++")
_LABEL = re.compile(r"\[++[^\[\]{}\n,\"]*+\]++")
_LINE_END = re.compile(rf"(?:(?!\n){BLANK})*+(?:\n|\Z|```|~~~|</|{SPECIAL_TOKEN})")
_SENTENCE_END = re.compile(r"[.`]*+[^\S\n]*+(?:\n|\Z)")
_INTRODUCTION = re.compile(r"(?:[:：=→]|[-=]>|\b(?:is|are|was|were|be)|[是为])[\s*`]*+\Z")
_PRESENTS = re.compile(r"(?:[:：.!>▷`\]]|```\w++|assistantfinal|\b(?:is|are))[\s*]*+\Z")
_DATA_LANGUAGE = re.compile(
    r".*json.*|te?xt|plain.*|markdown|md|output|result|answer|response|true|false|null"
)
_CITING_WORD = r"see|cf|per|sources?|ref(?:erence)?s?|cit(?:ation|ed)s?|footnotes?|range|interval"
_CITES = re.compile(rf"\b(?:{_CITING_WORD})\b[\s:.*]*+\Z", re.IGNORECASE)
_POINTS_ELSEWHERE = re.compile(
    rf"\b(?:{_CITING_WORD}|in|by|from|to|of|on|and|also)\b[\s:.*]*+\Z", re.IGNORECASE
)
_SHORT_NUMBERS = re.compile(r"\[\s*+-?[\d.]++\s*+(?:,\s*+-?[\d.]++\s*+)?\]")
_INTERVAL_SO_FAR = re.compile(r"\([\w.∞+−-]++, ?[\w.∞+−-]++\Z")
_CITATION = re.compile(r"\[++\s*+[1-9]\d{0,2}(?:\s*+[,–-]\s*+[1-9]\d{0,2})*+\s*+\]++")
_EMPTY = re.compile(r"[\[{]\s*+[\]}]")
_SUBSCRIPTED = re.compile(r"(?<!json)(?<=[A-Za-z0-9_)\]])\Z", re.IGNORECASE)

# A flat bracket that closes on its own line, as the interval [10, 20) does.
FLAT_BRACKET = re.compile(r"\[[^\[\]{}\n\"']*+(?:\]|(?<=\))|$)|\[[^\[\]{}()\n\"']*+\)", re.MULTILINE)


def begins_line(lead: str) -> bool:
    return not lead.rpartition("\n")[2].strip().strip("\ufeff\u200b")


def ends_line(text: str, position: int) -> bool:
    return bool(_LINE_END.match(text, position))


def may_open_value(text: str, position: int, lead: str) -> bool:
    """Whether the bracket at `position` is worth reading. `lead` is the prose just before it."""
    if _BEGINS_JSON.match(text, position):
        return True
    # At the start of a line even a badly broken value is one, so that its children are not promoted.
    return begins_line(lead) and not (_PLACEHOLDER.match(text, position) or _LABEL.match(text, position))


def belongs_to_sentence(text: str, start: int, end: int, lead: str) -> bool:
    """Whether brackets that share a line with prose are a citation, a checkbox, a subscript or a link."""
    value = text[start:end]
    if _EMPTY.fullmatch(value):
        opens_reply = start == len(lead) and not lead.strip()
        return value == "[ ]" or not (opens_reply or lead.rstrip(" *`").endswith((":", "：")))
    if "{" in value:
        return False
    if text.startswith("(", end) or _SUBSCRIPTED.search(lead):
        return True
    if any(quote in value for quote in QUOTES):
        return False
    if _POINTS_ELSEWHERE.search(lead):
        return True
    if not _CITATION.fullmatch(value):  # A year or a scale, unless something presents it as the answer.
        is_presented = sets_apart(lead) or _INTRODUCTION.search(lead) or ends_line(text, end)
        return bool(_SHORT_NUMBERS.fullmatch(value)) and not is_presented
    if begins_line(lead):
        return "," not in value  # A footnote.
    closes_sentence = bool(_SENTENCE_END.match(text, end))
    if _INTRODUCTION.search(lead):
        return not closes_sentence and "," not in value
    return not closes_sentence or value.count(",") < 2


def may_be_data(text: str, start: int, end: int, lead: str) -> bool:
    """Whether brackets that belong to a sentence could still be an answer that it gives in passing."""
    if _CITES.search(lead) or _SUBSCRIPTED.search(lead) or _EMPTY.fullmatch(text, start, end):
        return False
    if not _CITATION.fullmatch(text, start, end):
        return not _POINTS_ELSEWHERE.search(lead) or bool(_SENTENCE_END.match(text, end))
    return "," in text[start:end] and bool(_SENTENCE_END.match(text, end))


def is_punctuation(text: str, position: int, lead: str) -> bool:
    """Whether the bracket at `position` is quoted alone, or closes an interval such as (0, 10]."""
    if lead.endswith(("`", '"', "'")) and text.startswith(lead[-1], position + 1):
        return not lead[-2:-1].strip("( ")
    return text[position] == "]" and bool(_INTERVAL_SO_FAR.search(lead))


def sets_apart(lead: str) -> bool:
    """Whether what follows `lead` is presented as an answer, as far as can be told without seeing it."""
    return begins_line(lead) or bool(_PRESENTS.search(lead) and not _POINTS_ELSEWHERE.search(lead))


def is_program(fence_language: str) -> bool:
    return bool(fence_language) and not _DATA_LANGUAGE.fullmatch(fence_language.lower())
