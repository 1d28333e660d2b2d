"""Pydantic's errors as flaws, with paths that lead into the reply."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import ErrorDetails

from shield_core._checks.contract import got, missing, unexpected
from shield_core._records.verdict import Flaw, Path
from shield_core._schema.shape import value_at

_JSON_SPELLING: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("date_type", "datetime_type", "time_type", "time_delta_type", "bytes_type"), str),
    **dict.fromkeys(("tuple_type", "set_type", "frozen_set_type", "deque_type", "arguments_type"), list),
    **dict.fromkeys(("dataclass_exact_type", "dataclass_type", "model_type"), dict),
    "is_instance_of": object,
}


def wants_python_object(error: ErrorDetails) -> bool:
    """Whether strict mode refused the only way that JSON has of spelling a type or a key."""
    return isinstance(error["input"], _JSON_SPELLING.get(error["type"], ())) or error["loc"][-1:] == (
        "[key]",
    )


def flaws_from(errors: Sequence[ErrorDetails], data: Any) -> list[Flaw]:
    return list(dict.fromkeys(_flaw(error, data) for error in errors))


def _flaw(error: ErrorDetails, data: Any) -> Flaw:
    location, kind = error["loc"], error["type"]
    if kind.startswith("missing") and location:
        return missing((*_path(location[:-1], data, error["input"]), location[-1]))
    path = _path(location, data, error["input"])
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        return unexpected(path)
    full = got(path, error["msg"], error["input"])
    return Flaw(path, _without_reply(error), full.quoting)


def _without_reply(error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    if "url" not in error or error["type"] in ("value_error", "assertion_error"):  # Worded by user code.
        return "A validator rejected this value"
    if "tag" in context:
        return f"{context['discriminator']} should be one of {context['expected_tags']}"
    return (
        error["msg"].replace(str(context["error"]), "").rstrip(",: ") if "error" in context else error["msg"]
    )


def _path(location: Path, data: Any, offender: Any) -> Path:
    """Drop the steps that name a union's branch. One may look like a key, so check where each path ends."""
    direct = _follow(location, data)
    if value_at(data, direct) != offender:
        for skipped in range(len(location)):
            path = _follow(location[:skipped] + location[skipped + 1 :], data)
            if value_at(data, path) == offender:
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
