"""Asks for some parts of a value, and merges the answer in. Two different values are never mixed."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shield_core._grounding.source import is_ungrounded
from shield_core._loop.patch_match import Edits, Matcher, Tree, tree_of
from shield_core._parse.decode import dump_exactly
from shield_core._prompt.instructions import compact
from shield_core._read.result import Origin
from shield_core._schema.index import DEFINITIONS, Node, SchemaIndex, items_of, required_in, types_in
from shield_core._types.issues import RawIssue, shorten
from shield_core._types.paths import Path, is_within, replaced, value_at
from shield_core._validate.envelopes import is_notation
from shield_core._validate.unknown_keys import UnknownKey
from shield_core._validate.validator import Validated, Validator

_NEIGHBOURS = 6
_HOW_TO_REMOVE = "To remove an item that the input does not have, give null for it."
# Told only to write null, a small model repeats its value. So the request spells out the reply with null.
_NO_GUESS = "Do not guess or work out a value. Unless you can copy it from the input,"
_MAX_DEPTH = 24  # A request for a deeper part is no easier to follow than one for the whole value.

CHANGED_OTHER_PARTS = RawIssue(
    (), "The reply also changes parts that were not asked for, so none of it was used."
)
_NO_PARTS = RawIssue((), "The reply holds none of the parts that were asked for.")


@dataclass(frozen=True)
class Merge:
    """The value after an answer has been merged in, or the issues that keep the answer out."""

    data: Any = None
    taken: Mapping[Path, Path] = field(default_factory=dict)  # As in `Edits`.
    removed: tuple[Path, ...] = ()
    issues: Sequence[RawIssue] = ()


@dataclass(frozen=True)
class Patch:
    """Names the parts of a value to ask for, and merges the answer in."""

    data: Any  # The value so far. It is never edited in place.
    paths: tuple[Path, ...]
    removals: tuple[Path, ...] = ()  # The keys that the schema forbids. They are dropped without asking.
    may_omit: bool = False  # The parts are asked for the first time, so optional ones stay optional.
    ungrounded: tuple[Path, ...] = ()  # The parts that the input does not hold. They may be invented.
    origin: Origin = field(default=None, compare=False)  # The replies that `data` came from.

    @classmethod
    def for_issues(cls, data: Any, issues: Sequence[RawIssue], origin: Origin = None) -> "Patch | None":
        """Return the patch that asks for the failed parts, or None if only a whole new value will do."""
        if any(isinstance(issue, UnknownKey) or not 0 < len(issue.path) <= _MAX_DEPTH for issue in issues):
            return None
        failed = {issue.path for issue in issues}
        outermost = [issue for issue in issues if not is_within(issue.path[:-1], failed)]
        paths = tuple(dict.fromkeys(issue.path for issue in outermost if not issue.unexpected))
        removals = tuple(issue.path for issue in outermost if issue.unexpected)
        ungrounded = tuple(issue.path for issue in outermost if is_ungrounded(issue))
        return cls(data, paths, removals, ungrounded=ungrounded, origin=origin) if paths else None

    def schema(self, schema_index: SchemaIndex) -> Node:
        """Return the answer's schema: the value's own shape, with each list as an object keyed by index."""
        removable = self._removable(schema_index)

        def part(path: Path, tree: Tree, declared: list[Node], value: Any) -> Node:
            if tree:
                nodes = schema_index.under(declared, value)
                fields = {
                    str(step): part(
                        (*path, step),
                        below,
                        schema_index.children(nodes, step),
                        value[step] if below else None,
                    )
                    for step, below in tree.items()
                }
                needed = [name for name in fields if name in required_in(nodes) or not self.may_omit]
                branches: list[Node] = [{"type": "object", "properties": fields, "required": needed}]
            else:
                branches = copy.deepcopy(declared) or [{}]
            if path in removable:
                branches.append({"type": "null"})
            return branches[0] if len(branches) == 1 else {"anyOf": branches}

        return _with_definitions(
            part((), tree_of(self.paths), [schema_index.root], self.data), schema_index.root
        )

    def request(self, schema_index: SchemaIndex) -> str:
        """Return the words that ask the model for the parts."""
        parts = compact(SchemaIndex(self.schema(schema_index)))
        request = f"Reply with a JSON object that holds only these parts: {parts}"
        if nullable := self.nullable(schema_index):
            offer = "the reply is:" if len(nullable) == len(self.paths) else "write null, as in:"
            request += f"\n{_NO_GUESS} {offer} {dump_exactly(_nulls_at(tree_of(nullable)))}"
        return f"{_HOW_TO_REMOVE} {request}" if self._removable(schema_index) else request

    def nullable(self, schema_index: SchemaIndex) -> list[Path]:
        """Return the ungrounded scalars that may be null, or that are list items, which null removes."""
        removable = self._removable(schema_index)
        return [
            path
            for path in dict.fromkeys(self.ungrounded)
            if not isinstance(value_at(self.data, path), dict)
            and (path in removable or _admits_null(schema_index, self.data, path))
        ]

    def _removable(self, schema_index: SchemaIndex) -> set[Path]:
        """Return the list items with an ungrounded part, which the answer may remove by giving null."""
        removable = set()
        for path in filter(None, map(_item_around, self.ungrounded)):
            is_in_tuple = any(items_of(node)[0] for node in schema_index.nodes_at(self.data, path[:-1]))
            if not (is_in_tuple or _admits_null(schema_index, self.data, path)):
                removable.add(path)
        return removable

    def excerpt(self) -> str:
        """Return the failed parts with a few neighbours, by which the model can tell the items apart."""

        def part(tree: Tree, value: Any) -> Any:
            if not tree:
                return value if len(text := dump_exactly(value)) < 500 else shorten(text, 200)
            present = value if isinstance(value, dict) else range(len(value))
            shown = {str(step): part(below, value[step]) for step, below in tree.items() if step in present}
            if isinstance(value, dict):
                scalars = [
                    key for key in value if key not in tree and not isinstance(value[key], dict | list)
                ]
                shown = {key: _short(value[key]) for key in scalars[:_NEIGHBOURS]} | shown
            return shown

        return dump_exactly(part(tree_of(self.paths), self.data))

    def merge(self, answer: Any, validator: Validator) -> Merge:
        """Put the answer's parts into a copy of the value."""
        schema_index = validator.schema_index
        removable = self._removable(schema_index)
        matcher = Matcher(schema_index.vocabulary, self.removals, removable, is_correction=not self.may_omit)
        edits = matcher.match(self.data, answer, self.paths)
        if edits.conflicts:
            return Merge(issues=[CHANGED_OTHER_PARTS])
        for path, place in list(edits.taken.items()):
            if path and is_notation(str(path[-1]), value_at(answer, place), schema_index):
                if self.may_omit:  # Left out, the field would silently get its default.
                    return Merge(issues=[_NO_PARTS])
                del edits.taken[path]
        if not (edits.taken or edits.removed or (self.may_omit and answer == {})):
            return Merge(issues=[_NO_PARTS])
        edits.removed += [path for path in self.removals if not is_within(path[:-1], edits.taken)]
        merged = _edited(copy.deepcopy(self.data), answer, edits)
        # No validator will see the keys that the merge leaves behind, and "Total" may have meant "total".
        found = validator.unknown_keys(_overlaid(answer, merged), Validated()) if self.may_omit else []
        return Merge(merged, edits.taken, tuple(edits.removed), found)


