"""Answers the questions about a JSON Schema that a validator cannot, such as which keys belong where."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

from shield_core._schema.values import Choices, UnionBranch, best_matches, json_type
from shield_core._types.paths import Path

Node = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
ALIASES = "x-shield-aliases"  # Like "properties", for the keys that Pydantic takes but does not show.
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", ALIASES, *DEFINITIONS)
SCHEMA_HOLDERS = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
)
_ANY_BRANCH = UnionBranch()


def listed(value: Any) -> list[Any]:
    """Return a keyword's value as a list, since many keywords take either one value or several."""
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
    """Return the property names that the nodes declare."""
    return {name for node in nodes for name in node.get("properties", ())}


def names_keys(node: Node) -> bool:
    """Tell whether the node lists an object's keys. An empty list counts, unless others are allowed."""
    return bool(node.get("properties")) or ("properties" in node and not declares_open_keys(node))


def keys_in(nodes: Sequence[Node]) -> set[str]:
    """Return the property names, and Pydantic's validation aliases for them."""
    return names_in(nodes) | {key for node in nodes for key in node.get(ALIASES, ())}


def required_in(nodes: Sequence[Node]) -> set[str]:
    return {name for node in nodes for name in listed(node.get("required")) if isinstance(name, str)}


def items_of(node: Node) -> tuple[list[Any], Any]:
    """Return the schemas of a list's leading items, and that of the rest."""
    items = node.get("items")
    if isinstance(items, list):  # The form of the drafts before 2020.
        return items, node.get("additionalItems")
    return node.get("prefixItems", []), items


def matching(node: Node, key: str) -> list[Any]:
    """Return the schemas that `patternProperties` has for a key."""
    return [sub for pattern, sub in node.get("patternProperties", {}).items() if _matcher(pattern)(key)]


