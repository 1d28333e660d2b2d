"""Questions about a JSON Schema that a validator does not answer, such as "which keys belong here?"."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from shield_core._records.verdict import Path

Node = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
ALIASES = "x-shield-aliases"  # Like "properties", for the keys that Pydantic takes but does not show.
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", ALIASES, *DEFINITIONS)
SCHEMA_HOLDERS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    str: "string",
    list: "array",
    dict: "object",
}


def json_type(value: object) -> str:
    return _JSON_TYPES.get(type(value), "number")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def subschemas(node: Node) -> Iterator[Node]:
    held = [sub for keyword in SCHEMA_HOLDERS for sub in listed(node.get(keyword))]
    mapped = [
        sub
        for keyword in SCHEMA_MAPS
        if isinstance(node.get(keyword), dict)
        for sub in node[keyword].values()
    ]
    return (sub for sub in (*held, *mapped) if isinstance(sub, dict))


def names_in(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for name in node.get("properties", ())}


def types_in(nodes: Sequence[Node]) -> set[str]:
    declared = {kind for node in nodes for kind in listed(node.get("type"))}
    return declared | {json_type(option) for node in nodes for option in options_of(node)}


def implied_types(node: Node) -> list[str]:
    """The declared types or, since many schemas leave them out, those that the keywords are about."""
    keywords = {
        "object": {"properties", "additionalProperties", "required"},
        "array": {"items", "prefixItems"},
    }
    return listed(node.get("type")) or [kind for kind, about in keywords.items() if node.keys() & about]


def options_of(node: Node) -> list[Any]:
    return [node["const"]] if "const" in node else listed(node.get("enum"))


def has_type(value: object, types: set[str]) -> bool:
    kind = json_type(value)
    return not types or kind in types or (kind == "integer" and "number" in types)


def declares_open_keys(node: Node) -> bool:
    if node.get("additionalProperties") is False:
        return bool(node.get("patternProperties"))
    keywords = ("additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames")
    return any(node.get(keyword, False) is not False for keyword in keywords)


class Spot(NamedTuple):
    """A place in a value, with the parts of the schema that may apply there."""

    path: Path
    value: Any
    nodes: Sequence[Node]


class Shape:
    def __init__(self, root: Node) -> None:
        self.root = root
        self._base: dict[int, str] = {}
        self._identified: dict[str, Node] = {}
        self._targets: dict[int, Node] = {}
        self._expanded: dict[int, list[Node]] = {}
        self.nodes = self._index(root, "")
        for node in self.nodes:  # The list grows: a $ref may point at a schema under any key.
            if (target := self._look_up(node)) is not None:
                self._targets[id(node)] = target
                self.nodes += self._index(target, self._base[id(node)])

    def _index(self, top: Node, top_base: str) -> list[Node]:
        found, pending = [], [(top, top_base)]
        while pending:
            node, base = pending.pop()
            if id(node) in self._base:
                continue
            if isinstance(identifier := node.get("$id", node.get("id")), str):
                self._identified.setdefault(_join(base, identifier).rstrip("#"), node)
                base = urldefrag(_join(base, identifier)).url
            for anchor in ("$anchor", "$dynamicAnchor"):
                if anchor in node:
                    self._identified[f"{base}#{node[anchor]}"] = node
            self._identified.setdefault(base, node)
            self._base[id(node)] = base
            found.append(node)
            pending += [(sub, base) for sub in subschemas(node)]
        return found

    def _look_up(self, node: Node) -> Node | None:
        reference = node.get("$ref") or node.get("$dynamicRef") or node.get("$recursiveRef")
        if not isinstance(reference, str):
            return None
        address = _join(self._base[id(node)], reference)
        resource, fragment = urldefrag(address)
        if fragment and not fragment.startswith("/"):
            return self._identified.get(address)
        target: Any = self._identified.get(resource)
        try:
            for step in unquote(fragment).split("/")[1:]:
                target = target[
                    int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")
                ]
        except (LookupError, TypeError, ValueError):
            return None
        return target if isinstance(target, dict) else None

    def target(self, node: Node) -> Node | None:
        """What the node's $ref points at."""
        return self._targets.get(id(node))

    @cached_property
    def top(self) -> list[Node]:
        return self.expand(self.root)

    @cached_property
    def vocabulary(self) -> set[str]:
        """Every key and string that the schema spells out."""
        required = [name for node in self.nodes for name in listed(node.get("required"))]
        options = [option for node in self.nodes for option in options_of(node)]
        return names_in(self.nodes) | {word for word in (*required, *options) if isinstance(word, str)}

    def expand(self, node: Any) -> list[Node]:
        """The node and all that it brings in through $ref and combinators."""
        if not isinstance(node, dict):
            return []
        if id(node) not in self._expanded:
            self._expanded[id(node)] = self._gather(node, lambda _: True)
        return self._expanded[id(node)]

    def _gather(self, top: Node, follow: Callable[[Node], bool]) -> list[Node]:
        found: dict[int, Node] = {}
        pending: list[Any] = [top]
        while pending:
            node = pending.pop()
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                branches = [*node.get("anyOf", ()), *node.get("oneOf", ())]
                dependent = [
                    *node.get("dependentSchemas", {}).values(),
                    *node.get("dependencies", {}).values(),
                ]
                brought = [self.target(node), *node.get("allOf", ()), *filter(follow, branches), *dependent]
                pending += reversed([*brought, node.get("then"), node.get("else")])
        return list(found.values())

    def applying(self, node: Any, value: Any) -> list[Node]:
        """Like `expand`, but without the branches of a union that plainly do not fit `value`."""
        nodes = self.expand(node)
        if len(nodes) > 2 and any("anyOf" in each or "oneOf" in each for each in nodes):
            fitting = self._gather(node, lambda branch: self._may_fit(branch, value))
            return fitting if types_in(fitting) else nodes
        return nodes

    def _may_fit(self, branch: Any, value: Any) -> bool:
        nodes = self.expand(branch)
        if not has_type(value, types_in(nodes)):
            return False
        if not isinstance(value, dict) or not nodes:
            return True
        own = self.target(branch) or branch
        tags = {
            name: options_of(sub) for name, sub in own.get("properties", {}).items() if isinstance(sub, dict)
        }
        if any(options and name in value and value[name] not in options for name, options in tags.items()):
            return False
        return all(name in value for name in listed(own.get("required")))

    def children(self, nodes: Sequence[Node], step: str | int) -> list[Node]:
        """The schemas declared for one key or index under `nodes`."""
        found = []
        for node in nodes:
            if ALIASES in node and str(step) in node[ALIASES]:
                found.append(node[ALIASES][str(step)])
            elif isinstance(step, str):
                found.append(node.get("properties", {}).get(step, node.get("additionalProperties")))
                if step not in node.get("properties", ()):
                    found += node.get("patternProperties", {}).values()
            else:
                items = node.get("items")
                leading, rest = (
                    (items, node.get("additionalItems")) if isinstance(items, list) else ([], items)
                )
                leading = node.get("prefixItems", leading)
                found.append(leading[step] if step < len(leading) else rest)
        return [child for child in found if isinstance(child, dict)]

    def leading_to(self, wanted: Callable[[Node], object]) -> set[int]:
        """The ids of the wanted nodes and of all that contain one, to keep a `walk` short."""
        parents: dict[int, list[Node]] = {}
        for node in self.nodes:
            for sub in (*subschemas(node), self.target(node)):
                parents.setdefault(id(sub), []).append(node)
        found, pending = set(), list(filter(wanted, self.nodes))
        while pending:
            if id(node := pending.pop()) not in found:
                found.add(id(node))
                pending += parents.get(id(node), ())
        return found

    def walk(self, data: Any, only: set[int] | None = None) -> Iterator[Spot]:
        """Every spot of `data`, parents first. With `only`, just those under the given nodes."""
        if only is not None and id(self.root) not in only:
            return
        pending = [Spot((), data, self.applying(self.root, data))]
        while pending:
            yield (spot := pending.pop())
            if isinstance(spot.value, dict | list):
                steps = spot.value if isinstance(spot.value, dict) else range(len(spot.value))
                for step in reversed(steps):
                    declared, item = self.children(spot.nodes, step), spot.value[step]
                    if only is None or not only.isdisjoint(map(id, declared)):
                        nodes = [node for child in declared for node in self.applying(child, item)]
                        pending.append(Spot((*spot.path, step), item, _distinct(nodes)))


def _distinct(nodes: list[Node]) -> list[Node]:
    return list({id(node): node for node in nodes}.values()) if len(nodes) > 2 else nodes


def _join(base: str, reference: str) -> str:
    return base + reference if reference.startswith("#") else urljoin(base, reference)


def value_at(data: Any, path: Path) -> Any:
    for step in path:
        data = data[step]
    return data


def replaced(data: Any, path: Path, value: Any) -> Any:
    """Put `value` at `path`, in place unless the path is the root."""
    if not path:
        return value
    value_at(data, path[:-1])[path[-1]] = value
    return data
