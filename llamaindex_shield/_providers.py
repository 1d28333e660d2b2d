"""Which vendor each client speaks to, and the client's own quirks. Any other class has the text route."""

from dataclasses import dataclass, field
from typing import Any

from shield_core._adapter import vendors


@dataclass(frozen=True)
class Provider:
    vendor: vendors.Vendor = vendors.UNKNOWN
    sdk_clients: tuple[str, str] | None = None  # Its attributes or methods for the sync and the async one.
    address: str | None = None  # The path to its base URL, if it may be pointed at any vendor's server.
    stream_kwargs: dict[str, Any] = field(default_factory=dict)
    own_limit_wins: bool = False  # Over one in a call's kwargs.
    limit_option: str | None = None  # Its name in `additional_kwargs`, for a class with no field for it.


_BY_CLASS_NAME = {
    "OpenAI": Provider(
        vendors.OPENAI,
        ("_get_client", "_get_aclient"),
        "api_base",
        stream_kwargs={"stream_options": {"include_usage": True}},
        own_limit_wins=True,
    ),
    "OpenAIResponses": Provider(vendors.OPENAI_RESPONSES, ("_client", "_aclient"), "api_base"),
    "Anthropic": Provider(vendors.ANTHROPIC, ("_client", "_aclient")),
    "Ollama": Provider(vendors.OLLAMA, ("client", "async_client"), limit_option="num_predict"),
}


def provider_of(llm: object) -> Provider:
    """By name, so that no provider's package has to be imported."""
    names = (cls.__name__ for cls in type(llm).__mro__ if cls.__module__.startswith("llama_index."))
    return next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), Provider())
