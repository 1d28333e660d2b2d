"""Validates against a JSON Schema with jsonschema-rs, and turns its errors into issues."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

import jsonschema_rs

from shield_core._parse.decode import dump_exactly
from shield_core._schema.annotations import move_enums_inward
from shield_core._schema.index import Location, Node, SchemaIndex, is_union, listed, types_in, unions_of
from shield_core._schema.values import has_type, is_quoted_scalar
from shield_core._types.issues import RawIssue, got
from shield_core._types.paths import Path, children, pointer, replaced, value_at, with_parents
from shield_core._validate.unknown_keys import unknown_keys_in, without_known_keys
from shield_core._validate.validator import Validated, Validator, missing, unexpected

_DRAFTS: dict[str, Any] = {
    "2020-12": jsonschema_rs.Draft202012Validator,
    "2019-09": jsonschema_rs.Draft201909Validator,
    "draft-07": jsonschema_rs.Draft7Validator,
    "draft-06": jsonschema_rs.Draft6Validator,
    "draft-04": jsonschema_rs.Draft4Validator,
}
_MAY_EXCLUDE_NULL = ("$ref", "const", "allOf", "anyOf", "oneOf", "not")  # Besides "type" and "enum".
_OWN_ADDRESS = "json-schema:///whole-schema"
_MAX_NESTED_UNIONS = 3


class JsonSchemaValidator(Validator):
    """Validates against a JSON Schema dict, of any draft from 4 on."""

    def __init__(self, schema: Node, *, for_tool: bool = False) -> None:
        self.for_tool = for_tool
        if for_tool:
            move_enums_inward(schema)
            _allow_null_where_nullable(schema)
        # An MCP server publishes "format": "date-time", and takes a time with no offset all the same.
        self._options = {"validate_formats": not for_tool, "mask": "The value"}
        self._body = {key: value for key, value in schema.items() if key != "$schema"}
        self._validator = _compile(self._body, str(schema.get("$schema")), self._options)
        self._part_validators: dict[int, Any] = {}
        self.json_schema = schema
        self.schema_index = SchemaIndex(schema)
        self._unions = self.schema_index.leading_to(is_union)
        self._objects = self.schema_index.leading_to(lambda node: node.get("properties"))

    def validate(self, text: str, data: Any, *, strict: bool, context: Any) -> Validated:
        if self._validator.is_valid(data):
            return Validated(data)
        if not strict and self._validator.is_valid(coerced := self._coerced(json.loads(text))):
            return Validated(coerced, coerced_json=dump_exactly(coerced))
        return Validated(
            issues=self._issues(self.schema_index.root, Location((), data if strict else coerced, ()))
        )

    def with_best_branches(
        self, text: str, data: Any, result: Validated, *, strict: bool, context: Any
    ) -> Validated:
        hidden = self._hidden_issues(data, result.issues)
        if hidden and not strict:  # Under its own branch, a quoted number may be all that is wrong.
            coerced = self._coerced(json.loads(text))
            if self._validator.is_valid(coerced) and not self._hidden_issues(coerced, []):
                return Validated(coerced, coerced_json=dump_exactly(coerced))
        return Validated(result.value, list(dict.fromkeys([*result.issues, *hidden])), result.coerced_json)

    def _hidden_issues(self, data: Any, known: list[RawIssue]) -> list[RawIssue]:
        """Find the issues that a union hides, because a looser branch accepts the object."""
        failed = with_parents(issue.path for issue in known)
        locations = (
            location
            for location in self.schema_index.walk(data, self._unions)
            if isinstance(location.value, dict | list)
        )
        return [
            issue
            for location in locations
            if location.path not in failed
            for issue in self._hidden_by_other_branches(location)
        ]

    def _hidden_by_other_branches(self, location: Location) -> Iterator[RawIssue]:
        """Report the issues under the best branch, where only a branch that declares fewer keys passes."""
        for branches in (union for node in location.nodes for union in unions_of(node)):
            best = self.schema_index.best_branches(branches, location.value)
            if len(best) == len(branches) or any(self._passes(each, location.value) for each in best):
                continue
            if best and any(self._passes(each, location.value) for each in branches):
                yield from min((self._issues(each, location) for each in best), key=len)

    def unknown_keys(self, data: Any, result: Validated) -> list[RawIssue]:
        objects = [
            each for each in self.schema_index.walk(data, self._objects) if isinstance(each.value, dict)
        ]
        # Deeper down, keys that the schema does not name are kept, so nothing is lost by them.
        outermost = (each for each in objects if len(each.path) <= (1 if isinstance(data, list) else 0))
        found = unknown_keys_in(self.schema_index, objects, for_tool=self.for_tool)
        return [*found, *without_known_keys(outermost, for_tool=self.for_tool)]

    def _issues(self, node: Node, location: Location) -> list[RawIssue]:
        issues = []
        for part, (path, value, _) in self._innermost_unions(node, location) or [(node, location)]:
            converter = _ErrorConverter(self.schema_index, part, value)
            for error in self._validator_of(part).iter_errors(value):
                issues += [replace(issue, path=path + issue.path) for issue in converter.issues(error)]
        return list(dict.fromkeys(issues))

    def _innermost_unions(self, node: Node, top: Location) -> list[tuple[Node, Location]]:
        """Find the deepest unions that fail, if many fail inside one another.

        The validator lists the errors of every branch, which doubles its work with each such level.
        """
        failing: dict[Path, tuple[Node, Location]] = {}
        for location in self.schema_index.walk(top.value, self._unions, start=node):
            union = next((each for each in location.nodes if is_union(each)), None)
            if union is not None and not self._passes(union, location.value):
                failing[location.path] = union, location._replace(path=top.path + location.path)
        around = {path: [path[:n] for n in range(len(path)) if path[:n] in failing] for path in failing}
        if all(len(outer) < _MAX_NESTED_UNIONS for outer in around.values()):
            return []
        holders = {path for outer in around.values() for path in outer}
        return [found for path, found in failing.items() if path not in holders]

    def _passes(self, node: Any, value: Any) -> bool:
        return bool(self._validator_of(node).is_valid(value) if isinstance(node, dict) else node)

    def _validator_of(self, node: Node) -> Any:
        """Return a validator for one part of the schema, whose references still lead into the whole."""
        if node is self.schema_index.root:
            return self._validator
        if id(node) not in self._part_validators:
            reference = {"$ref": f"{_OWN_ADDRESS}#{quote(pointer(self._places[id(node)]))}"}
            self._part_validators[id(node)] = type(self._validator)(
                reference, retriever=lambda _: self._body, **self._options
            )
        return self._part_validators[id(node)]

    @cached_property
    def _places(self) -> dict[int, Path]:
        """Where each part stands in the schema, by its id."""
        places = {}
        pending: list[tuple[Path, Any]] = [((), self.schema_index.root)]
        for path, part in pending:
            places[id(part)] = path
            pending += [
                ((*path, step), each) for step, each in children(part) if isinstance(each, dict | list)
            ]
        return places

    def _coerced(self, data: Any) -> Any:
        """Unquote each number or boolean, such as "42", where the schema takes no string."""
        for path, value, nodes in list(self.schema_index.walk(data)):
            if is_quoted_scalar(value) and not has_type(value, types_in(nodes)):
                data = replaced(data, path, json.loads(value))
        return data


@dataclass
class _ErrorConverter:
    """Turns the errors that `node` finds in `data` into issues, with paths that lead into `data`."""

    schema_index: SchemaIndex
    node: Node
    data: Any

    def issues(self, error: Any) -> Iterator[RawIssue]:
        path, kind = _true_path(error.instance_path, self.data), error.kind
        value = value_at(self.data, path)
        if kind.name == "required":
            yield missing((*path, kind.property))
        elif kind.name in ("additionalProperties", "unevaluatedProperties"):
            yield from (unexpected((*path, key)) for key in kind.unexpected)
        elif kind.name == "enum":
            yield got(path, f"Input should be one of {dump_exactly(kind.options)}", value)
        elif kind.name == "propertyNames":
            yield RawIssue(path, "A key is not permitted", f"A key is not permitted: {kind.error.instance!r}")
        elif kind.name == "unevaluatedItems":
            yield RawIssue(path, "The list has more items than the schema allows")
        elif (by_branch := getattr(kind, "context", None)) and all(by_branch):
            yield from self._union_issues(error, by_branch, path)
        else:
            yield got(path, error.message, value)

    def _union_issues(self, union: Any, by_branch: list[list[Any]], path: Path) -> Iterator[RawIssue]:
        """Report on the best branch: by its keys, or else by how close the value came."""

        def wrong_type(errors: list[Any]) -> list[Any]:
            own = (error for error in errors if error.instance_path == union.instance_path)
            return [error for error in own if error.kind.name == "type"]

        def distance(index: int) -> tuple[bool, int, int]:
            errors = by_branch[index]
            wrong_choices = sum(error.kind.name in ("const", "enum") for error in errors)
            return index not in best, wrong_choices, len(errors)

        value = value_at(self.data, path)
        best = self._best_indexes(union, value)
        if near := [index for index, errors in enumerate(by_branch) if not wrong_type(errors)]:
            for error in by_branch[min(near, key=distance)]:
                yield from self.issues(error)
        else:
            refusals = [error for errors in by_branch for error in wrong_type(errors)]
            types = {kind for error in refusals for kind in listed(error.kind.types)}
            yield got(path, f"Input should be of type {' or '.join(sorted(types))}", value)

    def _best_indexes(self, union: Any, value: Any) -> set[int]:
        """Return the best branches' indexes, or none if a dynamic reference hides which union failed."""
        part: Any = self.node
        # The validator of a part reaches it by a reference, which is then the first step of each error.
        first_step = int(self.node is not self.schema_index.root)
        try:
            for step in union.evaluation_path[first_step:]:
                if isinstance(part, list):
                    part = part[step]
                else:
                    part = self.schema_index.target(part) if step == "$ref" else part[str(step)]
        except (LookupError, TypeError):
            return set()
        best = self.schema_index.best_branches(listed(part), value)
        return {index for index, branch in enumerate(listed(part)) if branch in best}


