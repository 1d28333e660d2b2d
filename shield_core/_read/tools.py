"""Reading calls to the user's own tools, each by the rules of any reply."""

from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shield_core._extract.decode import dump_exactly, load_exactly
from shield_core._extract.grammar import cut_short
from shield_core._read.judge import Judge, Reading
from shield_core._read.reader import Reader, unfinished
from shield_core._records.exchange import Finish, ToolCall
from shield_core._records.options import Settings
from shield_core._records.verdict import FailureKind, Path, Unreadable
from shield_core._schema.shape import has_type, replaced, types_in

_SCALARS = {"integer": int, "number": float, "boolean": bool}


@dataclass(frozen=True)
class Tool:
    name: str
    schema: Any = None  # Of the arguments that are the model's to send. None if it is not known.
    rejects_invalid: bool = False  # Whoever is handed its calls validates them, and reports the errors.


@dataclass(frozen=True)
class ReadCall:
    call: ToolCall
    reading: Reading
    reader: Reader
    is_safe: bool  # It is valid, or else whole and sure to be rejected where it would run.


@dataclass(slots=True)
class CallsReading(Reading):
    """A reply that is no answer: calls to real tools, or plain text. Its failure is its worst call's."""

    calls: Sequence[ReadCall] = ()
    text: str = ""  # Without any calls that were written into it.
    reader: Reader | None = field(default=None, repr=False)  # Of the call that the failure is about.

    @classmethod
    def of(cls, calls: Sequence[ReadCall], text: str) -> "CallsReading":
        worst = min(calls, key=lambda each: (each.is_safe, not each.reading.kind))
        repairs = [repair for each in calls for repair in each.reading.repairs]
        kind, flaws = worst.reading.kind, worst.reading.flaws
        return cls(repairs=repairs, kind=kind, flaws=flaws, calls=calls, text=text, reader=worst.reader)


class Toolbox:
    def __init__(self, tools: Iterable[Tool], settings: Settings) -> None:
        self.tools = {tool.name: tool for tool in tools if tool.name}
        self._settings = Settings(
            strict=False,
            include_previous_output=settings.include_previous_output,
            # Some servers report "tool_calls" for a call that they cut, so no finish reason proves it whole.
            close_brackets="always" if settings.close_brackets == "always" else "never",
        )

    def types_of(self, name: str, key: str) -> Set[str]:
        shape = self._reader(name).contract.shape
        return types_in([node for child in shape.children(shape.top, key) for node in shape.expand(child)])

    def read(self, call: ToolCall, finish: Finish, *, believes: bool = False) -> ReadCall:
        tool, reader = self.tools.get(call.name, Tool(call.name)), self._reader(call.name)
        reading = _read_arguments(reader, call, finish, believes=believes)
        if reading.json is None:
            return ReadCall(call, reading, reader, is_safe=False)
        if not reading.kind:
            return ReadCall(
                call, reading if tool.rejects_invalid else _converted(reader, reading), reader, True
            )
        # A misspelt optional key is no error to a validator, which would run the tool with the default.
        is_invalid = reader.contract.validate(reading.json, reading.data, strict=False, context=None).flaws
        return ReadCall(call, reading, reader, is_safe=tool.rejects_invalid and bool(is_invalid))

    def _reader(self, name: str) -> Reader:
        tool = self.tools.get(name)
        # A schema that we cannot use still works for its framework, so such a call is only read.
        with suppress(TypeError, ValueError):
            if tool and tool.schema:
                return Reader(tool.schema, self._settings)
        return Reader({"title": name} if tool else None, self._settings)


def _read_arguments(reader: Reader, call: ToolCall, finish: Finish, *, believes: bool) -> Reading:
    if failed := unfinished(finish):
        return failed
    text = call.arguments.strip()
    if not call.name or (not text and reader.contract.names and finish is Finish.UNKNOWN):
        return Reading.failed(cut_short())
    reading = reader.read(text or "{}", finish, Judge(reader.contract, strict=False, believes=believes))
    if reading.kind is FailureKind.NO_JSON or (reading.json and not isinstance(reading.data, dict)):
        return Reading.failed(Unreadable(FailureKind.SYNTAX, "The arguments are not a JSON object."))
    return reading


def _converted(reader: Reader, reading: Reading) -> Reading:
    """With "5" as 5, for a function that is handed its arguments as they come."""
    converted: dict[Path, Any] = {}
    for path, value, nodes in reader.contract.shape.walk(reading.data):
        types = types_in(nodes)
        if isinstance(value, dict | list) or has_type(value, types):
            continue
        for name in filter(types.__contains__, _SCALARS):
            with suppress(ValidationError):
                converted.setdefault(path, TypeAdapter(_SCALARS[name]).validate_python(value))
    if not converted:
        return reading
    data = load_exactly(reading.json or "")
    for path, value in converted.items():
        replaced(data, path, value)
    return replace(reading, json=dump_exactly(data))
