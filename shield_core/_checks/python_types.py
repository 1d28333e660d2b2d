"""Validation by Pydantic, with the gaps in its strict mode closed."""

import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from inspect import iscoroutinefunction
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from shield_core._checks import guards
from shield_core._checks.contract import Contract, Validated, got, missing
from shield_core._checks.pydantic_errors import flaws_from, wants_python_object
from shield_core._extract.decode import Spelled, dump_exactly, load_exactly, same
from shield_core._records.verdict import Flaw, Path
from shield_core._schema.marks import DECIMAL_MARK, is_marked
from shield_core._schema.pydantic_schemas import Describing, Marking
from shield_core._schema.shape import Node, Shape, Spot, has_type, options_of, replaced, types_in

_NUMERIC_STRING = re.compile(r'"[-+.\d][\d.eE+]*+"')
_LONG_NUMBER = re.compile(r"[\d.]{17}|\d[eE]")


class PythonContract(Contract):
    def __init__(self, python_type: Any) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(python_type)
        self.json_schema = self._adapter.json_schema(schema_generator=Describing)
        self.shape = Shape(self._adapter.json_schema(schema_generator=Marking))
        self.has_grounded_fields = any(map(is_marked, self.shape.nodes))
        self._moments = self.shape.leading_to(_is_moment)
        self._number_choices = self.shape.leading_to(_offers_zero_or_one)
        self._decimals = self.shape.leading_to(lambda node: DECIMAL_MARK in node)
        self._all_optional = self.shape.leading_to(guards.is_all_optional)

        parts = list(_parts(self._adapter.core_schema))
        functions = [part["function"] for part in parts if callable(part.get("function"))]
        for function in filter(iscoroutinefunction, functions):
            raise TypeError(f"The validator {function.__qualname__} is async, and Pydantic never awaits one.")
        self.runs_user_code = any(part.get("post_init") or part.get("custom_init") for part in parts) or any(
            not str(getattr(function, "__module__", "")).startswith("pydantic") for function in functions
        )
        self._reshapes_input = self.runs_user_code and any(
            part.get("type") in ("function-before", "function-wrap") for part in parts
        )
        self._other_names = set(_other_names(parts))

    def validate(self, text: str, data: Any, *, strict: bool, context: Any) -> Validated:
        exact = self._with_exact_decimals(text) if self._decimals and _LONG_NUMBER.search(text) else text
        try:
            result = self._run(exact, data, strict=strict, context=context)
        except (TypeError, AttributeError, LookupError):
            # A validator that sees raw input may trip over a wrong type or a missing key: the model's fault.
            mismatches = (
                [*self._type_mismatches(data), *self._missing_keys(data)] if self._reshapes_input else []
            )
            if not mismatches:
                raise
            return Validated(flaws=mismatches)
        if strict:
            result.flaws += self._silent_coercions(text, data)
        return result

    def _run(self, text: str, data: Any, *, strict: bool, context: Any) -> Validated:
        try:
            return Validated(self._adapter.validate_json(text, strict=strict or None, context=context))
        except ValidationError as error:
            details = error.errors()
        flaws = flaws_from(details, data)
        if not (strict and any(map(wants_python_object, details))):
            return Validated(flaws=flaws)
        # Behind a before-validator, strict mode refuses what JSON can only spell as a string or a list.
        # So validate leniently, and judge the JSON types ourselves wherever strict mode objected.
        objected = {flaw.path for flaw in flaws}
        mismatches = {
            flaw.path: flaw
            for flaw in self._type_mismatches(data)
            if any(flaw.path[:depth] in objected for depth in range(len(flaw.path) + 1))
        }
        try:
            value = self._adapter.validate_json(text, strict=False, context=context)
        except ValidationError as error:
            lenient = [flaw for flaw in flaws_from(error.errors(), data) if flaw.path not in mismatches]
            return Validated(flaws=[*mismatches.values(), *lenient])
        return Validated(value, list(mismatches.values()))

    def _type_mismatches(self, data: Any) -> Iterator[Flaw]:
        for spot in self.shape.walk(data):
            if not has_type(spot.value, types := types_in(spot.nodes)):
                yield got(spot.path, f"Input should be of type {' or '.join(sorted(types))}", spot.value)

    def _missing_keys(self, data: Any) -> Iterator[Flaw]:
        for path, value, nodes in self.shape.walk(data):
            if isinstance(value, dict):
                required = dict.fromkeys(name for node in nodes for name in node.get("required", ()))
                yield from (missing((*path, name)) for name in required if name not in value)

    def _silent_coercions(self, text: str, data: Any) -> Iterator[Flaw]:
        """Even in strict mode, "20240105" passes as seconds since 1970, and true as the choice 1."""
        if self._moments and _NUMERIC_STRING.search(text) and not self._reshapes_input:
            for spot in self.shape.walk(data, self._moments):
                if _is_timestamp(spot):
                    yield got(spot.path, "Input should be in ISO 8601 form, starting YYYY-MM-DD", spot.value)
        if self._number_choices:
            for spot in self.shape.walk(data, self._number_choices):
                options = [option for node in spot.nodes for option in options_of(node)]
                is_lookalike = spot.value in options and not any(
                    same(spot.value, option) for option in options
                )
                if is_lookalike and not has_type(spot.value, types_in(spot.nodes)):
                    yield got(spot.path, f"Input should be one of {dump_exactly(options)}", spot.value)

    def _with_exact_decimals(self, text: str) -> str:
        """Pydantic reads a JSON number through a float, so quote those that a float cannot hold."""
        data = load_exactly(text)
        for path, value, nodes in list(self.shape.walk(data, self._decimals)):
            if (
                isinstance(value, Spelled)
                and _is_rounded(value)
                and any(DECIMAL_MARK in node for node in nodes)
            ):
                data = replaced(data, path, value.digits)
        return dump_exactly(data)

    def foreign_objects(self, data: Any, value: Any) -> list[Path]:
        if not self._all_optional:
            return []
        if isinstance(value, BaseModel) and self.names and data and not value.model_fields_set:
            return [()]
        if self._reshapes_input:  # Its keys may be other than those that the schema shows.
            return []
        spots = self.shape.walk(data, self._all_optional)
        return [spot.path for spot in spots if guards.is_foreign(spot, self._other_names)]


