"""Selects the answer among a reply's candidates.

A valid candidate is the answer only if no other looks like a different attempt at it. That the other is
invalid, or comes first, says nothing about which was meant.
"""

from collections.abc import Set
from itertools import pairwise
from typing import Any, NamedTuple

from shield_core._parse import chat_tokens, prose, tool_markup
from shield_core._parse.decode import same
from shield_core._parse.grammar import pattern
from shield_core._parse.scanner import Candidate, Scan
from shield_core._parse.tool_markup import Markup, unreadable_call
from shield_core._read.competing import AnswerMatcher
from shield_core._read.context import ValidationContext
from shield_core._read.result import ParseResult
from shield_core._schema.index import declares_open_keys, keys_in, names_in, types_in
from shield_core._schema.similarity import normalize_key
from shield_core._schema.values import json_type
from shield_core._types.issues import ParseError
from shield_core._types.results import FailureKind, Repair

# As in YAML, an assignment or XML: `boss: `, `**boss** = `, `<boss>`.
_LABEL = pattern(r"(?<![\w/-])(?P<name>[\w-]++)[*`]*+ ?[:：=>][\s*`]*+\Z")
_LABEL_CHARACTERS = 80
_PUNCTUATION = pattern(r"\s*+[,;]?\s*+")
_TAG = pattern(rf"{tool_markup.FRAME}|{chat_tokens.SPECIAL_TOKEN}|</?[\w-]++>")
_CALL_FRAME = pattern(rf"{tool_markup.FRAME}|<\|(?:im_start|python_tag)\|>")
_DANGLING_COMMA = pattern(r"\s*+,")
_EDGE_CHARACTERS = 120


class _Validated(NamedTuple):
    candidate: Candidate
    result: ParseResult


def select(text: str, found: Scan, context: ValidationContext, *, stopped: bool) -> ParseResult:
    """Return the answer with all the repairs that led to it, or the failure that is most worth telling."""
    selector = _Selector(text, found, context, stopped)
    if not found.candidates:
        return ParseResult.failed(selector.why_there_is_none())
    candidate, result = selector.select()
    if result.json is not None:
        around = [*found.skipped, *_prose(text, found, candidate)]
        first_of_each = {repair.code: repair for repair in reversed(around)}.values()
        repairs = [*first_of_each, *candidate.repairs, *result.repairs]
        result.repairs = sorted(repairs, key=lambda repair: repair.position)
    return result


def _prose(text: str, found: Scan, chosen: Candidate) -> list[Repair]:
    """Return the repair that records the text which was dropped around the answer, if there was any."""
    for position, passage in found.passages(text, chosen):
        if passage.strip(" \t\r\n"):
            has_words = passage.strip().strip("\ufeff\u200b\u2060").strip()
            return [Repair("prose" if has_words else "whitespace", position)]
    return []


