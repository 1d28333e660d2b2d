"""Reads what a batch returns (values, records, verdicts and exceptions), and makes rows of it.

A row's value has to share a Parquet column with other values of its type. Rows are made one at a time, so a
model's declared types decide its layout, and not the data in this one row.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, is_dataclass, replace
from functools import lru_cache, reduce
from itertools import chain
from typing import Any, TypeAlias

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from shield_core._schema.index import SchemaIndex, items_of, types_in, unions_of
from shield_core._schema.values import json_type
from shield_core._types.errors import AbortedCall, ShieldError
from shield_core._types.messages import Usage
from shield_core._types.paths import Path, pointer
from shield_core._types.results import Evidence, Verdict

_RECORD_KEYS = {"raw", "parsed", "parsing_error"}  # LangChain's own records have these three, and ours more.
_MAX_SPANS = 50  # "EUR" in each of 20,000 rows has 20,000 spans in each.

# A scalar's JSON type, a list of the items' layout, or a dict of the members' layouts. None fits any other.
_Layout: TypeAlias = str | list["_Layout"] | dict[str | None, "_Layout"] | None
_JSON_TEXT = "JSON text"  # The layout of a part that has no one type.
_OTHER_KEYS = None  # In an object's layout, stands for every key that is not named.


@dataclass(frozen=True)
class Result:
    """One result of a batch. What is not known of it is None."""

    value: Any = None
    error: str | None = None
    attempts: int | None = None
    usage: Usage | None = None
    evidence: Mapping[str, Evidence] = field(default_factory=dict)


def to_row(result: object) -> dict[str, Any]:
    """Turn a value, an `include_raw` record or an exception into a dict for JSON, pandas or Parquet.

    The keys are always `value`, `error`, `attempts`, `input_tokens`, `output_tokens` and `evidence`. Each is
    None where it does not apply. `value` is plain data, `error` begins with the failure's kind or the
    exception's class, `attempts` is a count, and `evidence` is a list of `path`, `spans` and `probability`.

    A Parquet column has one type. So a field that may have several, such as `int | str`, becomes JSON text,
    and an empty object becomes None. An integer beyond 64 bits becomes None, and `error` gives its digits.
    """
    read = read_result(result)
    value, overflows = _storable(read.value)
    error = f"OverflowError: too large for a column: {', '.join(overflows)}" if overflows else read.error
    usage = read.usage if read.usage and (read.usage.total_tokens or not read.usage.partial) else None
    evidence = [
        {
            "path": _valid_utf8(path),
            "spans": list(map(list, each.spans[:_MAX_SPANS])),
            "probability": each.probability,
        }
        for path, each in read.evidence.items()
    ]
    return {
        "value": value,
        "error": error and _valid_utf8(error),
        "attempts": read.attempts,
        "input_tokens": usage and usage.input_tokens,
        "output_tokens": usage and usage.output_tokens,
        "evidence": evidence or None,
    }


def read_result(result: Any) -> Result:
    """Take the value, the error and the cost out of one result, whichever form it has."""
    if isinstance(result, BaseException):
        return _read_error(result)
    if isinstance(result, Verdict):
        if failure := result.error:
            return Result(None, f"{failure.kind}: " + "; ".join(map(str, failure.issues)))
        return Result(result.value)
    if isinstance(result, Mapping) and result.keys() >= _RECORD_KEYS:
        return _read_record(result)
    return Result(result)


def _read_error(error: object) -> Result:
    if isinstance(error, ShieldError):
        return Result(None, f"{error.last_error.kind}: {error}", len(error.attempts), error.usage)
    name, call = type(error).__name__, AbortedCall.ended_by(error)
    # A provider's message may quote the reply or the input.
    text = name if (call and call.is_private) or not str(error) else f"{name}: {error}"
    return Result(None, text, call.attempts, call.usage) if call and call.attempts else Result(None, text)


def _read_record(record: Mapping[str, Any]) -> Result:
    if attempts := record.get("attempts"):
        count, usage = len(attempts), sum((each.usage for each in attempts), Usage())
    else:
        count, usage = 1, Usage.reported(getattr(record["raw"], "usage_metadata", None))
    if record["parsing_error"] is not None:
        return replace(_read_error(record["parsing_error"]), attempts=count, usage=usage)
    return Result(record["parsed"], None, count, usage, record.get("evidence") or {})


def _storable(value: Any) -> tuple[Any, list[str]]:
    """Return a value as plain data, and a description of each integer that was too large to keep in it."""
    overflows: list[str] = []

    def fit(data: Any, layout: _Layout, path: Path) -> Any:
        if data is None or (isinstance(data, float) and not math.isfinite(data)):
            return None
        if layout == _JSON_TEXT:
            return _valid_utf8(json.dumps(data, ensure_ascii=False))
        if isinstance(data, dict):
            members = layout if isinstance(layout, dict) else {}
            return {
                _valid_utf8(key): fit(each, members.get(key, members.get(_OTHER_KEYS)), (*path, key))
                for key, each in data.items()
            } or None
        if isinstance(data, list):
            items = layout[0] if isinstance(layout, list) else None
            return [fit(each, items, (*path, index)) for index, each in enumerate(data)]
        bound = 2**53 if layout == "number" else 2**63  # Beside floats, an integer is stored as one.
        if isinstance(data, int) and not -bound <= data < bound:
            overflows.append(f"{pointer(path) or 'the value'} is {data}")
            return None
        return _valid_utf8(data) if isinstance(data, str) else data

    return fit(_as_json(value), _layout_of(value), ()), overflows


def _valid_utf8(text: str) -> str:
    """Spell out half of a surrogate pair, which a model leaves when it breaks an emoji's escape."""
    return text.encode(errors="backslashreplace").decode()


