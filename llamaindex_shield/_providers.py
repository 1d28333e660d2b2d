"""All that differs between providers. A class that is not here has the text route."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from shield_core._providers.wire import WireSchema
from shield_core._records.options import Route

Kwargs = dict[str, Any]


@dataclass(frozen=True)
class Provider:
    routes: dict[Route, Callable[[WireSchema], Kwargs]] = field(default_factory=dict)
    stream_kwargs: Kwargs = field(default_factory=dict)
    closes_objects: bool = False
    hides_schema: bool = False
    own_limit_wins: bool = False  # Over one in a call's kwargs.
    limit_option: str | None = None  # Its name in `additional_kwargs`, for a class with no field for it.


def _anthropic_native(wire: WireSchema) -> Kwargs:
    from anthropic import transform_schema  # The client needs this package itself.

    schema = transform_schema(wire.response_format()["json_schema"]["schema"])
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


_BY_CLASS_NAME = {
    "OpenAI": Provider(
        {
            "native": lambda wire: {"response_format": wire.response_format()},
            "tool": lambda wire: {
                "tools": [{"type": "function", "function": wire.function()}],
                "tool_choice": {"type": "function", "function": {"name": wire.name}},
            },
            "json_mode": lambda wire: {"response_format": {"type": "json_object"}},
        },
        stream_kwargs={"stream_options": {"include_usage": True}},
        own_limit_wins=True,
    ),
    "OpenAIResponses": Provider(
        {
            "native": lambda wire: {
                "text": {"format": {"type": "json_schema", **wire.response_format()["json_schema"]}}
            },
            "tool": lambda wire: {
                "tools": [{"type": "function", "strict": False, **wire.function()}],
                "tool_choice": {"type": "function", "name": wire.name},
            },
            "json_mode": lambda wire: {"text": {"format": {"type": "json_object"}}},
        }
    ),
    "Anthropic": Provider(
        {
            "native": _anthropic_native,
            "tool": lambda wire: {
                "tools": [
                    {
                        "name": wire.name,
                        "description": wire.description,
                        "input_schema": wire.function()["parameters"],
                    }
                ],
                "tool_choice": {"type": "tool", "name": wire.name},
            },
        },
        closes_objects=True,
    ),
    "Ollama": Provider(
        {
            "native": lambda wire: {"format": wire.response_format()["json_schema"]["schema"]},
            "tool": lambda wire: {"tools": [{"type": "function", "function": wire.function()}]},
            "json_mode": lambda wire: {"format": "json"},
        },
        hides_schema=True,
        limit_option="num_predict",
    ),
}


def provider_of(llm: object) -> Provider:
    """By name, so that no provider's package has to be imported."""
    names = (cls.__name__ for cls in type(llm).__mro__ if cls.__module__.startswith("llama_index."))
    return next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), Provider())
