"""Reads the arguments of one tool call, and validates them no more strictly than the tool would."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shield_core._grounding.source import Source
from shield_core._parse.decode import dump_exactly, load_exactly, parse
from shield_core._parse.grammar import truncated
from shield_core._read.context import ValidationContext
from shield_core._read.reader import read_text, unfinished
from shield_core._read.result import ParseResult
from shield_core._schema.index import Node, required_in, types_in
from shield_core._schema.values import has_type
from shield_core._types.issues import ParseError, Suspicion
from shield_core._types.messages import Finish, ToolCall
from shield_core._types.paths import Path, children, is_within, pointer, replaced, value_at
from shield_core._types.results import FailureKind, Repair
from shield_core._validate import validator_for
from shield_core._validate.validator import Validator

_SCALARS = {"integer": int, "number": float, "boolean": bool}
_EMPTY_DEFAULTS: tuple[Any, ...] = (None, "", [], {})
_MAX_ENCODINGS = 3  # How deep JSON inside a string inside JSON is followed.
_NULL_FOR_DEFAULT = (
    "This cannot be null. Give a value, or leave it out to get the default. Null again means the default."
)


@dataclass(frozen=True)
class Tool:
    """One of the caller's tools."""

    name: str
    schema: Any = None  # Of the arguments that are the model's to send. None if it is not known.
    rejects_invalid: bool = False  # Whoever is handed its calls validates them, and reports the errors.

    @cached_property
    def validator(self) -> Validator:
        # A schema that we cannot use still works for its framework, so such a call is only parsed.
        with suppress(TypeError, ValueError):
            if self.schema:
                return validator_for(self.schema, for_tool=True)
        return validator_for({"title": self.name} if self.name else None)


@dataclass
class CheckedCall:
    """A tool call, and what came of reading its arguments."""

    call: ToolCall
    result: ParseResult
    validator: Validator
    rejected_by_tool: str | None = None  # The arguments as sent, if the tool is sure to reject them itself.


def check_call(
    call: ToolCall, tool: Tool, finish: Finish, source: Source, close_brackets: str
) -> CheckedCall:
    """Read and validate a call. `source` is the text that its values may have come from."""
    validator = tool.validator
    if call.is_freeform:  # Its input is raw text, so all that can be known is whether it was finished.
        return CheckedCall(call, unfinished(finish) or ParseResult(json=call.arguments), validator)
    context = ValidationContext(
        validator,
        strict=False,
        source=source,
        grounds=validator.has_grounded_fields,
        close_brackets=close_brackets,
        is_tool_call=True,
    )
    try:
        return _check(call, tool, finish, context)
    except Exception:
        if not (tool.rejects_invalid and validator.runs_user_code):
            raise
        # The tool's validator raised it, and will again where the caller handles a tool's errors.
        return check_call(call, Tool(tool.name), finish, source, close_brackets)


def _check(call: ToolCall, tool: Tool, finish: Finish, context: ValidationContext) -> CheckedCall:
    validator = context.validator
    result = as_sent = _read(call, finish, context)
    if as_sent.json is None:
        return CheckedCall(call, result, validator)
    rejected = None
    if as_sent.kind and validator.validate(as_sent.json, as_sent.data, strict=False, context=None).issues:
        rejected = as_sent.json if tool.rejects_invalid else None
        result = _without_nulls(_with_strings_decoded(as_sent, context), context)
    if not (result.kind or tool.rejects_invalid):
        result = _with_scalars_converted(result, validator)
    return CheckedCall(call, result, validator, rejected)


def _read(call: ToolCall, finish: Finish, context: ValidationContext) -> ParseResult:
    if failed := unfinished(finish):
        return failed
    text = call.arguments.strip()
    if not call.name or (not text and context.validator.names and finish is Finish.UNKNOWN):
        return ParseResult.failed(truncated())
    text = "{}" if text in ("", "null") else text  # Servers spell "no arguments" in all three ways.
    result = read_text(text, finish, context)
    is_object = isinstance(result.data, dict) and not _has_words_around(text, result)
    if result.kind is FailureKind.NO_JSON or (result.json and not is_object):
        return ParseResult.failure(FailureKind.SYNTAX, "The arguments are not a JSON object.")
    return result


def _has_words_around(text: str, result: ParseResult) -> bool:
    """Tell whether something has fallen out of the braces, as in `{"amount": 12} 50`."""
    outside = text.partition("{")[0] + text.rpartition("}")[2]
    return any(repair.code == "prose" for repair in result.repairs) and any(map(str.isalnum, outside))


