"""Checking that a value occurs in the caller's input."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Any

from shield_core._checks.contract import got
from shield_core._records.verdict import Flaw
from shield_core._schema.marks import DECIMAL_MARK, is_marked
from shield_core._schema.shape import Shape, Spot, options_of

_NOT_FOUND = "Not found in the input. Copy the value exactly as the input has it"
_YEARS = range(1900, 2100)
# A model rightly rewrites these into their standard form.
_REWRITTEN_FORMATS = {"date", "date-time", "time", "duration"}
# These scripts put no spaces between words, so each character's edge is a word boundary.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(
    rf"[{_UNSPACED}]|\d++(?:[.,'’]\d++)*+|(?:[^\W\d_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])++|\S"
)
_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)])[-−–][$€£¥]?)?(?P<digits>(?:(?<![\w.])\.)?\d++(?:[.,'’_]\d++)*+)(?P<power>e[+-]?\d{1,3}\b)?"
)
_SPACE_GROUPED = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3}(?!\d))++")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,'’_])\d{3}(?:\1\d{3})*|(?:,\d{2})+,\d{3})")
_DIGIT_RUN = re.compile(r"\d++(?: \d++)*+")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++")
_IN_A_ROW = re.compile(r"(?<=\S,)|[\d,]++(?<=,)[^\s\d]")
# Normalising would glue these to the word or the number before them.
_RAISED = re.compile("[™℠¹²³⁰⁴-⁹¼-¾⅐-⅞]++")
_PLAIN_PUNCTUATION = str.maketrans("’‐", "'-")


class Source:
    """The caller's input, indexed the first time that it is searched."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _tokens(self) -> str:
        return _tokenised(self.text)

    @cached_property
    def _numbers(self) -> set[Decimal]:
        text = _folded(self.text)
        joined = _SPACE_GROUPED.sub(lambda match: match[0].replace(" ", ""), text)
        return {
            number
            for form in {text, joined}
            for match in _NUMBER.finditer(form)
            for number in _readings(match)
        }

    @cached_property
    def _digit_runs(self) -> set[str]:
        return {run.replace(" ", "") for run in _DIGIT_RUN.findall(self._tokens)}

    @cached_property
    def _emails(self) -> set[str]:
        return set(_EMAIL.findall(_folded(self.text)))

    def has_text(self, value: str) -> bool:
        if _EMAIL.fullmatch(value):  # The end of an address is somebody else's address.
            return _folded(value) in self._emails
        is_regrouped = _DIGIT_RUN.fullmatch(value) and value.replace(" ", "") in self._digit_runs
        return bool(is_regrouped or (value.strip() and _tokenised(value) in self._tokens))

    def has_number(self, value: float | str) -> bool:
        return Decimal(str(value)) in self._numbers

    def allows_year(self, year: int) -> bool:
        """The years beside a named one pass too, since "next week" may cross New Year."""
        if self._numbers.isdisjoint(_YEARS):
            return True
        is_abbreviated = year in _YEARS and year % 100 in self._numbers
        return is_abbreviated or not self._numbers.isdisjoint((year - 1, year, year + 1))


def _folded(text: str) -> str:
    apart = _RAISED.sub(lambda raised: f"^{raised[0]}" if raised[0].isnumeric() else f" {raised[0]} ", text)
    return unicodedata.normalize("NFKC", apart).casefold().translate(_PLAIN_PUNCTUATION)


def _tokenised(text: str) -> str:
    tokens = _TOKEN.findall(_folded(text))
    plain = (token.replace(",", "") if "," in token and _GROUPED.match(token) else token for token in tokens)
    return f" {' '.join(plain)} "


def _readings(match: re.Match[str]) -> Iterator[Decimal]:
    """Every number that the digits may mean: "1,250" is 1250 in some countries and 1.25 in others."""
    digits = match["digits"]
    spellings = []
    for point in ".,":
        whole, _, fraction = digits.partition(point)
        if (not whole or whole.isdigit() or _GROUPED.fullmatch(whole)) and (
            not fraction or fraction.isdigit()
        ):
            plain = "".join(filter(str.isdigit, whole)) + f".{fraction}"
            # Three digits after a comma are a group far more often than a fraction.
            if not (point == "," and fraction and _GROUPED.fullmatch(digits)):
                spellings.append(plain + (match["power"] or ""))
    if not spellings:  # A date such as 12.03.2024, or a list with no spaces.
        spellings = re.findall(r"\d+", digits)
    if _IN_A_ROW.match(match.string, match.start()):  # Its commas may part the cells of a CSV row.
        spellings += [cell for cell in digits.split(",") if re.fullmatch(r"\d+(\.\d+)?", cell)]
    for spelling in spellings:
        yield Decimal(f"-{spelling}" if match["minus"] else spelling)


def ungrounded(shape: Shape, data: Any, source: Source, *, everything: bool) -> Iterator[Flaw]:
    marked = None  # The walk is depth-first, so one path is enough to know what a mark covers.
    for spot in shape.walk(data):
        if marked is not None and spot.path[: len(marked)] != marked:
            marked = None
        is_own_mark = any(map(is_marked, spot.nodes))
        if marked is None and is_own_mark:
            marked = spot.path
        is_covered = everything or marked is not None
        if is_own_mark or (is_covered and _is_free(spot)):
            if not _occurs(spot, source):
                yield got(spot.path, _NOT_FOUND, spot.value)
        elif is_covered and (year := _year_of(spot)) and not source.allows_year(year):
            yield got(spot.path, "The year is not found in the input. Use the input's year", spot.value)
        key_nodes = (each for node in spot.nodes for each in shape.expand(node.get("propertyNames")))
        if isinstance(spot.value, dict) and any(map(is_marked, key_nodes)):
            for key in spot.value:
                if not source.has_text(key):
                    yield got(spot.path, "A key is not found in the input", key)


def _is_free(spot: Spot) -> bool:
    return spot.value != "" and not any(
        spot.value in options_of(node)
        or node.get("format") in _REWRITTEN_FORMATS
        or ("default" in node and node["default"] == spot.value)
        for node in spot.nodes
    )


def _year_of(spot: Spot) -> int | None:
    """The one part of a date that is written alike in every language."""
    is_date = isinstance(spot.value, str) and any(
        node.get("format") in ("date", "date-time") and node.get("default") != spot.value
        for node in spot.nodes
    )
    return int(year[0]) if is_date and (year := re.match(r"\d{4}(?=-)", spot.value)) else None


def _occurs(spot: Spot, source: Source) -> bool:
    value = spot.value
    if isinstance(value, str):
        is_decimal = any(DECIMAL_MARK in node for node in spot.nodes) and re.fullmatch(
            r"-?\d+(\.\d+)?", value
        )
        return source.has_number(value) if is_decimal else source.has_text(value)
    return isinstance(value, bool) or not isinstance(value, int | float) or source.has_number(value)
