"""The last request about a document: what the join cannot know, the model decides."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from shield_core._loop.spec import OutputSpec
from shield_core._loop.targets import Target
from shield_core._parse.decode import dump_exactly, fingerprint, load_exactly
from shield_core._prompt.feedback import issue_lines
from shield_core._read.context import ValidationContext
from shield_core._read.result import ParseResult
from shield_core._schema.index import Node
from shield_core._split.chunking import Chunk, Document, as_shown
from shield_core._split.findings import Finding, filled_values, locate
from shield_core._split.join import Decisions, Join, Reason, can_rewrite
from shield_core._types.issues import RawIssue
from shield_core._types.messages import Finish, Reply
from shield_core._types.paths import Path, is_within, overlap, pointer, value_at
from shield_core._types.results import FailureKind, Span
from shield_core._validate import validator_for
from shield_core._validate.derived import SchemaCopier, declared_at, labels_of
from shield_core._validate.validator import Validator

_OPENING = (
    "The document was too long to show whole, so it was read in parts. What the parts gave for some fields "
    "is below. Reply with only those fields, each with its value for the whole document."
)
_ASKING = {
    Reason.DIFFERENT: "The parts gave different values.",
    Reason.NOT_IN_TEXT: "Each part worked this out from its own text alone.",
    Reason.NOT_FOUND: "No part found anything about this.",
    Reason.BREAKS_RULE: "The parts gave this.",
    Reason.REPEATED: (
        "Several parts gave the items below. Reply with just these items. Give an item once if it is wanted "
        "once, or as often as it was found if each time is an item of its own."
    ),
}
_NO_ITEMS = "Give the items that several parts gave, each at least once."
_MOST_PASSAGES = 12  # For one field.
_AROUND_VALUE, _AROUND_ITEM = 160, 80  # Characters of the same line, on each side.
_WORD = re.compile(r"[^\W_]{3,}")


def fields_that_break(join: Join, issues: Sequence[RawIssue]) -> dict[Path, Reason] | None:
    """Return the fields that could put the issues right, or None if the model cannot be asked for them."""
    fields: dict[Path, Reason] = {}
    for issue in issues:
        related = [
            path
            for path, found in join.findings.items()
            if overlap(path, issue.path) and found and can_rewrite(found[: join.lists.get(path)])
        ]
        if not related:
            return None
        fields |= dict.fromkeys(related, Reason.BREAKS_RULE)
    return fields


def question(
    spec: OutputSpec,
    document: Document,
    join: Join,
    fields: Mapping[Path, Reason],
    issues: Sequence[RawIssue],
) -> str:
    """Return the text that shows the findings. It is empty if privacy leaves nothing to decide by."""
    parts = [_OPENING]
    for path, reason in fields.items():
        shown = list(_described(document, join, path, reason, hides_values=spec.is_private))
        if not all(shown):
            return ""
        name = f"Field {pointer(path)[1:]}. " if path else ""
        parts.append("\n".join([name + _ASKING[reason], *shown]))
    if issues:
        parts.append(
            f"Together, the parts have these problems:\n{issue_lines(list(map(spec.worded, issues)))}"
        )
    return "\n\n".join(parts)


@dataclass(frozen=True, kw_only=True)
class OpenFields(Target):
    """Asks for the open fields. A result holds the answer as its JSON, and the whole value as its value."""

    whole: Target
    answers: Sequence[Finding]
    join: Join
    fields: Mapping[Path, Reason]

    @classmethod
    def of(cls, whole: Target, answers: Sequence[Finding], join: Join, fields: Mapping[Path, Reason]) -> Self:
        options = {"example": False, "grounded": False, "repair_strategy": "reply"}
        spec = whole.spec.for_part(_validator(whole.spec.validator, fields), **options)
        context = replace(spec.context(), source=whole.context.source)
        return cls(spec, context, whole=whole, answers=answers, join=join, fields=fields)

    def parse(self, reply: Reply, finish: Finish, context: ValidationContext) -> ParseResult:
        answer = super().parse(reply, finish, context)
        if answer.kind:
            return answer
        for path, reason in self.fields.items():
            if reason is Reason.REPEATED and not _times_given(self.join, path, value_at(answer.data, path)):
                return replace(answer, kind=FailureKind.SCHEMA, issues=[RawIssue(path, _NO_ITEMS)])
        whole = self.joined(answer)
        return replace(answer, value=whole.value, kind=whole.kind, issues=whole.issues)

    def joined(self, answer: ParseResult) -> ParseResult:
        """Return the whole value, with the open fields as the answer has them."""
        data, values, once = load_exactly(answer.json or ""), {}, {}
        for path, reason in self.fields.items():
            if path and path[-1] not in value_at(data, path[:-1]):
                continue
            value = value_at(data, path)
            if reason is Reason.REPEATED:
                once[path] = wanted_once(self.join, path, value)
            else:
                equal = (each.chunk for each in self.join.findings[path] if each.value == value)
                values[path] = Finding(value, next(equal, None) or self._anywhere, answer.origin, path)
        join = Join(self.whole.spec.validator.public_index, self.answers, Decisions(values, once))
        return self.whole.validate(join.data, join.origin)

    def index_of(self, path: Path, index: int, item: Any) -> None:
        return None

    @property
    def _anywhere(self) -> Chunk:
        first, last = self.answers[0].chunk, self.answers[-1].chunk
        return replace(first, end=last.end)


def wanted_once(join: Join, path: Path, answer: list[Any]) -> set[Hashable]:
    """Return the repeated items that the answer gives once. One that it leaves out goes with the others."""
    given = _times_given(join, path, answer)
    if set(given.values()) == {1}:
        return {fingerprint(each.value) for each in join.repeated[path]}
    return {key for key, times in given.items() if times == 1}


def _times_given(join: Join, path: Path, answer: list[Any]) -> Counter[Hashable]:
    """Count only the items that were asked about. Another may have stood in a passage by chance."""
    keys = {fingerprint(each.value) for each in _to_show(join, path, Reason.REPEATED)}
    return Counter(key for key in map(fingerprint, answer) if key in keys)


def _validator(whole: Validator, fields: Mapping[Path, Reason]) -> Validator:
    """Return a validator that shows the fields' own schemas, and checks only that they are all there."""
    schema_index, copier = whole.public_index, SchemaCopier(whole.public_index)

    def part(path: Path, *, is_shown: bool) -> Node:
        nodes = declared_at(schema_index, path)
        if path not in fields:
            names = dict.fromkeys(each[len(path)] for each in fields if is_within(each, [path]))
            properties = {name: part((*path, name), is_shown=is_shown) for name in names}
            # A field that may have had no part in breaking a rule keeps its value if it is left out.
            needed = [
                name for name in names if is_shown or fields.get((*path, name)) is not Reason.BREAKS_RULE
            ]
            return {"type": "object", "properties": properties, "required": needed}
        if fields[path] is Reason.REPEATED:
            return copier.plain_list(nodes) if is_shown else {"type": "array"}
        if not is_shown:
            return {"type": sorted(whole.types)} if whole.types and not path else {}
        declared = schema_index.children(declared_at(schema_index, path[:-1]), path[-1]) if path else nodes
        return labels_of(nodes) | (copier.copy(declared[0]) if declared else {})

    validator = validator_for(part((), is_shown=False) or None)
    title = {"title": whole.title} if whole.title else {}
    return validator.showing(copier.finished(part((), is_shown=True) | title), like=whole)