def _true_path(steps: list[Any], data: Any) -> Path:
    """Correct a path from jsonschema-rs, which reports the key "007" as 7 and leaves an empty key out."""
    path: list[str | int] = []
    for step in steps:
        while isinstance(data, dict) and str(step) not in data and "" in data:
            path.append("")
            data = data[""]
        if isinstance(data, dict):
            step = _true_key(str(step), data)
        elif not (isinstance(data, list) and step in range(len(data))):
            step = None
        if step is None:
            break
        path.append(step)
        data = data[step]
    return tuple(path)


def _true_key(reported: str, data: dict[str, Any]) -> str | None:
    if reported in data:
        return reported
    return next((key for key in data if key.lstrip("+0") == reported.lstrip("0")), None)


def _allow_null_where_nullable(schema: Node) -> None:
    """Rewrite OpenAPI's `nullable: true` in place, as JSON Schema says the same."""
    for node in SchemaIndex(schema).nodes:
        if node.get("nullable") is True:
            for keyword, null in (("type", "null"), ("enum", None)):
                if keyword in node and null not in listed(node[keyword]):
                    node[keyword] = [*listed(node[keyword]), null]
            if others := {keyword: node.pop(keyword) for keyword in _MAY_EXCLUDE_NULL if keyword in node}:
                node["anyOf"] = [others, {"type": "null"}]


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"Output Shield fetches no $ref. Put {uri} under $defs instead.")


def _compile(body: Node, named_draft: str, options: dict[str, Any]) -> Any:
    """Use the draft that the schema names. With none named, the newest under which it is valid."""
    named = [validator for draft, validator in _DRAFTS.items() if draft in named_draft]
    errors = []
    for validator in named or _DRAFTS.values():
        try:
            return validator(body, retriever=_refuse_to_fetch, **options)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            errors.append(error)
    where = "/".join(map(str, getattr(errors[0], "instance_path", ())))
    reason = getattr(errors[0], "message", errors[0])
    raise ValueError(f"The JSON Schema is not valid{f' at /{where}' if where else ''}: {reason}")
