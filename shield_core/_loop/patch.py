"""Asking for some parts of a value, and merging the answer without touching any other part."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from shield_core._checks.guards import is_notation
from shield_core._extract.decode import dump_exactly, load_exactly, shorten
from shield_core._loop.parts import NoPart, Tree, take
from shield_core._prompt.compact import compact
from shield_core._records.verdict import Flaw, Path
from shield_core._schema.shape import DEFINITIONS, Node, Shape, listed, replaced, value_at

_NEIGHBOURS = 6


@dataclass(frozen=True)
class Patch:
    json: str  # The value so far.
    paths: tuple[Path, ...]
    removals: tuple[Path, ...] = ()
    may_omit: bool = False  # The parts are asked for the first time, so optional ones stay optional.

    @classmethod
    def for_flaws(cls, json: str, flaws: Sequence[Flaw]) -> "Patch | None":
        """None if only a whole new value can mend the flaws."""
        flawed = {flaw.path for flaw in flaws}
        outermost = [
            flaw for flaw in flaws if not any(flaw.path[:n] in flawed for n in range(len(flaw.path)))
        ]
        paths = tuple(dict.fromkeys(flaw.path for flaw in outermost if not flaw.unexpected))
        if not paths or () in paths:
            return None
        return cls(json, paths, tuple(flaw.path for flaw in outermost if flaw.unexpected))

    def schema(self, shape: Shape) -> Node:
        """The schema of the answer: the value's own shape, with each list as an object keyed by index."""

        def part(tree: Tree, declared: list[Node], value: Any) -> Node:
            if not tree:
                return copy.deepcopy(
                    declared[0] if len(declared) == 1 else {"anyOf": declared} if declared else {}
                )
            nodes = [node for each in declared for node in shape.applying(each, value)]
            fields = {
                str(step): part(below, shape.children(nodes, step), value[step] if below else None)
                for step, below in tree.items()
            }
            required = {name for node in nodes for name in listed(node.get("required"))}
            needed = [name for name in fields if name in required or not self.may_omit]
            return {"type": "object", "properties": fields, "required": needed}

        return _with_definitions(part(_tree(self.paths), [shape.root], load_exactly(self.json)), shape.root)

    def request(self, shape: Shape) -> str:
        return f"Reply with a JSON object that holds only these parts: {compact(Shape(self.schema(shape)))}"

    def excerpt(self) -> str:
        """The failed parts with a few of their neighbours, by which the model can tell the items apart."""

        def part(tree: Tree, value: Any) -> Any:
            if not tree:
                return value if len(text := dump_exactly(value)) < 500 else shorten(text, 200)
            present = value if isinstance(value, dict) else range(len(value))
            shown = {str(step): part(below, value[step]) for step, below in tree.items() if step in present}
            if isinstance(value, dict):
                scalars = [
                    key
                    for key, item in value.items()
                    if key not in tree and not isinstance(item, dict | list)
                ]
                shown = {key: _short(value[key]) for key in scalars[:_NEIGHBOURS]} | shown
            return shown

        return dump_exactly(part(_tree(self.paths), load_exactly(self.json)))

    def merged(self, answer_json: str, shape: Shape) -> str | None:
        """The value with the parts that the answer holds. None if it holds none of them."""
        data, answer, tree = load_exactly(self.json), load_exactly(answer_json), _tree(self.paths)
        offered = {path: take(answer, data, tree, path) for path in self.paths}
        echoed = {path for path, part in offered.items() if is_notation(str(path[-1]), part, shape)}
        if echoed and self.may_omit:  # Left out, the field would silently get its default.
            return None
        found = {
            path: part for path, part in offered.items() if part is not NoPart.ABSENT and path not in echoed
        }
        for path, part in found.items():
            parent = value_at(data, path[:-1])
            if part is NoPart.REMOVED:
                del parent[path[-1]]
            elif isinstance(parent, list) and path[-1] == len(parent):
                parent.append(part)
            elif isinstance(parent, dict) or path[-1] in range(len(parent)):
                replaced(data, path, part)
        for path in self.removals:
            value_at(data, path[:-1]).pop(path[-1], None)
        return dump_exactly(data) if found or (self.may_omit and answer == {}) else None


def _short(scalar: Any) -> Any:
    return shorten(scalar) if isinstance(scalar, str) else scalar


def _tree(paths: Iterable[Path]) -> Tree:
    tree: Tree = {}
    for path in paths:
        branch = tree
        for step in path:
            branch = branch.setdefault(step, {})
    return tree


def _with_definitions(schema: Node, root: Node) -> Node:
    """Add the definitions that `schema` uses. A reference to anywhere else becomes "any value"."""
    pending = Shape(schema).nodes
    for node in pending:
        if isinstance(reference := node.get("$ref"), str):
            section, _, name = reference.removeprefix("#/").partition("/")
            if section not in DEFINITIONS or not isinstance(root.get(section, {}).get(name), dict):
                del node["$ref"]
            elif name not in schema.setdefault(section, {}):
                schema[section][name] = copy.deepcopy(root[section][name])
                pending += Shape(schema[section][name]).nodes
    return schema