def _described(
    document: Document, join: Join, path: Path, reason: Reason, *, hides_values: bool
) -> Iterator[str]:
    """Describe each finding, with the passage that it was taken from."""
    is_list = path in join.lists
    found = _to_show(join, path, reason)
    with_passage = dict.fromkeys(found if hides_values else _two_of_each(found)[:_MOST_PASSAGES])
    spans: dict[Finding, Span | None] = {}
    for chunk in dict.fromkeys(each.chunk for each in with_passage):
        # An item is told from rows that are much like it by its place among all of them.
        own = [each for each in (join.findings[path] if is_list else with_passage) if each.chunk is chunk]
        spans |= zip(own, locate([each.value for each in own], chunk), strict=True)
    for finding in found:
        span = spans.get(finding) if finding in with_passage else None
        if not (span or hides_values) and finding in with_passage:
            span = _likeliest_place(finding)
        passage = f" in this passage:\n{_passage(document, span, is_list)}" if span else ""
        if hides_values:
            yield passage and f"- Found{passage}"
        else:
            yield f"- Found {dump_exactly(finding.value)}{passage}"


def _to_show(join: Join, path: Path, reason: Reason) -> Sequence[Finding]:
    """Show a copied string at most twice. Each count or sum matters, so all numbers stay."""
    if reason is Reason.REPEATED:
        # A reply may have no room for more items than a chunk has given.
        room = max(Counter(each.chunk for each in join.findings[path]).values())
        return _two_of_each(join.repeated[path], max(min(room, _MOST_PASSAGES) // 2, 3))
    found = join.findings[path]
    is_copied = all(isinstance(each.value, str) and each.is_in_text for each in found)
    return _two_of_each(found) if is_copied and path not in join.lists else found


def _two_of_each(found: Sequence[Finding], most: int | None = None) -> list[Finding]:
    """Return, in order, two findings of each value, or of the first `most` values."""
    by_value: dict[Hashable, list[Finding]] = defaultdict(list)
    for finding in found:
        by_value[fingerprint(finding.value)].append(finding)
    chosen = {each for equal in list(by_value.values())[:most] for each in equal[:2]}
    return [each for each in found if each in chosen]


def _likeliest_place(finding: Finding) -> Span | None:
    """For a value that was reworded, as dates are, find the line with most of its words and its name's."""
    text = " ".join(map(str, (*finding.path, *filled_values(finding.value))))
    words = set(_WORD.findall(text.casefold()))
    best: list[Span] = []
    for line in re.finditer(r"[^\n]{1,400}", finding.chunk.text):
        hits = {
            match[0].casefold(): match.span()
            for match in _WORD.finditer(finding.chunk.text, *line.span())
            if match[0].casefold() in words
        }
        best = max(best, sorted(hits.values()), key=len)
    return (finding.chunk.start + best[0][0], finding.chunk.start + best[-1][1]) if best else None


def _passage(document: Document, span: Span, is_item: bool) -> str:
    """Return the text around a span, in whole words, under its headings and its table's header."""
    (start, end), around = span, _AROUND_ITEM if is_item else _AROUND_VALUE
    before, after = document.text[max(start - around, 0) : start], document.text[end : end + around]
    if len(before) == around:
        before = re.sub(r"\A\S*\s", "", before)
    if len(after) == around:
        after = re.sub(r"\s\S*\Z", "", after)
    # The next line is another row. A value in prose is wrapped over several, up to a blank one.
    edge = r"[\r\n]" if is_item and not document.is_in_prose(start) else r"\n\s*\n"
    passage = document.chunk(start - len(re.split(edge, before)[-1]), end + len(re.split(edge, after)[0]))
    return as_shown(f"{passage.context}\n{passage.text}")