class _Selector:
    """Validates the candidates of one reply, and compares them."""

    def __init__(self, text: str, found: Scan, context: ValidationContext, stopped: bool) -> None:
        self.text, self.found, self.stopped = text, found, stopped
        self.types = context.validator.types
        self.validate = _CandidateValidator(text, context)
        self.matcher = AnswerMatcher(text, context.validator)

    def why_there_is_none(self) -> ParseError:
        """Explain a reply with no candidate. An attempt at a tool call is no refusal, so it is retried."""
        if any(map(self.is_meant_as_call, self.found.mentions)) or self.matcher.has_keys_as_tags():
            return unreadable_call()
        return ParseError(FailureKind.NO_JSON, "The reply holds no JSON.")

    def is_meant_as_call(self, mention: Candidate) -> bool:
        if not mention.call:
            return False
        written = self.matcher.written(mention)
        return prose.ends_line(self.text, mention.end) or "{" in written or self.matcher.shares_keys(written)

    def select(self) -> _Validated:
        candidates = self.without_prose_scalars()
        reads = [_Validated(candidate, self.validate(candidate)) for candidate in candidates]
        reads = [read for read in reads if not self.is_blank_form(read)] or reads
        valid = [read for read in reads if not read.result.kind]
        if not valid:
            return self.row_as_list(candidates) or max(reversed(reads), key=self.likelihood)
        winner = max(valid, key=lambda read: read.candidate.standalone)
        for other in reads:
            if other is not winner and self.competes(other, winner):
                # A broken attempt has an issue of its own, which makes better feedback.
                return other if other.result.json is None else _ambiguous(winner)
        return _ambiguous(winner) if self.prose_competes(winner) else winner

    def is_blank_form(self, read: _Validated) -> bool:
        """Tell whether it is the form that a prompt showed, which a model may copy after its answer."""
        return bool(read.result.suspicions) and self.matcher.only_describes_answer(read.candidate)

    def without_prose_scalars(self) -> list[Candidate]:
        """Return the candidates, less a line such as `42` beside an object or a list that stands alone."""
        candidates = self.found.candidates
        if len(candidates) == 1 or self.types - {"object", "array", "null"}:
            return candidates
        others = [each for each in candidates if not self.is_scalar(each) or self.is_encoded(each)]
        return others if any(each.standalone for each in others) else candidates

    def is_scalar(self, candidate: Candidate) -> bool:
        return not candidate.call and self.text[candidate.start] not in "[{"

    def is_encoded(self, candidate: Candidate) -> bool:
        """Tell whether a scalar is an attempt at a container: a string of JSON, or an allowed null."""
        return candidate.json.startswith(('"{', '"[')) or (candidate.json == "null" and "null" in self.types)

    def row_as_list(self, candidates: list[Candidate]) -> _Validated | None:
        # A reply that was truncated between two objects looks just like a whole one.
        if "array" not in self.types or not self.stopped:
            return None
        row = _as_list(self.text, candidates)
        return _Validated(row, self.validate(row)) if row else None

    def competes(self, other: _Validated, winner: _Validated) -> bool:
        """Tell whether another candidate may be a different attempt at the answer."""
        candidate, result = other
        if not result.kind:
            return result is not winner.result and not same(result.data, winner.result.data)
        if result.kind is FailureKind.TRUNCATED and self.may_be_truncated_answer(candidate):
            return True
        first, second = sorted((candidate, winner.candidate), key=lambda each: each.start)
        are_items = second.start - first.end < 20 and self.text[first.end : second.start].strip() == ","
        return are_items or self.matcher.is_attempt(candidate)

    def prose_competes(self, winner: _Validated) -> bool:
        """Tell whether the text outside the candidates gives a different answer."""
        candidate, data = winner.candidate, winner.result.data
        if self.is_scalar(candidate) and not isinstance(data, dict | list):
            return self.matcher.prose_holds_other_scalar(self.found, candidate)
        return self.matcher.prose_holds_other_member(self.found, candidate, data) or any(
            self.matcher.mention_may_be_meant(mention, candidate, data)
            and not same(self.validate(mention).data, data)
            for mention in self.found.mentions
        )

    def may_be_truncated_answer(self, candidate: Candidate) -> bool:
        return candidate.standalone or not self.stopped or self.matcher.is_attempt(candidate)

    def likelihood(self, read: _Validated) -> tuple[bool, bool, bool, int]:
        """Rank failed candidates, so that the feedback is about the one that was meant as the answer."""
        candidate = read.candidate
        is_truncated = read.result.kind is FailureKind.TRUNCATED and self.may_be_truncated_answer(candidate)
        return (
            is_truncated,
            self.matcher.is_attempt(candidate),
            candidate.standalone,
            candidate.end - candidate.start,
        )


def _ambiguous(near: _Validated) -> _Validated:
    message = "The reply holds more than one answer. Give exactly one JSON value, and nothing else."
    return _Validated(near.candidate, ParseResult.failure(FailureKind.AMBIGUOUS, message))


