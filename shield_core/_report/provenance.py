"""Traces each scalar of a value to where it was written: in which reply, of which chunk, by which tokens."""

import json
import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from shield_core._parse.decode import same
from shield_core._parse.json_repair import audited_spans
from shield_core._parse.parser import Node, parse_tree
from shield_core._parse.valid_strings import read_strings
from shield_core._providers.responses import Token, as_tokens, utf8
from shield_core._read.result import FromChunk, Merged, Origin, Written
from shield_core._schema.index import Location
from shield_core._types.paths import Path, scalars
from shield_core._types.results import Span

_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.|.", re.DOTALL)  # As a JSON string spells one.


@dataclass(slots=True)
class Provenance:
    """What is known of how a part of the value was written. It nests as the value does."""

    chunk: Span | None = None  # It also holds for the inner parts that name no other.
    scalar: Any = None
    probability: float | None = None
    parts: dict[str | int, "Provenance"] = field(default_factory=dict)

    def at(self, path: Path) -> "Provenance":
        part, chunk = self, self.chunk
        for step in path:
            if step not in part.parts:
                return Provenance(chunk)
            part = part.parts[step]
            chunk = part.chunk or chunk
        return part if part.chunk == chunk else replace(part, chunk=chunk)

    def probability_of(self, location: Location) -> float | None:
        part = self.at(location.path)
        return part.probability if same(part.scalar, location.value) else None

    def with_part(self, path: Path, part: "Provenance") -> "Provenance":
        """Put `part` at `path`, in place unless the path is the root."""
        if not path:
            return part
        holder = self
        for step in path[:-1]:
            holder = holder.parts.setdefault(step, Provenance())
        holder.parts[path[-1]] = part
        return self

    def remove(self, paths: Iterable[Path]) -> None:
        """Take out the parts at `paths`, and move up the list items that follow them."""
        steps_by_holder = defaultdict(set)
        for path in paths:
            steps_by_holder[path[:-1]].add(path[-1])
        for holder in sorted(steps_by_holder, key=len, reverse=True):  # Inner ones first, before they move.
            parts, steps = self.at(holder).parts, steps_by_holder[holder]
            indexes = sorted(step for step in steps if isinstance(step, int))
            kept = [(step, part) for step, part in parts.items() if step not in steps]
            parts.clear()
            for step, part in kept:
                parts[step - bisect_left(indexes, step) if isinstance(step, int) else step] = part


def provenance_of(origin: Origin) -> Provenance:
    """Trace each part to the reply that it was taken from. A later repeat of a scalar is only a copy."""
    merges = []
    while isinstance(origin, Merged):  # Not by recursion: a long list may come in very many parts.
        merges.append(origin)
        origin = origin.base
    if isinstance(origin, FromChunk):
        whole = provenance_of(origin.answer)
        whole.chunk = whole.chunk or origin.span
    else:
        whole = _with_probabilities(origin) if origin else Provenance()
    for merge in reversed(merges):
        answer = provenance_of(merge.answer)
        for in_value, in_answer in merge.taken.items():
            whole = whole.with_part(in_value, answer.at(in_answer))
        whole.remove(merge.removed)
    return whole


def _with_probabilities(written: Written) -> Provenance:
    reply, whole = written.reply, Provenance()
    if reply.calls or not reply.logprobs:  # The tokens are those of the text, never of a call's arguments.
        return whole
    data = json.loads(written.json)
    values, tokenised = dict(scalars(data)), TokenisedReply(reply.text, as_tokens(reply.logprobs))
    for path, span in locate(data, reply.text, written.position).items():
        whole = whole.with_part(path, Provenance(None, values[path], tokenised.probability(span)))
    return whole