def _with_strings_decoded(result: ParseResult, context: ValidationContext) -> ParseResult:
    """Read `{"labels": "[1, 2]"}` as a list, where the schema takes no string."""
    for _ in range(_MAX_ENCODINGS):
        data = load_exactly(result.json or "")
        encoded = [
            (path, value)
            for path, value, declared in _rejected_values(result, context.validator)
            if isinstance(value, str) and _is_encoded(value, _allowed_types(declared, context.validator))
        ]
        for path, value in encoded:
            replaced(data, path, load_exactly(value))
        if not encoded:
            break
        result = _read_again(result, data, "double_encoded", context)
    return result


def _is_encoded(text: str, types: set[str]) -> bool:
    kind = {"[": "array", "{": "object"}.get(text.lstrip()[:1])
    if kind not in types or "string" in types:
        return False
    try:
        value = parse(text)
    except ParseError:
        return False
    # Each member has one colon, so a repeated key, of which a parser keeps only one value, shows here.
    return dump_exactly(value).count(":") == text.count(":")


def _without_nulls(result: ParseResult, context: ValidationContext) -> ParseResult:
    """Read null as "not given" for an optional argument that takes none.

    For `limit: int = 10` it might mean "no limit", so null for a real default is a suspicion.
    """
    validator, schema_index = context.validator, context.validator.schema_index
    data, suspicions, has_changed = load_exactly(result.json or ""), [], False
    for path, value, declared in _rejected_values(result, validator):
        types = _allowed_types(declared, validator)
        if value is not None or not isinstance(path[-1], str) or not types or "null" in types:
            continue
        if path[-1] in required_in(schema_index.nodes_at(result.data, path[:-1])):
            continue
        del value_at(data, path[:-1])[path[-1]]
        has_changed = True
        defaults = [node["default"] for node in declared if "default" in node]
        # A schema does not show what a default factory makes. For a list or a dict, it is an empty one.
        is_hidden = not defaults and validator.defaults_optional_fields and not types <= {"array", "object"}
        if is_hidden or any(default not in _EMPTY_DEFAULTS for default in defaults):
            subject = f"null for a default:{validator.title}{pointer(path)}"
            suspicions.append(
                Suspicion(
                    path, _NULL_FOR_DEFAULT, subject=subject, needs_confirming=True, kind=FailureKind.SCHEMA
                )
            )
    if not has_changed:
        return result
    edited = _read_again(result, data, "null_argument", context)
    return result if edited is result else replace(edited, suspicions=[*edited.suspicions, *suspicions])


def _rejected_values(result: ParseResult, validator: Validator) -> Iterator[tuple[Path, Any, list[Node]]]:
    """Yield each value that is at or under an issue, with the schemas that are declared for it."""
    schema_index, failed = validator.schema_index, {issue.path for issue in result.issues}
    for path, holder, nodes in schema_index.walk(result.data) if failed else ():
        for step, value in children(holder):
            if is_within((*path, step), failed):
                yield (*path, step), value, schema_index.children(nodes, step)


def _allowed_types(declared: list[Node], validator: Validator) -> set[str]:
    """Return the JSON types that these schemas take. The set is empty if they take any."""
    branches = [branch.types for node in declared for branch in validator.schema_index.branches_of(node)]
    return set().union(*branches) if all(branches) else set()


def _read_again(result: ParseResult, data: Any, repair: str, context: ValidationContext) -> ParseResult:
    edited = read_text(dump_exactly(data), Finish.STOP, context)
    if edited.json is None:
        return result
    return replace(edited, repairs=[*result.repairs, Repair(repair, 0), *edited.repairs])


def _with_scalars_converted(result: ParseResult, validator: Validator) -> ParseResult:
    """Turn "5" into 5, for a function that is handed its arguments as they come."""
    converted: dict[Path, Any] = {}
    for path, value, nodes in validator.schema_index.walk(result.data):
        types = types_in(nodes)
        if isinstance(value, dict | list) or has_type(value, types):
            continue
        for name in filter(types.__contains__, _SCALARS):
            with suppress(ValidationError):
                converted.setdefault(path, TypeAdapter(_SCALARS[name]).validate_python(value))
    if not converted:
        return result
    data = load_exactly(result.json or "")
    for path, value in converted.items():
        replaced(data, path, value)
    return replace(result, json=dump_exactly(data))