class _CandidateValidator:
    """Validates a candidate, and checks those of its repairs that depend on the schema."""

    def __init__(self, text: str, context: ValidationContext) -> None:
        self.text, self.context = text, context
        self.validator, self.schema_index = context.validator, context.validator.schema_index
        self.results: dict[str, ParseResult] = {}

    def __call__(self, candidate: Candidate) -> ParseResult:
        if candidate.fault:
            return ParseResult.failed(candidate.fault)
        try:
            return self.read(candidate)
        except ParseError as fault:
            if fault.kind is FailureKind.TOO_LARGE:
                raise
            return ParseResult.failed(fault)

    def read(self, candidate: Candidate) -> ParseResult:
        if not self.schema_index.vocabulary.issuperset(candidate.unescaped):
            message = r"\_ is not a JSON escape. Write _ alone, or \\_ if the backslash is meant."
            raise ParseError(FailureKind.SYNTAX, message)
        json = self.arguments_of(candidate.call) if candidate.call else candidate.json
        if json not in self.results:
            self.results[json] = self.context.read(json, candidate.start, parsed=candidate.parsed)
        result = self.results[json]
        if candidate.call and not self.is_answer_call(candidate.call, result.data):
            raise unreadable_call()
        if not result.kind and self.is_labelled_as_member(candidate, result.data):
            raise prose.fragment()
        was_closed = any(repair.code == "closed_brackets" for repair in candidate.repairs)
        if was_closed and self.closer_may_belong_earlier(result.data):
            message = "A closing bracket is missing, and it could go in more than one place."
            raise ParseError(FailureKind.SYNTAX, message)
        return result

    def arguments_of(self, call: Markup) -> str:
        def types_of(key: str) -> Set[str]:
            if key == self.context.wrapper:
                return self.validator.types
            return types_in(self.schema_index.nodes_under(self.schema_index.top, key))

        return call.as_json(types_of)

    def is_answer_call(self, call: Markup, data: Any) -> bool:
        """Tell whether the call gives the answer, as opposed to calling some other tool."""
        title = normalize_key(self.validator.title) if self.validator.title else ""
        if title not in normalize_key(call.name):
            return False
        if not isinstance(data, dict):
            return bool(self.context.wrapper)
        if not self.validator.names:  # The schema takes any keys, so they tell nothing.
            return bool(call.json)
        declared = keys_in(self.schema_index.top)
        return bool(title) or (bool(data) and data.keys() <= declared)

    def is_labelled_as_member(self, candidate: Candidate, data: Any) -> bool:
        """Tell whether the prose names the value as one of the answer's fields, as in `boss: {...}`."""
        label = _LABEL.search(self.text[max(0, candidate.start - _LABEL_CHARACTERS) : candidate.start])
        if not label or label["name"] not in self.validator.names:
            return False
        if isinstance(data, dict) and isinstance(data.get(label["name"]), dict):
            return False  # The field is inside, so the label is only a heading.
        return json_type(data) in types_in(
            self.schema_index.nodes_under(self.schema_index.top, label["name"])
        )

    def closer_may_belong_earlier(self, value: Any) -> bool:
        """Tell whether closing at the end has left an outer object's key inside an inner one."""
        nodes = self.schema_index.top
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
            nodes, value = self.schema_index.nodes_under(nodes, step), value[step]
        return False


def _as_list(text: str, candidates: list[Candidate]) -> Candidate | None:
    """Join objects that stand in a row, as in JSON Lines, into one list. Return None if they do not."""
    if len(candidates) < 2 or any(each.fault or not each.json.startswith("{") for each in candidates):
        return None
    start, end = candidates[0].start, candidates[-1].end
    before, after = text[max(0, start - _EDGE_CHARACTERS) : start], text[end : end + _EDGE_CHARACTERS]
    # A tag that only one of the objects has says that it is unlike the others, as <example> would.
    frames = set(_TAG.findall(before) + _TAG.findall(after))
    gaps = [text[left.end : right.start] for left, right in pairwise(candidates)]
    if not all(_is_only_frames(gap, frames) for gap in gaps):
        return None
    items = ", ".join(each.json for each in candidates)
    row = Candidate(start, end, f"[{items}]", [Repair("list_brackets", start)])
    for each in candidates:
        row.repairs += each.repairs
        row.unescaped += each.unescaped
    if _DANGLING_COMMA.match(after) or prose.hints_at_more_items(_TAG.sub("", after), 0, before):
        row.fault = prose.incomplete()
    return row


def _is_only_frames(gap: str, frames: set[str]) -> bool:
    tags = _TAG.findall(gap)
    if not all(tag in frames or _CALL_FRAME.fullmatch(tag) for tag in tags):
        return False
    closed = {tag.replace("/", "") for tag in tags if tag.startswith("</")}
    opened = {tag for tag in tags if not tag.startswith("</")}
    is_same_frame = not (closed and opened) or closed == opened
    return is_same_frame and bool(_PUNCTUATION.fullmatch(_TAG.sub("", gap)))
