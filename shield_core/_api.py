"""The two functions that need no model."""

from typing import Any, TypeVar, Unpack, overload

from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import Checks, refuse_async
from shield_core._providers.responses import finish_of
from shield_core._read.reader import read_text
from shield_core._read.result import weigh_suspicions
from shield_core._report.events import EventName, announce, event_about, is_logged
from shield_core._types.options import Options, explains_options
from shield_core._types.results import Verdict

T = TypeVar("T")


@overload
def validate_and_repair(
    text: str, schema: type[T], *, finish_reason: object = None, **options: Unpack[Options]
) -> Verdict[T]: ...
@overload
def validate_and_repair(
    text: str, schema: object = None, *, finish_reason: object = None, **options: Unpack[Options]
) -> Verdict[Any]: ...
@explains_options
def validate_and_repair(
    text: str, schema: object = None, *, finish_reason: object = None, **options: Unpack[Options]
) -> Verdict[Any]:
    """Read one reply: find the JSON, repair what has only one reading, and validate it.

    A bad reply never raises: it gives a verdict that is not `valid`. A faulty schema or option does.

    Args:
        text: The model's reply.
        schema: A Pydantic model, any other type that Pydantic takes, a JSON Schema dict, or None.
        finish_reason: Why the reply ended, in any provider's spelling. Pass it whenever you have it.
    """
    if not isinstance(text, str):
        raise TypeError(f"The reply must be a str, not {type(text).__name__}.")
    spec = OutputSpec(schema, options)
    settings = spec.settings
    if not settings.enabled:
        return Verdict(text, text)
    context = spec.context()
    context.example_values = frozenset()  # Only a retry could act on a copy of one, so skip the search.
    result = weigh_suspicions(read_text(text, finish_of(finish_reason), context))
    if settings.check:
        refuse_async(settings.checks)
        result = result if result.kind else Checks(settings.checks, result).run()
    if settings.on_event or is_logged(failed=bool(result.kind)):
        name: EventName = "repair.failed" if result.kind else "repair.success"
        announce(
            event_about(name, spec.validator, result, session_id=settings.session_id), settings.listeners
        )
    reply = None if spec.is_private else text
    if result.kind:
        return Verdict(None, None, result.repairs, spec.failure(result), reply)
    return Verdict(result.value, result.json, result.repairs, None, reply)


@explains_options
def format_instructions(schema: object, **options: Unpack[Options]) -> str:
    """Return the text that asks a model for a value.

    It holds braces, so pass it to a prompt template as a variable.
    """
    return OutputSpec(schema, options).instructions()
