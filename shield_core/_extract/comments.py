"""Telling a comment that only remarks on the data from one that stands in for some of it."""

import re

from shield_core._extract.grammar import QUOTED_KEY, SPACE

INCOMPLETE = "Part of the value seems to be left out. Write all of it, with no comments and no '...'."

_OMISSION = re.compile(
    r"\.\.|…|省略|其余|其他|更多|など|\b(?<!\bno )(?:rest|remain\w*|more|others?|etc|so on|so forth|omit\w*"
    r"|truncat\w*|continu\w*|additional|further|brevity|similar\w*|repeat\w*|follows?|todo|snip\w*"
    r"|skip\w*|elided|not shown|left out|go(?:es)? here|same (?:as|for)|placeholder|abbreviated"
    r"|shortened|incomplete|partial|(?:add|insert|fill in) (?:all|the)|(?:items|entries|rows) hidden"
    r"|usw|weitere|autres|otr[oa]s|altri|т\. ?д)\b",
    re.IGNORECASE,
)
_MEMBER = re.compile(rf"{QUOTED_KEY}|^(?:\#|//)\w++\s*+[,\]}}]")
_ITEMS = re.compile(r"(?:\#|//).*,\s*+[\"'\d][^\s,]*+,?$")
_CLOSER_AHEAD = re.compile(rf"{SPACE}[\]}}]")


def hides_data(comment: re.Match[str], token_end: int, *, in_list: bool) -> bool:
    """`token_end` is where the last token before the comment ends."""
    text = comment.string
    if _OMISSION.search(comment[0]) or _MEMBER.search(comment[0]) or (in_list and _ITEMS.match(comment[0])):
        return True
    if comment.end() == len(text):  # It may have swallowed the rest of the value.
        return any(character in comment[0] for character in ",]}")
    # In whatever language, a comment that stands where the last member should be replaces it.
    if not _CLOSER_AHEAD.match(text, comment.end()):
        return False
    previous, has_own_line = text[token_end - 1], "\n" in text[token_end : comment.start()]
    if in_list and previous == "," and comment[0].startswith("/*"):
        return True
    return previous in "[{" or (has_own_line and (in_list or previous == ","))