def _is_rounded(number: Spelled) -> bool:
    try:
        return Decimal(number.digits) != Decimal(repr(float(number)))
    except InvalidOperation:  # The exponent is beyond even a Decimal, as the validator will then say.
        return True


def _is_moment(node: Node) -> bool:
    return node.get("format") in ("date", "date-time")


def _offers_zero_or_one(node: Node) -> bool:
    return any(option in (0, 1) for option in options_of(node))


def _is_timestamp(spot: Spot) -> bool:
    textual = [node for node in spot.nodes if node.get("type") == "string"]
    is_numeric = isinstance(spot.value, str) and _NUMERIC_STRING.fullmatch(f'"{spot.value}"')
    return bool(is_numeric and textual and all(map(_is_moment, textual)))


def _parts(core_schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(core_schema, dict):
        yield core_schema
        is_schema = isinstance(core_schema.get("type"), str)
        for key, part in core_schema.items():
            if not (is_schema and key in ("metadata", "serialization", "default")):
                yield from _parts(part)
    elif isinstance(core_schema, list | tuple):
        for part in core_schema:
            yield from _parts(part)


def _other_names(parts: list[dict[str, Any]]) -> Iterator[str]:
    """Keys that Pydantic accepts although the JSON Schema does not show them."""
    by_name = any(part.get("validate_by_name") is True for part in parts)
    for part in parts:
        if isinstance(choices := part.get("validation_alias"), list):
            yield from (choice[0] if isinstance(choice, list) else choice for choice in choices)
        if by_name and isinstance(fields := part.get("fields"), dict):
            yield from fields