@lru_cache(1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    """Compile a pattern with the validator's own engine, since `re` speaks another dialect."""
    import jsonschema_rs  # Slow to import, and often not needed.

    try:
        return jsonschema_rs.Draft202012Validator({"pattern": pattern}).is_valid
    except ValueError:  # A pattern that only Pydantic can read may match any key.
        return lambda _: True


def is_union(node: Node) -> bool:
    return "anyOf" in node or "oneOf" in node


def unions_of(node: Node) -> list[list[Any]]:
    return [node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node]


def types_in(nodes: Sequence[Node]) -> set[str]:
    declared = {kind for node in nodes for kind in listed(node.get("type"))}
    return declared | {json_type(option) for node in nodes for option in options_of(node)}


def implied_types(node: Node) -> list[str]:
    """Return the declared types or, since many schemas omit them, those that the keywords imply."""
    keywords = {
        "object": {"properties", "additionalProperties", "required"},
        "array": {"items", "prefixItems"},
    }
    return listed(node.get("type")) or [kind for kind, about in keywords.items() if node.keys() & about]


def options_of(node: Node) -> list[Any]:
    """Return the values of the node's `enum` or `const`."""
    return [node["const"]] if "const" in node else listed(node.get("enum"))


def declares_open_keys(node: Node) -> bool:
    """Tell whether the node says in so many words that an object may have keys that it does not name."""
    if node.get("additionalProperties") is False:
        return bool(node.get("patternProperties"))
    keywords = ("additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames")
    return any(node.get(keyword, False) is not False for keyword in keywords)


class Location(NamedTuple):
    """A place in a value, with the parts of the schema that may apply there."""

    path: Path
    value: Any
    nodes: Sequence[Node]


class SchemaIndex:
    """A JSON Schema with its references resolved. A node is any one of its subschemas."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self._base: dict[int, str] = {}
        self._identified: dict[str, Node] = {}
        self._targets: dict[int, Node] = {}
        self._expanded: dict[int, list[Node]] = {}
        self._branches: dict[int, list[UnionBranch]] = {}
        self._choices: dict[int, Choices] = {}
        self.nodes = self._index(root, "")
        for node in self.nodes:  # The list grows: a $ref may point at a schema under any key.
            if (target := self._look_up(node)) is not None:
                self._targets[id(node)] = target
                self.nodes += self._index(target, self._base[id(node)])

    def _index(self, top: Node, top_base: str) -> list[Node]:
        """Record the address of each node under `top`, and return the nodes that were new."""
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
        """Resolve the node's reference, if it has one that leads into this schema."""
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
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
        return target if isinstance(target, dict) else None

    def target(self, node: Node) -> Node | None:
        """Return what the node's $ref points at."""
        return self._targets.get(id(node))

    @cached_property
    def top(self) -> list[Node]:
        """The nodes that may apply to the value as a whole."""
        return self.expand(self.root)

    @cached_property
    def vocabulary(self) -> set[str]:
        """Every key and string that the schema spells out."""
        required = [name for node in self.nodes for name in listed(node.get("required"))]
        options = [option for node in self.nodes for option in options_of(node)]
        return names_in(self.nodes) | {word for word in (*required, *options) if isinstance(word, str)}

    def expand(self, node: Any) -> list[Node]:
        """Return the node and all that it brings in through $ref and combinators."""
        if not isinstance(node, dict):
            return []
        if id(node) not in self._expanded:
            self._expanded[id(node)] = self._gather(node, _optional_parts)
        return self._expanded[id(node)]

    def _gather(self, top: Node, optional: Callable[[Node], list[Any]] = lambda _: []) -> list[Node]:
        """Follow $ref and allOf from `top`, and also the conditional parts that `optional` picks."""
        found: dict[int, Node] = {}
        pending: list[Any] = [top]
        while pending:
            node = pending.pop()
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                pending += reversed([self.target(node), *node.get("allOf", ()), *optional(node)])
        return list(found.values())

    def applying(self, node: Any, value: Any) -> list[Node]:
        """Expand the node, leaving out the branches and conditions that do not fit `value`."""

        def picked(part: Node) -> list[Any]:
            branches = [branch for union in unions_of(part) for branch in self.best_branches(union, value)]
            conditions = self.branches_of(part.get("if", True))
            may_hold = not isinstance(value, dict) or any(branch.could_take(value) for branch in conditions)
            return [*branches, *_dependents(part), part.get("then") if may_hold else None, part.get("else")]

        nodes = self.expand(node)
        has_choice = len(nodes) > 1 and any(is_union(each) or "if" in each for each in nodes)
        return self._gather(node, picked) if has_choice else nodes

    def best_branches(self, branches: Sequence[Any], value: Any) -> list[Any]:
        """Return the branches that `value` fits best, whether or not it is valid under them."""
        chosen = best_matches([each for branch in branches for each in self.branches_of(branch)], value)
        return [branch for branch in branches if any(each in chosen for each in self.branches_of(branch))]

    def branches_of(self, node: Any) -> list[UnionBranch]:
        """Summarize each branch of the node's union. A node that is no union is its only branch."""
        if not isinstance(node, dict):
            return [_ANY_BRANCH] if node else []
        if id(node) not in self._branches:
            self._branches[id(node)] = []  # This ends the recursion in a union that holds itself.
            certain = self._gather(node)
            unions = [union for each in certain for union in unions_of(each)]
            if len(unions) == 1 and not names_in(certain):
                self._branches[id(node)] = [each for branch in unions[0] for each in self.branches_of(branch)]
            else:
                self._branches[id(node)] = [self._summarize(certain, self.expand(node))]
        return self._branches[id(node)]

    def _summarize(self, certain: list[Node], possible: list[Node]) -> UnionBranch:
        """Summarize a branch from the nodes that always apply to it, and from all that may."""
        tags = {
            name: choices
            for node in certain
            for name, field in node.get("properties", {}).items()
            for part in self._gather(field)
            if (choices := self.choices(part))
        }
        return UnionBranch(
            types=frozenset(types_in(possible)),
            keys=frozenset(keys_in(possible)),
            takes_any_key=not any(map(names_keys, possible)),
            required=frozenset(required_in(certain)),
            tags=tags,
            has_branches=any(map(is_union, certain)),
            inner=lambda step: [
                branch for each in self.children(possible, step) for branch in self.branches_of(each)
            ],
        )

    def choices(self, node: Node) -> Choices:
        """Return the node's enum or const as a set that is quick to search."""
        if id(node) not in self._choices:
            self._choices[id(node)] = Choices(options_of(node))
        return self._choices[id(node)]

    def children(self, nodes: Sequence[Node], step: str | int) -> list[Node]:
        """Return the schemas declared for one key or index under `nodes`."""
        found = []
        for node in nodes:
            if ALIASES in node and str(step) in node[ALIASES]:
                found.append(node[ALIASES][str(step)])
            elif isinstance(step, str):
                if step in node.get("properties", ()):
                    found.append(node["properties"][step])
                else:
                    found += matching(node, step) or [node.get("additionalProperties")]
            else:
                leading, rest = items_of(node)
                found.append(leading[step] if step < len(leading) else rest)
        return [child for child in found if isinstance(child, dict)]

    def nodes_under(self, nodes: Sequence[Node], step: str | int) -> list[Node]:
        """Return all that may apply to one key or index under `nodes`, whatever its value."""
        return [node for child in self.children(nodes, step) for node in self.expand(child)]

    def masked(self, path: Path, keep_indexes: bool = True) -> Path:
        """Put `*` for each key that the schema does not spell out, since the model wrote that key."""
        return tuple(
            step if step in self.vocabulary or (keep_indexes and isinstance(step, int)) else "*"
            for step in path
        )

    def leading_to(self, wanted: Callable[[Node], object]) -> set[int]:
        """Return the ids of the wanted nodes and of all that contain one, to keep a `walk` short."""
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

    def walk(self, data: Any, only: set[int] | None = None, start: Node | None = None) -> Iterator[Location]:
        """Yield every location in `data`, parents first. `only` limits the walk to those nodes' ids."""
        start = self.root if start is None else start
        if only is not None and id(start) not in only:
            return
        pending = [Location((), data, self.applying(start, data))]
        while pending:
            yield (location := pending.pop())
            if isinstance(location.value, dict | list):
                steps = location.value if isinstance(location.value, dict) else range(len(location.value))
                for step in reversed(steps):
                    declared, item = self.children(location.nodes, step), location.value[step]
                    if only is None or not only.isdisjoint(map(id, declared)):
                        pending.append(Location((*location.path, step), item, self.under(declared, item)))

    def under(self, declared: Sequence[Node], value: Any) -> list[Node]:
        """Return the nodes that apply to a value which several parts of the schema declare."""
        return _distinct([node for each in declared for node in self.applying(each, value)])

    def nodes_at(self, data: Any, path: Path) -> list[Node]:
        """Return the nodes that apply to the part of `data` at `path`."""
        nodes = self.applying(self.root, data)
        for step in path:
            data = data[step]
            nodes = self.under(self.children(nodes, step), data)
        return nodes


def _optional_parts(node: Node) -> list[Any]:
    branches = [branch for union in unions_of(node) for branch in union]
    return [*branches, *_dependents(node), node.get("then"), node.get("else")]


def _dependents(node: Node) -> list[Any]:
    return [*node.get("dependentSchemas", {}).values(), *node.get("dependencies", {}).values()]


def _distinct(nodes: list[Node]) -> list[Node]:
    return list({id(node): node for node in nodes}.values()) if len(nodes) > 2 else nodes


def _join(base: str, reference: str) -> str:
    return base + reference if reference.startswith("#") else urljoin(base, reference)
