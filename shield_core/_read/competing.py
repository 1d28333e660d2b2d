"""Decides whether another part of a reply competes with the answer, so that the reply is ambiguous.

Only structure counts, such as the keys that a part has. The words around it may be in any language.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from shield_core._parse import prose
from shield_core._parse.grammar import ELLIPSIS, QUOTES, pattern
from shield_core._parse.scanner import Candidate, Scan
from shield_core._schema.index import keys_in
from shield_core._schema.similarity import is_near, normalize_key
from shield_core._schema.values import has_type
from shield_core._validate.validator import Validator

_KEY = pattern(
    r"""
      ["'“] (?P<quoted> [^"'“”\n]{1,300}+ ) \\? ["'”] \s*+ [:：=]
    | (?<![\w$-]) (?P<bare> [\w$-]++ ) \s*+ [:：=]
    | (?: <parameter= | <arg_key> | \bname=" ) (?P<tagged> [\w-]++ )
    """,
    re.VERBOSE,
)
_SLOT = rf"""(?x:
    (?: <[^<>\n]*+> | {ELLIPSIS} | __++
      | (?: str | string | int | integer | float | number | bool | boolean ) \b )
)"""
# A member whose value is more than a slot to fill in.
_FILLED_MEMBER = pattern(
    rf"""[:：]\s*+(?!\{{|\[?\s*+["']?{_SLOT}["']?\s*+[,\]}}\n]|\[\s*+\{{)""",
)
_SLOT_MEMBER = pattern(rf"""[:：][\s\["']*+{_SLOT}""")
_SCHEMA_ECHO = pattern(r'"properties"\s*+:\s*+\{\s*+"[^"]*+"\s*+:\s*+\{[^{}]*?"(?:type|\$ref|anyOf)"\s*+:')
_SCALARS_IN_PROSE = {
    "string": pattern(r""" "[^"\n]++" | “[^”\n]++” | (?<!\w) '[^'\n]++' (?!\w) """, re.VERBOSE),
    "number": pattern(r"(?<![\[A-Za-z\d.])-?\d++(?:\.\d++)?"),
    "word": pattern(r"\b(?:true|false)\b", re.IGNORECASE),
}
_CLOSING_TAG = pattern(r"</([\w-]++)>")
_NUMBERING = pattern(r"^\s*?\d++[.)] ", re.MULTILINE)
_MOST_KEYS_TO_COMPARE = 20


class AnswerMatcher:
    """Compares the parts of one reply with what the schema asks for."""

    def __init__(self, text: str, validator: Validator) -> None:
        self.text, self.validator = text, validator

    @cached_property
    def names(self) -> set[str]:
        """The keys that an answer has at its top, or in its items if it is a list."""
        schema_index = self.validator.schema_index
        return keys_in([*schema_index.top, *schema_index.nodes_under(schema_index.top, 0)])

    @cached_property
    def normalized_names(self) -> set[str]:
        return set(map(normalize_key, self.names))

    def is_attempt(self, candidate: Candidate) -> bool:
        """Tell whether a candidate that gave no value may still have been meant as the answer."""
        return not self.only_describes_answer(candidate) and self.resembles_answer(candidate)

    def only_describes_answer(self, candidate: Candidate) -> bool:
        """Tell whether it is a form with nothing filled in, or the schema."""
        text = self.written(candidate)
        return _is_template(text) or (bool(_SCHEMA_ECHO.search(text)) and "properties" not in self.names)

    def resembles_answer(self, candidate: Candidate) -> bool:
        text, types = self.written(candidate), self.validator.types
        if candidate.call:
            return not self.names or self.shares_keys(text)
        if text[0] not in "[{":
            return not types or not types <= {"object", "array"} or self.shares_keys(text)
        if self.names:
            is_other_list = text[0] == "[" and candidate.standalone and "array" in types
            return is_other_list or self.shares_keys(text)
        if text[0] == "[":
            return has_type([], types) or candidate.standalone
        return candidate.standalone or ":" in text

    def shares_keys(self, text: str) -> bool:
        """Tell whether the text has one of the answer's keys, at any depth and in any style."""
        keys = list(dict.fromkeys(_keys_in_text(text)))
        if not self.normalized_names.isdisjoint(map(normalize_key, keys)):
            return True
        return any(is_near(key, name) for key in keys[:_MOST_KEYS_TO_COMPARE] for name in self.names)

    def has_keys_as_tags(self) -> bool:
        """Tell whether the reply gives several of the answer's fields as XML. One alone may be a frame."""
        tags = self.names.intersection(_CLOSING_TAG.findall(self.text))
        return bool(tags) and len(tags) >= min(2, len(self.names))

    def mention_may_be_meant(self, mention: Candidate, winner: Candidate, data: Any) -> bool:
        """Tell whether brackets that a sentence mentions may be the answer, and not `winner`."""
        text = self.written(mention)
        if mention.call:  # A call that is only mentioned is no attempt, unless it merely looks like a call.
            return mention.call.is_broken and "{" in text and self.shares_keys(text)
        if not text[1:-1].strip():
            is_alike = text[0] == self.text[winner.start] and not winner.standalone
            return is_alike and prose.ends_sentence(self.text, mention.end)
        if isinstance(data, dict) or any(isinstance(item, str | dict) for item in data):
            return False
        if prose.is_footnote_mark(text) and not self.validator.types:
            return False
        leads_up_to_it = mention.start < winner.start and not prose.ends_sentence(self.text, mention.end)
        return not (prose.is_footnote_mark(text) and leads_up_to_it and winner.standalone)

    def prose_holds_other_scalar(self, found: Scan, winner: Candidate) -> bool:
        """Tell whether the prose has another scalar of the answer's kind, as in `42⏎Sorry, 43.`"""
        written = self.written(winner)
        kind = "string" if written[0] in QUOTES else "word" if written[0].isalpha() else "number"
        for _, passage in found.passages(self.text, winner):
            others = _SCALARS_IN_PROSE[kind].findall(_NUMBERING.sub("", passage))
            if any(_bare(other) != _bare(written) for other in others):
                return True
        return False

    def prose_holds_other_member(self, found: Scan, winner: Candidate, data: Any) -> bool:
        """Tell whether one of the answer's fields is given another value outside the JSON, as `qty: 4`."""
        records = [each for each in (data if isinstance(data, list) else [data]) if isinstance(each, dict)]
        forms = [each for each in found.candidates if each is not winner and self.only_describes_answer(each)]
        passages = (passage for _, passage in found.passages(self.text, winner, *forms))
        members = [member for passage in passages for member in prose.loose_members(passage)]
        given = {
            key: {_bare(json.dumps(each.get(key), ensure_ascii=False)) for each in records}
            for key in self.names.intersection(key for key, _ in members)
        }
        return any(key in given and given[key].isdisjoint(_spellings(value)) for key, value in members)

    def written(self, candidate: Candidate) -> str:
        return self.text[candidate.start : candidate.end]


def _keys_in_text(text: str) -> Iterator[str]:
    for key in _KEY.finditer(text):
        written = key["quoted"] or key["bare"] or key["tagged"]
        try:
            yield json.loads(f'"{written}"')
        except ValueError:
            yield written.replace("\\", "")


def _is_template(text: str) -> bool:
    return bool(_SLOT_MEMBER.search(text)) and not _FILLED_MEMBER.search(text)


def _bare(scalar: str) -> str:
    return scalar[1:-1] if scalar[0] in QUOTES else scalar.lower()


def _spellings(scalar: str) -> set[str]:
    """Return the ways to write a scalar: 12.50 is 12.5, and 12 is 12.0."""
    bare = _bare(scalar)
    if scalar[0] in "-0123456789":
        return {bare, str(float(bare)), str(float(bare)).removesuffix(".0")}
    return {bare}
