"""Validates with Pydantic, closes the gaps in its strict mode, and turns its errors into issues."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Literal

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from shield_core._parse.decode import Spelled, dump_exactly, load_exactly
from shield_core._schema.annotations import (
    CLASS_NAME,
    IS_DECIMAL,
    AnnotatedSchema,
    PublicSchema,
    has_additions,
    is_grounded_node,
    is_pydantics_own,
    move_enums_inward,
)
from shield_core._schema.index import Location, Node, SchemaIndex, options_of, types_in
from shield_core._schema.values import has_type
from shield_core._types.issues import RawIssue, got
from shield_core._types.paths import Path, is_within, replaced, value_at
from shield_core._validate.instances import ClassUnions, Instances
from shield_core._validate.unknown_keys import unknown_keys_in, without_known_keys
from shield_core._validate.validator import Validated, Validator, missing, unexpected

if TYPE_CHECKING:
    from shield_core._validate.shown_constraints import ShownConstraints

_NUMERIC_STRING = re.compile(r'"[-+.\d][\d.eE+]*+"')
_LONG_NUMBER = re.compile(r"[\d.]{17}|\d[eE]")
_FITS_NO_BRANCH = "These keys fit none of the forms that are allowed here. Use the keys of just one."
# The kinds of core schema that make the same value of parsed data as of its JSON text.
_SAME_AS_IN_JSON = {
    *("str", "int", "float", "bool", "none", "literal", "nullable", "default", "list", "dict"),
    *("model", "model-fields", "model-field", "typed-dict", "typed-dict-field"),
    *("definitions", "definition-ref"),
}
# For each error that asks for a Python object, the type that stands for that object in JSON.
_JSON_SPELLING: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("date_type", "datetime_type", "time_type", "time_delta_type", "bytes_type"), str),
    **dict.fromkeys(("tuple_type", "set_type", "frozen_set_type", "deque_type", "arguments_type"), list),
    **dict.fromkeys(("dataclass_exact_type", "dataclass_type", "model_type"), dict),
    "is_instance_of": object,
}
_Extra = Literal["forbid"] | None


class PydanticValidator(Validator):
    """Validates against any type that Pydantic takes."""

    def __init__(self, python_type: Any, *, for_tool: bool = False) -> None:
        self.for_tool = for_tool
        self.adapter: TypeAdapter[Any] = TypeAdapter(python_type)
        parts = list(_parts(self.adapter.core_schema))
        self._has_additions = any(map(has_additions, parts))
        self.json_schema = self._generated(PublicSchema)
        self.schema_index = SchemaIndex(self._generated(AnnotatedSchema))
        self.has_grounded_fields = any(map(is_grounded_node, self.schema_index.nodes))
        self._dates = self.schema_index.leading_to(_is_date)
        self._number_choices = self.schema_index.leading_to(_offers_zero_or_one)
        self._decimals = self.schema_index.leading_to(lambda node: IS_DECIMAL in node)
        self._classes = self.schema_index.leading_to(lambda node: CLASS_NAME in node)
        self._unions = ClassUnions(self.known_keys)

        kinds = {part["type"] for part in parts if isinstance(part.get("type"), str)}
        functions = [part["function"] for part in parts if callable(part.get("function"))]
        if "generator" in kinds:
            raise TypeError("Pydantic does not validate an Iterable's items up front. Use list[...] instead.")
        for function in filter(iscoroutinefunction, functions):
            raise TypeError(f"The validator {function.__qualname__} is async, and Pydantic never awaits one.")
        has_hooks = any(part.get("post_init") or part.get("custom_init") for part in parts)
        self.runs_user_code = has_hooks or not all(map(is_pydantics_own, functions))
        self.defaults_optional_fields = not any(map(_may_stay_absent, parts))
        self._reads_plain_data = kinds <= _SAME_AS_IN_JSON and not self.runs_user_code
        self._reshapes_input = self.runs_user_code and bool(kinds & {"function-before", "function-wrap"})

    def validate(
        self, text: str, data: Any, *, strict: bool, context: Any, extra: _Extra = None
    ) -> Validated:
        exact = self._with_exact_decimals(text) if self._decimals and _LONG_NUMBER.search(text) else text
        try:
            result = self._run(exact, data, strict=strict, context=context, extra=extra)
        except (TypeError, AttributeError, LookupError):
            # A validator that sees raw input may trip over a wrong type or a missing key: the model's fault.
            if self._reshapes_input and (issues := [*self._type_mismatches(data), *self._missing_keys(data)]):
                return Validated(issues=issues)
            raise
        if strict:
            result.issues += self._silent_coercions(text, data)
        return result

    def check(self, text: str, data: Any, *, strict: bool, context: Any) -> Validated:
        """Also enforce what only the JSON Schema says. `validate` alone tells what Pydantic would accept."""
        result = super().check(text, data, strict=strict, context=context)
        conversions_are_unknown = result.issues and (self._reshapes_input or not strict)
        if self._has_additions and not conversions_are_unknown:
            failed = {issue.path for issue in result.issues}
            found = self._shown_constraints.issues(data, result.value)
            result.issues += [issue for issue in found if issue.path not in failed]
        return result

    @cached_property
    def _shown_constraints(self) -> "ShownConstraints":
        from shield_core._validate.shown_constraints import ShownConstraints  # Slow to import.

        return ShownConstraints(
            self.adapter, self.schema_index, for_tool=self.for_tool, converts=self.runs_user_code
        )

    def _generated(self, generator: type[PublicSchema]) -> Node:
        schema = self.adapter.json_schema(schema_generator=generator)
        if self._has_additions:
            move_enums_inward(schema)
        return schema

    def with_best_branches(
        self, text: str, data: Any, result: Validated, *, strict: bool, context: Any
    ) -> Validated:
        instances = Instances(self.schema_index, data, result.value)
        outcomes = {location.path: instances.kept_keys(location) for location in self._unions.at_risk(data)}
        if all(outcomes.values()):
            return result
        # With extra keys forbidden no class can drop an object's keys, so its best branch must decide.
        narrow = self.validate(text, data, strict=strict, context=context, extra="forbid")
        with_lost_keys = [path for path, has_kept in outcomes.items() if has_kept is False]
        if with_lost_keys and not narrow.issues:
            return narrow
        issues = [
            issue for issue in narrow.issues if not issue.unexpected and is_within(issue.path, outcomes)
        ]
        issues = issues or [RawIssue(path, _FITS_NO_BRANCH) for path in with_lost_keys]
        return Validated(result.value, list(dict.fromkeys([*result.issues, *issues])))

    def unknown_keys(self, data: Any, result: Validated) -> list[RawIssue]:
        objects = [
            each for each in self.schema_index.walk(data, self._classes) if isinstance(each.value, dict)
        ]
        # A before-validator may read keys that the schema does not show, so look at what came of them.
        instances = Instances(self.schema_index, data, result.value) if self._reshapes_input else None
        found = unknown_keys_in(self.schema_index, objects, for_tool=self.for_tool, instances=instances)
        blank = (each for each in objects if not instances or instances.is_blank(each.path))
        return [*found, *without_known_keys(blank, for_tool=self.for_tool)]

    def _issues(self, errors: list[ErrorDetails], data: Any) -> list[RawIssue]:
        return _issues_from(errors, data, self._unions.best_classes(data))

    def _run(self, text: str, data: Any, *, strict: bool, context: Any, extra: _Extra) -> Validated:
        """Run Pydantic, and convert its errors to issues."""
        if strict and self._reads_plain_data:  # The text is parsed already, so this is quicker.
            with suppress(ValidationError):  # Errors are worded for JSON, below.
                return Validated(self.adapter.validate_python(data, strict=True, extra=extra))
        try:
            return Validated(
                self.adapter.validate_json(text, strict=strict or None, context=context, extra=extra)
            )
        except ValidationError as error:
            details = error.errors()
        issues = self._issues(details, data)
        if not (strict and any(map(_wants_python_object, details))):
            return Validated(issues=issues)
        # Behind a before-validator, strict mode refuses what JSON can only spell as a string or a list.
        # So validate leniently, and check the JSON types ourselves wherever strict mode objected.
        objected = {issue.path for issue in issues}
        mismatches = {
            issue.path: issue for issue in self._type_mismatches(data) if is_within(issue.path, objected)
        }
        try:
            value = self.adapter.validate_json(text, strict=False, context=context, extra=extra)
        except ValidationError as error:
            lenient = [issue for issue in self._issues(error.errors(), data) if issue.path not in mismatches]
            return Validated(issues=[*mismatches.values(), *lenient])
        return Validated(value, list(mismatches.values()))

    def _type_mismatches(self, data: Any) -> Iterator[RawIssue]:
        for location in self.schema_index.walk(data):
            if not has_type(location.value, types := types_in(location.nodes)):
                yield got(
                    location.path, f"Input should be of type {' or '.join(sorted(types))}", location.value
                )

    def _missing_keys(self, data: Any) -> Iterator[RawIssue]:
        for path, value, nodes in self.schema_index.walk(data):
            if isinstance(value, dict):
                required = dict.fromkeys(name for node in nodes for name in node.get("required", ()))
                yield from (missing((*path, name)) for name in required if name not in value)

    def _silent_coercions(self, text: str, data: Any) -> Iterator[RawIssue]:
        """Catch what strict mode converts: "20240105" as seconds since 1970, and true as the choice 1."""
        if self._dates and _NUMERIC_STRING.search(text) and not self._reshapes_input:
            for location in self.schema_index.walk(data, self._dates):
                if _is_timestamp(location):
                    yield got(
                        location.path, "Input should be in ISO 8601 form, starting YYYY-MM-DD", location.value
                    )
        if self._number_choices:
            for location in self.schema_index.walk(data, self._number_choices):
                if self._is_bool_for_number(location):
                    options = [option for node in location.nodes for option in options_of(node)]
                    yield got(
                        location.path, f"Input should be one of {dump_exactly(options)}", location.value
                    )

    def _is_bool_for_number(self, location: Location) -> bool:
        """Tell whether a value is a choice only because Python holds that True == 1."""
        if location.value not in (0, 1) or any(
            location.value in self.schema_index.choices(node) for node in location.nodes
        ):
            return False
        equal = int(location.value) if isinstance(location.value, bool) else bool(location.value)
        is_offered = any(equal in self.schema_index.choices(node) for node in location.nodes)
        return is_offered and not has_type(location.value, types_in(location.nodes))

    def _with_exact_decimals(self, text: str) -> str:
        """Quote the decimals that a float cannot hold, since Pydantic reads a JSON number through one."""
        data = load_exactly(text)
        for path, value, nodes in list(self.schema_index.walk(data, self._decimals)):
            is_decimal = any(IS_DECIMAL in node for node in nodes)
            if is_decimal and isinstance(value, Spelled) and _is_rounded(value):
                data = replaced(data, path, value.digits)
        return dump_exactly(data)


def _may_stay_absent(part: dict[str, Any]) -> bool:
    """Tell whether the part is a TypedDict's key that is not required and has no default."""
    is_optional_key = part.get("type") == "typed-dict-field" and part.get("required") is False
    return is_optional_key and part["schema"]["type"] != "default"


