"""Implements `check_schema`, which finds what makes a schema hard for a model or a provider."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shield_core._providers.schemas import OPENAI, beyond_strict_mode, is_open, must_stay_optional
from shield_core._schema.annotations import OWN_KEYWORDS, is_grounded_node
from shield_core._schema.index import Node, SchemaIndex, listed, options_of, types_in
from shield_core._types.paths import Path, pointer
from shield_core._validate import validator_for
from shield_core._validate.validator import Validator

_MAX_DEPTH = 4
_MAX_OPTIONS = 25
_MAX_BRANCHES = 4
_MAX_FIELDS = 30
_HARMLESS = {"$schema", "$id", "$comment", "id", "examples", "discriminator", "deprecated", "readOnly"}
_OFTEN_ABSENT = {
    *("email", "phone", "fax", "url", "website", "address", "date", "birthday", "dob", "deadline", "id"),
    *("middle", "nickname", "notes", "comment", "isbn", "doi", "citation", "reference"),
}


@dataclass(frozen=True)
class Advice:
    """One finding. `path` is a JSON Pointer into the value, with `*` for any item or key."""

    code: str
    path: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.path or '(root)'}: {self.message} {self.remedy}"


def check_schema(schema: object) -> list[Advice]:
    """Name what makes a schema hard for a model or a provider, each with its path and a remedy."""
    validator = validator_for(schema)
    advice = (
        Advice(code, pointer(path), message, remedy)
        for path, nodes, is_recursive in _places(validator.schema_index)
        for code, message, remedy in _findings(validator, path, nodes, is_recursive)
    )
    return list(dict.fromkeys(advice)) if validator.schema_index.root else []


def _places(schema_index: SchemaIndex) -> Iterator[tuple[Path, list[Node], bool]]:
    """Yield each path in the schema, with its nodes and whether it leads back to a type around it.

    A definition is visited again only at a new depth, so that a web of references stays small.
    """
    pending: list[tuple[Path, Any, frozenset[int]]] = [((), schema_index.root, frozenset())]
    seen = set()
    for path, declared, above in pending:
        nodes = schema_index.expand(declared)
        is_recursive = any(id(node) in above for node in nodes)
        yield path, [] if is_recursive else nodes, is_recursive
        for node in [] if is_recursive else nodes:
            if (place := (id(node), min(len(path), _MAX_DEPTH + 1))) not in seen:
                seen.add(place)
                unnamed = [
                    *listed(node.get("items")),
                    *node.get("prefixItems", ()),
                    node.get("additionalProperties"),
                ]
                children = [*node.get("properties", {}).items(), *(("*", child) for child in unnamed)]
                inside = above | {id(node)}
                pending += [
                    ((*path, step), child, inside) for step, child in children if isinstance(child, dict)
                ]


def _findings(
    validator: Validator, path: Path, nodes: list[Node], is_recursive: bool
) -> Iterator[tuple[str, str, str]]:
    if is_recursive:
        yield (
            "recursion",
            "The type contains itself, which some native routes reject.",
            "Use a flat list with parent ids.",
        )
    if len(path) == _MAX_DEPTH and types_in(nodes) & {"object", "array"}:
        yield (
            "deep_nesting",
            f"Values nest more than {_MAX_DEPTH} levels deep.",
            "Flatten them, or use a second call.",
        )
    if (
        path
        and nodes
        and _invites_invention(str(path[-1]), nodes)
        and _is_required(validator.schema_index, path, nodes[0])
    ):
        message = "The field is required, so a model invents it when the input has none."
        yield "invites_invention", message, "Allow null, or mark it Grounded."
    for node in nodes:
        yield from _size_findings(node)
        yield from _strict_mode_findings(node, validator)


def _invites_invention(name: str, nodes: list[Node]) -> bool:
    words = set("".join(f"_{c}" if c.isupper() else c for c in name).lower().split("_"))
    is_specific = bool(words & _OFTEN_ABSENT) or any("format" in node or "pattern" in node for node in nodes)
    is_guarded = any(map(is_grounded_node, nodes))
    return is_specific and not is_guarded and not types_in(nodes) & {"null", "array", "object", "boolean"}


def _is_required(schema_index: SchemaIndex, path: Path, field: Node) -> bool:
    owners = (node for node in schema_index.nodes if node.get("properties", {}).get(path[-1]) is field)
    return any(path[-1] in listed(owner.get("required")) for owner in owners)


def _size_findings(node: Node) -> Iterator[tuple[str, str, str]]:
    if (options := len(options_of(node))) > _MAX_OPTIONS:
        yield (
            "long_enum",
            f"The enum has {options} values.",
            "Choose in two steps, or take a string and match it.",
        )
    branches = [
        branch for branch in (*node.get("anyOf", ()), *node.get("oneOf", ())) if branch != {"type": "null"}
    ]
    if len(branches) > _MAX_BRANCHES:
        yield (
            "wide_union",
            f"The union has {len(branches)} branches.",
            "Classify first, then ask for that branch.",
        )
    if (fields := len(node.get("properties", ()))) > _MAX_FIELDS:
        yield "many_fields", f"The object has {fields} fields.", "Ask for them in several calls."


def _strict_mode_findings(node: Node, validator: Validator) -> Iterator[tuple[str, str, str]]:
    if is_open(node):
        message = "Open-ended keys and untyped values cannot be enforced by strict mode."
        yield "open_keys", message, "Name the keys, or use a list of key and value objects."
    ignored = {*_HARMLESS, *OWN_KEYWORDS} | ({"oneOf"} if "discriminator" in node else set())
    if dropped := [keyword for keyword in beyond_strict_mode(node) if keyword not in ignored]:
        message = f"Strict mode cannot enforce this {', '.join(dropped)}, so a breach costs a retry."
        yield "not_strict", message, "Use a plainer type, and convert the value afterwards."
    if optional := must_stay_optional(node, validator.schema_index, validator, OPENAI):
        message = f"Strict mode requires every field, so {', '.join(optional)} turns it off."
        yield "optional_field", message, "Make the field required, or give it a default that fits its type."
