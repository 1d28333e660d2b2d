"""Describes each vendor's API, whichever client speaks to it, and the model behind a client."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

from shield_core._providers import schemas
from shield_core._providers.schemas import WireSchema
from shield_core._types.options import Route

Fields = dict[str, Any]
_JSON_OBJECT = {"type": "json_object"}
_GEMINI_JSON: Fields = {"response_mime_type": "application/json"}
_OPENAI_OR_AZURE = re.compile(
    r"""(?: .+ \. )?
        (?: api\.openai\.com
          | (?: openai | cognitiveservices | services\.ai ) \.azure\. (?: com | us | cn )
          | api\.cognitive\.microsoft\.com )""",
    re.VERBOSE,
)
# As in "claude-opus-5-5", "us.anthropic.claude-fable-5-1-v1:0" and "anthropic/claude-sonnet-5.5".
_CLAUDE_VERSION = re.compile(r"claude-(fable|opus|sonnet|haiku)-(\d{1,2})(?:[-._](\d{1,2}))?(?!\d)")


@dataclass(frozen=True)
class Vendor:
    """The routes that an API offers, and its quirks."""

    routes: tuple[Route, ...] = ("native", "tool", "json_mode", "text")  # Best first.
    # The fields of a request that select each route, for a client that passes them on as they are.
    fields: Mapping[Route, Callable[[WireSchema], Fields]] = field(default_factory=dict)
    dialect: schemas.Dialect = schemas.PLAIN
    rare_routes: tuple[Route, ...] = ()  # "auto" takes these only if the model's profile has them.
    closes_objects: bool = False  # Its native route forbids every key that the schema does not name.
    hides_schema: bool = False  # Its native route enforces a schema that the model never sees.
    may_be_local: bool = False  # Such a server may drop input or truncate a reply, and report neither.
    parses_arguments: bool = False  # Even a streamed call's arguments are not as the model spelled them.
    context_size: int | None = None  # The default size, if it silently drops the turns that do not fit.
    family: str = ""  # A word that is in the name of each of its own models.

    def serving(self, model_name: str, url: object = None) -> "Vendor":
        """Adjust the facts if the model's name or the address shows that a server only imitates this API."""
        is_elsewhere = url and not _OPENAI_OR_AZURE.fullmatch(urlsplit(str(url)).hostname or "")
        is_imitation = is_elsewhere or self.family not in model_name.lower()
        return replace(self, hides_schema=True, may_be_local=True) if is_imitation else self


def _anthropic_native(wire: WireSchema) -> Fields:
    from anthropic import transform_schema  # Every client for Anthropic depends on this package.

    schema = transform_schema(wire.native())
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def _anthropic_tool(wire: WireSchema) -> Fields:
    tool = {"name": wire.name, "description": wire.description, "input_schema": wire.function()["parameters"]}
    return {"tools": [tool], "tool_choice": {"type": "tool", "name": wire.name}}


def _bedrock_native(wire: WireSchema) -> Fields:
    structure = {"jsonSchema": {"name": wire.name, "schema": json.dumps(wire.native(), ensure_ascii=False)}}
    return {"outputConfig": {"textFormat": {"type": "json_schema", "structure": structure}}}


def _gemini_tool(wire: WireSchema) -> Fields:
    function = wire.function()
    function["parameters_json_schema"] = function.pop("parameters")
    return {
        "tools": [{"function_declarations": [function]}],
        "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": [wire.name]}},
    }