def _is_rounded(number: Spelled) -> bool:
    try:
        return Decimal(number.digits) != Decimal(repr(float(number)))
    except InvalidOperation:  # The exponent is beyond even a Decimal, as the validator will then say.
        return True


def _is_date(node: Node) -> bool:
    return node.get("format") in ("date", "date-time")


def _offers_zero_or_one(node: Node) -> bool:
    return any(option in (0, 1) for option in options_of(node))


def _is_timestamp(location: Location) -> bool:
    textual = [node for node in location.nodes if node.get("type") == "string"]
    is_numeric = isinstance(location.value, str) and _NUMERIC_STRING.fullmatch(f'"{location.value}"')
    return bool(is_numeric and textual and all(map(_is_date, textual)))


def _parts(core_schema: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict in a Pydantic core schema that bears on validation."""
    if isinstance(core_schema, dict):
        yield core_schema
        is_schema = isinstance(core_schema.get("type"), str)
        for key, part in core_schema.items():
            if not (is_schema and key in ("metadata", "serialization", "default")):
                yield from _parts(part)
    elif isinstance(core_schema, list | tuple):
        for part in core_schema:
            yield from _parts(part)


def _wants_python_object(error: ErrorDetails) -> bool:
    """Tell whether strict mode refused the only way that JSON has of spelling a type or a key."""
    is_about_a_key = error["loc"][-1:] == ("[key]",)
    return is_about_a_key or isinstance(error["input"], _JSON_SPELLING.get(error["type"], ()))


def _issues_from(
    errors: Sequence[ErrorDetails], data: Any, classes: Mapping[Path, set[str]]
) -> list[RawIssue]:
    """Convert errors to issues. At each union, keep only those of the best classes, which `classes` names."""
    issues = [_issue(error, data) for error in errors]
    if not classes:
        return list(dict.fromkeys(issues))
    branches = [
        _branches(error["loc"], issue.path, classes) for error, issue in zip(errors, issues, strict=True)
    ]
    # A label may name no class, as a tag does. Then nothing tells the branches apart, and all errors stay.
    told_apart = {union for each in branches for union, is_best in each.items() if is_best}
    kept = (
        issue
        for issue, each in zip(issues, branches, strict=True)
        if all(is_best or union not in told_apart for union, is_best in each.items())
    )
    return list(dict.fromkeys(kept))


def _branches(location: Path, path: Path, classes: Mapping[Path, set[str]]) -> dict[Path, bool]:
    """Tell, for each union on the way to an error, whether the error is about a best branch.

    Pydantic puts a label into the location for each branch, such as "Rect" or "list[Rect]".
    """
    found = {}
    depth, label = 0, ""
    for step in location:
        if depth < len(path) and step == path[depth]:
            depth += 1
        else:
            label = str(step)
        if label and path[:depth] in classes:
            found[path[:depth]] = any(_is_in_label(label, name) for name in classes[path[:depth]])
    return found


def _is_in_label(label: str, class_name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(class_name)}(?!\w)", label))


def _issue(error: ErrorDetails, data: Any) -> RawIssue:
    location, kind = error["loc"], error["type"]
    if kind.startswith("missing") and location:
        return missing((*_path(location[:-1], data, error["input"]), location[-1]))
    path = _path(location, data, error["input"])
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        return unexpected(path)
    full = got(path, error["msg"], error["input"])
    return RawIssue(path, _without_reply(error), full.quoting)


def _without_reply(error: ErrorDetails) -> str:
    """Word an error so that it quotes nothing that the model wrote."""
    context = error.get("ctx", {})
    if "url" not in error or error["type"] in ("value_error", "assertion_error"):  # Worded by user code.
        return "A validator rejected this value"
    if "tag" in context:
        return f"{context['discriminator']} should be one of {context['expected_tags']}"
    if "error" in context:
        return error["msg"].replace(str(context["error"]), "").rstrip(",: ")
    return error["msg"]


def _path(location: Path, data: Any, rejected: Any) -> Path:
    """Drop the steps that name a union's branch. One may look like a key, so check where each path ends."""
    direct = _follow(location, data)
    if value_at(data, direct) != rejected:
        for skipped in range(len(location)):
            path = _follow(location[:skipped] + location[skipped + 1 :], data)
            if value_at(data, path) == rejected:
                return path
    return direct


def _follow(location: Path, data: Any) -> Path:
    path = []
    for step in location:
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, dict) and step in data):
            path.append(step)
            data = data[step]
    return tuple(path)