def key_text(key: Any) -> str:
    """Spell a dict's key as JSON would, be it a number, a date or an enum."""
    return key if type(key) is str else str(next(iter(to_jsonable_python({key: None}, fallback=str))))


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):  # Pydantic refuses a key that holds half of a surrogate pair.
        return {key_text(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_json, value))
    return to_jsonable_python(value, by_alias=True, bytes_mode="base64", fallback=_as_known_type)


def _as_known_type(value: Any) -> Any:
    if isinstance(value, Mapping) or hasattr(value, "__fields__"):  # The second is a `pydantic.v1` model.
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _layout_of(value: Any) -> _Layout:
    """Return the layout that a value's class declares, or else the one that its data has."""
    if isinstance(value, BaseModel) or is_dataclass(value):
        return _declared_layout(type(value)) or _layout_of(_as_json(value))  # type: ignore[arg-type]
    if isinstance(value, dict):
        return {key_text(key): _layout_of(each) for key, each in value.items()}
    if isinstance(value, Sequence | Set) and not isinstance(value, str | bytes):
        return [_shared(map(_layout_of, value))]
    data = _as_json(value)
    if isinstance(data, dict | list):
        return _layout_of(data)
    return None if data is None else "number" if isinstance(data, float) else json_type(data)


@lru_cache(256)
def _declared_layout(cls: type) -> _Layout:
    try:
        schema_index = SchemaIndex(TypeAdapter(cls).json_schema(mode="serialization"))
    except PydanticUserError:  # The class has a field that JSON Schema cannot describe.
        return None

    known: dict[int, _Layout] = {}

    def layout(node: Any) -> _Layout:
        if not isinstance(node, dict):
            return _JSON_TEXT
        if id(node) not in known:
            known[id(node)] = _JSON_TEXT  # For a class within itself, since no column is recursive.
            forms = [target] if (target := schema_index.target(node)) else chain(*unions_of(node))
            layouts = [*map(layout, forms)] or [layout_as(kind, node) for kind in types_in([node])]
            known[id(node)] = _shared(layouts) if layouts else _JSON_TEXT
        return known[id(node)]

    def layout_as(kind: str, node: dict[str, Any]) -> _Layout:
        if kind == "array":
            leading, rest = items_of(node)
            return [_shared(map(layout, leading or [rest]))]
        if kind == "object":
            members = {key: layout(each) for key, each in node.get("properties", {}).items()}
            if others := node.get("additionalProperties"):
                members[_OTHER_KEYS] = layout(others)
            return _JSON_TEXT if members == {_OTHER_KEYS: _JSON_TEXT} else members
        return None if kind == "null" else kind

    return layout(schema_index.root)


def _shared(layouts: Iterable[_Layout]) -> _Layout:
    """Return the one layout that holds values of all these."""
    return reduce(_joined, layouts, None)


def _joined(one: _Layout, other: _Layout) -> _Layout:
    if one is None or other is None or one == other:
        return other if one is None else one
    if isinstance(one, list) and isinstance(other, list):
        return [_shared(one + other)]
    if isinstance(one, dict) and isinstance(other, dict):
        return {
            key: _shared(each.get(key, each.get(_OTHER_KEYS)) for each in (one, other)) for key in one | other
        }
    return "number" if (one, other) in (("integer", "number"), ("number", "integer")) else _JSON_TEXT
