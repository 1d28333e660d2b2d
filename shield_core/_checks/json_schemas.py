"""Validation of JSON Schema dicts by jsonschema-rs."""

import json
import re
from collections.abc import Iterator
from typing import Any

import jsonschema_rs

from shield_core._checks import guards
from shield_core._checks.contract import Contract, Validated, got, missing, unexpected
from shield_core._extract.decode import dump_exactly
from shield_core._extract.grammar import NUMBER
from shield_core._records.verdict import Flaw, Path
from shield_core._schema.shape import Node, Shape, has_type, json_type, listed, replaced, types_in, value_at

_DRAFTS: dict[str, Any] = {
    "2020-12": jsonschema_rs.Draft202012Validator,
    "2019-09": jsonschema_rs.Draft201909Validator,
    "draft-07": jsonschema_rs.Draft7Validator,
    "draft-06": jsonschema_rs.Draft6Validator,
    "draft-04": jsonschema_rs.Draft4Validator,
}
_QUOTED_SCALAR = re.compile(rf"{NUMBER}|true|false")


class JsonSchemaContract(Contract):
    def __init__(self, schema: Node) -> None:
        self._validator = _compile(schema)
        self.json_schema = schema
        self.shape = Shape(schema)

    def validate(self, text: str, data: Any, *, strict: bool, context: Any) -> Validated:
        if self._validator.is_valid(data):
            return Validated(data)
        if not strict and self._validator.is_valid(coerced := self._coerced(json.loads(text))):
            return Validated(coerced, coerced_json=dump_exactly(coerced))
        data = data if strict else coerced
        flaws = (flaw for error in self._validator.iter_errors(data) for flaw in _flaws(error, data))
        return Validated(flaws=list(dict.fromkeys(flaws)))

    def _coerced(self, data: Any) -> Any:
        for path, value, nodes in list(self.shape.walk(data)):
            is_quoted = (
                isinstance(value, str) and len(value) < 100 and _QUOTED_SCALAR.fullmatch(value.strip())
            )
            if is_quoted and not has_type(value, types_in(nodes)) and abs(json.loads(value)) != float("inf"):
                data = replaced(data, path, json.loads(value))
        return data

    def foreign_objects(self, data: Any, value: Any) -> list[Path]:
        # Deeper down, keys that the schema does not name are kept, so nothing is lost by them.
        if isinstance(data, dict) and not self.names.isdisjoint(data):
            return []
        top = self.shape.top
        items = self.shape.children(top, 0) if isinstance(data, list) else []
        spots = self.shape.walk(data, {id(self.shape.root), *map(id, items)})
        return [
            spot.path for spot in spots if len(spot.path) <= len(items) and guards.is_foreign(spot, set())
        ]


def _refuse_to_fetch(uri: str) -> Any:
    raise ValueError(f"Output Shield fetches no $ref. Put {uri} under $defs instead.")


def _compile(schema: Node) -> Any:
    """Use the draft that the schema names. With none named, the newest under which it is valid."""
    named = [validator for draft, validator in _DRAFTS.items() if draft in str(schema.get("$schema"))]
    body = {key: value for key, value in schema.items() if key != "$schema"}
    errors = []
    for validator in named or _DRAFTS.values():
        try:
            return validator(body, validate_formats=True, retriever=_refuse_to_fetch, mask="The value")
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            errors.append(error)
    where = "/".join(map(str, getattr(errors[0], "instance_path", ())))
    reason = getattr(errors[0], "message", errors[0])
    raise ValueError(f"The JSON Schema is not valid{f' at /{where}' if where else ''}: {reason}")


def _flaws(error: Any, data: Any) -> Iterator[Flaw]:
    path, kind = _true_path(error.instance_path, data), error.kind
    value = value_at(data, path)
    if kind.name == "required":
        yield missing((*path, kind.property))
    elif kind.name in ("additionalProperties", "unevaluatedProperties"):
        yield from (unexpected((*path, key)) for key in kind.unexpected)
    elif kind.name == "enum":
        yield got(path, f"Input should be one of {dump_exactly(kind.options)}", value)
    elif kind.name == "propertyNames":
        yield Flaw(path, "A key is not permitted", f"A key is not permitted: {kind.error.instance!r}")
    elif kind.name == "unevaluatedItems":
        yield Flaw(path, "The list has more items than the schema allows")
    elif (branches := getattr(kind, "context", None)) and all(branches):
        yield from _union_flaws(branches, error.instance_path, path, data)
    else:
        yield got(path, error.message, value)


def _union_flaws(branches: list[list[Any]], raw_path: list[Any], path: Path, data: Any) -> Iterator[Flaw]:
    """Report on the branch that the reply came closest to, which is the one that it meant."""

    def wrong_type(errors: list[Any]) -> list[Any]:
        return [error for error in errors if error.kind.name == "type" and error.instance_path == raw_path]

    def distance(errors: list[Any]) -> tuple[int, int]:
        return sum(error.kind.name in ("const", "enum") for error in errors), len(errors)

    if near := [errors for errors in branches if not wrong_type(errors)]:
        for error in min(near, key=distance):
            yield from _flaws(error, data)
    else:
        types = {
            kind for errors in branches for error in wrong_type(errors) for kind in listed(error.kind.types)
        }
        yield got(path, f"Input should be of type {' or '.join(sorted(types))}", value_at(data, path))


def _true_path(steps: list[Any], data: Any) -> Path:
    """The validator reports the key "007" as the number 7, and leaves an empty key out."""
    path: list[str | int] = []
    for step in steps:
        while json_type(data) == "object" and str(step) not in data and "" in data:
            path.append("")
            data = data[""]
        if isinstance(data, dict) and step not in data:
            spellings = [str(step)] if str(step) in data else data
            step = next((key for key in spellings if key.lstrip("+0") == str(step).lstrip("0")), None)
        if (
            step is None
            or not isinstance(data, dict | list)
            or (isinstance(data, list) and step not in range(len(data)))
        ):
            break
        path.append(step)
        data = data[step]
    return tuple(path)