class TokenisedReply:
    """Maps a reply's characters to its tokens. It counts bytes, since a token may be part of a character."""

    def __init__(self, reply: str, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._token_ends = list(accumulate(len(token.text) for token in tokens))
        start = _start_of(utf8(reply), b"".join(token.text for token in tokens))
        sizes = (len(utf8(character)) for character in reply)
        self._offsets = [] if start is None else list(accumulate(sizes, initial=start))

    def probability(self, span: Span) -> float | None:
        """Multiply the probabilities of the tokens in `span`. Return None if they do not spell the reply."""
        if not self._offsets:
            return None
        first = bisect_right(self._token_ends, self._offsets[span[0]])
        last = bisect_left(self._token_ends, self._offsets[span[1]])
        total = sum(token.logprob for token in self._tokens[first : last + 1])
        return None if math.isnan(total) else math.exp(min(total, 0))


def _start_of(reply: bytes, spelled: bytes) -> int | None:
    """Find the reply in the tokens, which may also spell reasoning before it or a chat token after it."""
    start = spelled.rfind(reply)
    is_certain = start >= 0 and (spelled.endswith(reply) or spelled.find(reply) == start)
    return start if is_certain else None


def locate(data: Any, reply: str, start: int = 0) -> dict[Path, Span]:
    """Return each scalar's span, quotes included, or nothing if that is not certain.

    The value is matched as a whole against the parser's tree of the reply. A scalar is never searched for
    alone, since it might be found in the prose or in another field.

    Args:
        start: Where the JSON, or the tool call that holds it, begins.
    """
    spans = _spans(data, reply, start)
    if not spans and (brace := reply.find("{", start)) > start:
        spans = _spans(data, reply, brace)
    return {path: span for (path, _), span in zip(scalars(data), spans, strict=True)} if spans else {}


def _spans(data: Any, reply: str, start: int) -> list[Span] | None:
    root = parse_tree(reply, start).root
    if root is None:
        return None
    if spans := _match(root, data) or audited_spans(reply, start, data):
        return spans
    inside = list(_inside_wrappers(root, data, reply))
    if not inside and isinstance(data, list):
        return _match(_objects_in_a_row(root, len(data), reply), data)
    return inside[0] if len(inside) == 1 else None


def _match(node: Node, data: Any) -> list[Span] | None:
    """Return the spans of the node's scalars, if the node holds just this data."""
    if not isinstance(data, dict | list):
        return [(node.start, node.end)] if node.scalar and _spells(node.scalar, data) else None
    children, parts = node.children, data
    if isinstance(data, dict):
        members = dict(reversed(node.members))  # Of a repeated key, the first is kept.
        if not node.opener.startswith("{") or members.keys() != data.keys():
            return None
        children, parts = [members[key] for key in data], list(data.values())
    elif not node.is_list or len(children) != len(data):
        return None
    spans = []
    for child, part in zip(children, parts, strict=True):
        if (found := _match(child, part)) is None:
            return None
        spans += found
    return spans


def _spells(written: str, scalar: Any) -> bool:
    """Tell whether JSON text gives the scalar, perhaps with its LaTeX repaired, or "5" read as 5."""
    value = json.loads(written)
    if same(value, scalar) or not isinstance(value, str):
        return same(value, scalar)
    return value.lower() == json.dumps(scalar) or json.loads(read_strings(written).json) == scalar


def _inside_wrappers(node: Node, data: Any, reply: str) -> Iterator[list[Span]]:
    """Yield the spans of each place below `node` that holds the data, as under "result" or "arguments"."""
    for child in node.children:
        if spans := _match(child, data):
            yield spans
        else:
            yield from _inside_wrappers(child, data, reply)
    is_encoded = node.scalar.startswith(('"{', '"[')) and reply.startswith(node.scalar, node.start)
    if is_encoded and (spans := _spans(data, json.loads(node.scalar), 0)):
        offsets = [each.start() for each in _CHARACTER.finditer(reply, node.start + 1, node.end)]
        yield [(offsets[start], offsets[end]) for start, end in spans]


def _objects_in_a_row(first: Node, count: int, reply: str) -> Node:
    """Return the list that these objects would be if they had brackets and commas."""
    row = [first]
    while len(row) < count and row[-1].end and (brace := reply.find("{", row[-1].end)) >= 0:
        row.append(parse_tree(reply, brace).root or Node(brace))
    return Node(first.start, opener="[", children=row)