UNKNOWN = Vendor(("text",))
OPENAI = Vendor(
    fields={
        "native": lambda wire: {"response_format": wire.response_format()},
        "tool": lambda wire: {
            "tools": [wire.tool()],
            "tool_choice": {"type": "function", "function": {"name": wire.name}},
        },
        "json_mode": lambda wire: {"response_format": dict(_JSON_OBJECT)},
    },
    dialect=schemas.OPENAI,
)
# Groq, Mistral, OpenRouter and the like: OpenAI's API in front of models of every kind.
MANY_MODELS = replace(OPENAI, rare_routes=("native",))
OPENAI_RESPONSES = Vendor(
    fields={
        "native": lambda wire: {
            "text": {"format": {"type": "json_schema", **wire.response_format()["json_schema"]}}
        },
        "tool": lambda wire: {
            "tools": [{"type": "function", "strict": False, **wire.function()}],
            "tool_choice": {"type": "function", "name": wire.name},
        },
        "json_mode": lambda wire: {"text": {"format": dict(_JSON_OBJECT)}},
    },
    dialect=schemas.OPENAI,
)
ANTHROPIC = Vendor(
    ("native", "tool", "text"),
    {"native": _anthropic_native, "tool": _anthropic_tool},
    schemas.ANTHROPIC,
    closes_objects=True,
    family="claude",
)
BEDROCK = Vendor(
    ("native", "tool", "text"), {"native": _bedrock_native}, schemas.BEDROCK, closes_objects=True
)
GEMINI = Vendor(
    fields={
        "native": lambda wire: {"generation_config": _GEMINI_JSON | {"response_json_schema": wire.native()}},
        "tool": _gemini_tool,
        "json_mode": lambda wire: {"generation_config": dict(_GEMINI_JSON)},
    },
    dialect=schemas.GEMINI,
    parses_arguments=True,
)
OLLAMA = Vendor(
    fields={
        "native": lambda wire: {"format": wire.native()},
        "tool": lambda wire: {"tools": [wire.tool()]},
        "json_mode": lambda wire: {"format": "json"},
    },
    hides_schema=True,
    may_be_local=True,
    parses_arguments=True,
    context_size=4096,
)


@dataclass(slots=True)
class ModelInfo:
    """What an adapter knows of the model that it calls. It is made anew for each call."""

    name: str = ""
    handle: object = None  # The framework's model object. Routes that work are remembered by its identity.
    vendor: Vendor = UNKNOWN  # Its routes are those that the client can send.
    supports: dict[Route, bool] = field(default_factory=dict)  # As far as a profile declares it.
    own_route: Route | None = None  # Set if the caller has bound an output format, which we then keep.
    limit: int | None = None  # On output tokens.
    limit_can_change: bool = False
    highest_limit: int | None = None
    context_size: int | None = None  # Set if the client sends one.
    has_system_message: bool = False  # Among the caller's messages.
    other_tools: bool = False  # The caller has bound tools of their own.
    takes_another_tool: bool = False  # The tool for our answer can be offered beside them.
    runs_tools: bool = False  # The caller runs those calls, so one ends the loop.
    stop_sequences: Sequence[str] = ()  # Those that the request carries.
    tool_choice: object = None  # The caller's, in any provider's spelling.
    reports_tool_errors: bool = False  # The adapter can give an invalid call its tool's error result.
    can_be_asked: bool = True  # False for a parser, which is only handed a reply.


@cache
def unlisted(stock_route: Route | None, *, has_tools: bool) -> Vendor:
    """Describe an unknown client, from the route that its framework's own structured call takes."""
    offered = {stock_route, "tool" if has_tools else None, "text"}
    routes = tuple(route for route in Vendor.routes if route in offered)
    return Vendor(
        routes, dialect=schemas.OPENAI, rare_routes=() if stock_route in ("native", "tool") else ("tool",)
    )


@lru_cache(256)
def binds_thinking(model_name: str) -> bool:
    """Tell whether the model signs each thinking block over the system prompt, tools and earlier messages.

    Claude Fable does so from 5.1, and Opus, Sonnet and Haiku from 5.5. Mythos does not.
    """
    named = _CLAUDE_VERSION.search(model_name.lower())
    if not named:
        return False
    return (int(named[2]), int(named[3] or 0)) >= ((5, 1) if named[1] == "fable" else (5, 5))


def wants_reasoning_back(model_name: str) -> bool:
    """Tell whether a request with tools is rejected if one of its assistant turns has no reasoning."""
    return "deepseek" in model_name.lower()
