"""Finds the output format, limit, stop sequences and tool choice in a client's settings, under any name."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from shield_core._providers.responses import at, first
from shield_core._types.options import Route

LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
CHARACTERS_PER_TOKEN = 4

_NESTED = ("options", "extra_body", "model_kwargs", "additional_kwargs", "generation_config")
_MAY_HOLD_LIMIT = {*LIMIT_NAMES, *_NESTED}
_OTHER_HOLDERS = ("generationConfig", "inferenceConfig", "inference_config", "config")
_FORMAT_PATHS = (
    *("response_format", "format", "text.format", "output_config.format", "output_config.textFormat"),
    *("outputConfig.textFormat", "response_json_schema", "response_schema", "response_mime_type"),
)
_JSON_MODE = ("json", "application/json", {"type": "json_object"})
_TEXT = ("text/plain", {"type": "text"})
_STOP_NAMES = ("stop", "stop_sequences", "stopSequences", "stop_words")
_CHOICE_PATHS = (
    *("tool_choice", "toolChoice", "function_call", "toolConfig.toolChoice", "tool_config.toolChoice"),
    *("tool_config.function_calling_config", "tool_config.functionCallingConfig"),
    *("toolConfig.functionCallingConfig", "toolConfig.function_calling_config"),
)
_CHOICE_NAMES = {path.partition(".")[0] for path in _CHOICE_PATHS}
_ALL_NAMES = {*_MAY_HOLD_LIMIT, *_OTHER_HOLDERS, *_STOP_NAMES, *_CHOICE_NAMES}
_ANY_TOOL = ("auto", "any", "required", "validated", "mode_unspecified")


def read(*settings: Mapping[str, Any]) -> tuple[int | None, tuple[str, ...], object]:
    """Return the output limit, the stop sequences and the tool choice that the settings hold."""
    # A client has dozens of fields, and usually none of these is set.
    given = [each for each in settings if any(map(each.get, _ALL_NAMES.intersection(each)))]
    if not given:
        return None, (), None
    return limit_in(*given), _stop_sequences_in(*given), _tool_choice_in(*given)


def route_set_in(settings: Mapping[str, Any]) -> Route | None:
    """Return the route that the caller chose by setting an output format of their own."""
    holders = filter(None, (settings, settings.get("extra_body"), settings.get("generation_config")))
    formats = [found for holder in holders for path in _FORMAT_PATHS if (found := at(holder, path))]
    if not formats:
        return None
    if all(each in _TEXT for each in formats):
        return "text"
    return "json_mode" if all(each in (*_JSON_MODE, *_TEXT) for each in formats) else "native"


def field_for_limit(fields: Mapping[str, Any]) -> str | None:
    """Return the name of the client's field for an output limit, whether that field is set or not."""
    return next(filter(fields.__contains__, LIMIT_NAMES), None)


def limit_in(*settings: Mapping[str, Any]) -> int | None:
    """Return the first output limit in the settings."""
    for each in settings:
        for name in filter(_MAY_HOLD_LIMIT.__contains__, each):
            value = each[name]
            if name in LIMIT_NAMES and isinstance(value, int) and value > 0:
                return value
            if name in _NESTED and isinstance(value, Mapping) and (nested := limit_in(value)):
                return nested
    return None


def with_limit(settings: Mapping[str, Any], limit: int) -> dict[str, Any]:
    """Return each entry that holds a limit, set to the new one. One left unchanged might win on the wire."""
    changed: dict[str, Any] = {name: limit for name in LIMIT_NAMES if settings.get(name) is not None}
    for name in _NESTED:
        if isinstance(settings.get(name), Mapping) and (inner := with_limit(settings[name], limit)):
            changed[name] = {**settings[name], **inner}
    return changed


def _stop_sequences_in(*settings: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the stop sequences of all the settings, since clients differ in which of them they send."""
    found: list[object] = []
    for holder in _holders(settings):
        for given in filter(None, map(holder.get, _STOP_NAMES)):
            found += given if isinstance(given, list | tuple | set) else [given]
    return tuple(dict.fromkeys(each for each in found if each and isinstance(each, str)))


def _tool_choice_in(*settings: Mapping[str, Any]) -> object:
    """Return the first tool choice in the settings, as the provider spells it, or None."""
    return next(filter(None, (first(holder, *_CHOICE_PATHS) for holder in _holders(settings))), None)


def _holders(settings: tuple[Mapping[str, Any], ...]) -> Iterator[Mapping[str, Any]]:
    """Yield each of the settings, followed by the groups of settings that are nested in it."""
    for each in filter(None, settings):
        yield each
        for nested in filter(None, map(each.get, _NESTED + _OTHER_HOLDERS)):
            # Gemini's and Ollama's groups may be Pydantic models.
            yield from _holders((nested if isinstance(nested, Mapping) else _fields_of(nested),))


def _fields_of(group: object) -> Mapping[str, Any]:
    return vars(group) if hasattr(group, "model_dump") else {}


def allowed_tools(choice: object) -> frozenset[str] | None:
    """Return the names of the tools that a tool choice lets the model call. None means any tool.

    A choice in an unknown form allows none, so that text never becomes a call that the caller forbade.
    """
    if not choice or choice is True:
        return None
    if isinstance(choice, str):
        word = choice.lower()
        return None if word in _ANY_TOOL else frozenset(() if word == "none" else (choice,))
    if isinstance(choice, list | tuple | set | frozenset):
        return frozenset(name for each in choice for name in allowed_tools(each) or ())
    if inner := first(choice, "function_calling_config", "functionCallingConfig", "toolChoice"):
        return allowed_tools(inner)
    kind = first(choice, "type", "mode.value", "mode")
    if str(kind).lower() == "none" or kind == "mcp":  # The provider runs an MCP server's tools itself.
        return frozenset()
    if name := first(choice, "name", "function.name", "custom.name", "tool.name"):
        return frozenset((name,))
    if listed := first(
        choice, "allowed_tools.tools", "tools", "allowed_function_names", "allowedFunctionNames"
    ):
        return allowed_tools(listed)
    is_open_on_bedrock = at(choice, "auto") is not None or at(choice, "any") is not None
    return None if is_open_on_bedrock or str(kind).lower() in _ANY_TOOL else frozenset()


def requires_call(tool_choice: object, tools: Container[str]) -> bool:
    """Tell whether a tool choice demands a call. One in a form that we do not know does not."""
    if isinstance(tool_choice, str):
        return tool_choice in ("any", "required") or tool_choice in tools
    kind = tool_choice.get("type") if isinstance(tool_choice, Mapping) else None
    return tool_choice is True or kind in ("any", "tool", "function")