def _overlaid(under: Any, over: Any) -> Any:
    """Return `over`, with the keys that only `under` has."""
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlaid(under.get(key), item) for key, item in over.items()}


def _admits_null(schema_index: SchemaIndex, data: Any, path: Path) -> bool:
    declared = schema_index.children(schema_index.nodes_at(data, path[:-1]), path[-1])
    return "null" in types_in(schema_index.under(declared, None))


def _nulls_at(tree: Tree) -> dict[str, Any] | None:
    """Return an answer with null at each path: `{"lines": {"2": {"qty": null}}}`."""
    return {str(step): _nulls_at(below) for step, below in tree.items()} or None


def _edited(data: Any, answer: Any, edits: Edits) -> Any:
    """Apply the edits to `data`, in place."""
    for path, place in edits.taken.items():
        holder, part = value_at(data, path[:-1]), value_at(answer, place)
        if not path or isinstance(holder, dict) or path[-1] in range(len(holder)):
            data = replaced(data, path, part)
        elif path[-1] == len(holder):
            holder.append(part)
    # From the last to the first, so that no index moves before it is used.
    for path in sorted(set(edits.removed), key=_indexes, reverse=True):
        holder = value_at(data, path[:-1])
        if isinstance(path[-1], int) or path[-1] in holder:
            holder.pop(path[-1])
    return data


def _indexes(path: Path) -> list[int]:
    return [step if isinstance(step, int) else -1 for step in path]


def _item_around(path: Path) -> Path:
    """Return the innermost list item that holds `path`, or the empty path."""
    while path and not isinstance(path[-1], int):
        path = path[:-1]
    return path


def _short(scalar: Any) -> Any:
    return shorten(scalar) if isinstance(scalar, str) else scalar


def _with_definitions(schema: Node, root: Node) -> Node:
    """Add the definitions that `schema` uses. A reference to anywhere else becomes "any value"."""
    pending = SchemaIndex(schema).nodes
    for node in pending:
        if isinstance(reference := node.get("$ref"), str):
            section, _, name = reference.removeprefix("#/").partition("/")
            if section not in DEFINITIONS or not isinstance(root.get(section, {}).get(name), dict):
                del node["$ref"]
            elif name not in schema.setdefault(section, {}):
                schema[section][name] = copy.deepcopy(root[section][name])
                pending += SchemaIndex(schema[section][name]).nodes
    return schema
