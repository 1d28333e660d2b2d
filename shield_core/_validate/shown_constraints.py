"""Enforces the constraints that a Pydantic type shows in its JSON Schema, but that Pydantic ignores.

An example is `mood: str = Field(json_schema_extra={"enum": ["glad", "sad"]})`. They are found by generating
the schema once more without the caller's additions, and comparing the two.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from shield_core._schema.annotations import FIELD_PATHS, SchemaWithoutAdditions
from shield_core._schema.index import Node, SchemaIndex, options_of, types_in, unions_of
from shield_core._schema.values import has_type
from shield_core._types.issues import RawIssue
from shield_core._types.paths import Path, children
from shield_core._validate.instances import Instances
from shield_core._validate.json_schemas import JsonSchemaValidator
from shield_core._validate.validator import Validator

# Each keyword, with the type of value that it is about.
_KEYWORDS: dict[str, set[str]] = {
    **{keyword: set() for keyword in ("type", "enum", "const", "not", "if")},
    **{
        keyword: {"number"}
        for keyword in ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf")
    },
    **{keyword: {"string"} for keyword in ("minLength", "maxLength", "pattern", "format")},
    **{keyword: {"array"} for keyword in ("minItems", "maxItems", "uniqueItems", "contains")},
    **{
        keyword: {"object"}
        for keyword in ("minProperties", "maxProperties", "propertyNames", "required", "dependentRequired")
    },
}


class ShownConstraints:
    """Checks values against the constraints that the caller added to one type's JSON Schema."""

    def __init__(
        self, adapter: TypeAdapter[Any], shown: SchemaIndex, *, for_tool: bool, converts: bool
    ) -> None:
        """`converts` says that the caller's validators may accept a value of another type than is shown."""
        self._index = shown
        self._constraints: dict[int, list[tuple[set[str], Validator]]] = {}
        enforced = SchemaIndex(adapter.json_schema(schema_generator=SchemaWithoutAdditions))
        counterparts = dict(_counterparts(shown.root, enforced.root))
        for node in shown.nodes:
            own = enforced.expand(counterparts.get(id(node)))
            for keyword in _added_keywords(node, own):
                if keyword == "type" and converts:
                    continue
                parts = ("if", "then", "else") if keyword == "if" else (keyword,)
                with suppress(ValueError):  # It is no valid JSON Schema, so it has no certain meaning.
                    validator = JsonSchemaValidator(
                        {key: node[key] for key in parts if key in node}, for_tool=for_tool
                    )
                    self._constraints.setdefault(id(node), []).append((_KEYWORDS[keyword], validator))
        self._constrained = shown.leading_to(lambda node: id(node) in self._constraints)

    def issues(self, data: Any, value: Any) -> list[RawIssue]:
        """Check `data`, from which Pydantic made `value`."""
        return list(self._walk((), data, [self._index.root], Instances(self._index, data, value)))

    def _walk(self, path: Path, data: Any, declared: list[Node], instances: Instances) -> Iterator[RawIssue]:
        # Null is left to Pydantic, which knows whether the field is optional.
        if data is None or self._constrained.isdisjoint(map(id, declared)):
            return
        nodes = self._index.under(declared, data)
        if any(id(node) in self._constraints for node in nodes) and not any(
            node.get("default") == data for node in nodes
        ):
            spellings = [data, *_converted(instances.at(path))]
            yield from (
                replace(issue, path=path + issue.path) for issue in self._under_any(declared, spellings)
            )
        for step, item in children(data):
            yield from self._walk((*path, step), item, self._index.children(nodes, step), instances)

    def _under_any(self, nodes: Sequence[Any], spellings: list[Any]) -> list[RawIssue]:
        return min((list(self._under(node, spellings)) for node in nodes), key=len, default=[])

    def _under(self, node: Any, spellings: list[Any]) -> Iterator[RawIssue]:
        """Check one value, which passes a constraint either as it was sent or as Pydantic converted it."""
        if not isinstance(node, dict):
            return
        for types, validator in self._constraints.get(id(node), ()):
            values = [each for each in spellings if has_type(each, types)]
            failures = [validator.validate("", each, strict=True, context=None).issues for each in values]
            if failures and all(failures):
                yield from failures[0]
        for part in (self._index.target(node), *node.get("allOf", ())):
            yield from self._under(part, spellings)
        for union in unions_of(node):
            branches = [each for each in union if each != {"type": "null"}]
            yield from self._under_any(self._index.best_branches(branches, spellings[0]), spellings)


def _counterparts(shown: Any, enforced: Any) -> Iterator[tuple[int, Node]]:
    """Pair the id of each part of one schema with the part at the same place in the other."""
    if isinstance(shown, dict) and isinstance(enforced, dict):
        yield id(shown), enforced
        for key in shown.keys() & enforced.keys():
            yield from _counterparts(shown[key], enforced[key])
    elif isinstance(shown, list) and isinstance(enforced, list):
        if len(shown) != len(enforced):  # Pydantic merges equal branches of a union, so pair them by type.
            by_type = {_kind(each): each for each in enforced}
            enforced = [by_type.get(_kind(each)) for each in shown]
        for pair in zip(shown, enforced, strict=True):
            yield from _counterparts(*pair)


def _kind(branch: Any) -> str:
    return str(branch.get("$ref") or branch.get("type")) if isinstance(branch, dict) else ""


def _added_keywords(node: Node, enforced: list[Node]) -> list[str]:
    """Return the node's constraints that Pydantic does not enforce, but for those that contradict it."""
    overruled = set()
    if types := types_in(enforced):
        overruled.add("type")
        if not any(has_type(option, types) for option in options_of(node)):
            overruled |= {"enum", "const"}
    if any(FIELD_PATHS in each for each in (node, *enforced)):  # A class has its own defaults and aliases.
        overruled.add("required")
    return [
        keyword
        for keyword in _KEYWORDS
        if keyword in node and keyword not in overruled
        if not any(each.get(keyword, ...) == node[keyword] for each in enforced)
    ]


def _converted(instance: Any) -> list[Any]:
    """Return what Pydantic made of a scalar or a list as plain data, in a list that is empty if unknown."""
    if isinstance(instance, Decimal):
        return [float(instance)]
    if isinstance(instance, str | int | float | Enum | list | tuple | set | frozenset):
        return [to_jsonable_python(instance, serialize_unknown=True, bytes_mode="base64")]
    return []
