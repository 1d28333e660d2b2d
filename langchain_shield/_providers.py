"""Which vendor each client speaks to, and the client's own quirks. Any other class has the text route."""

from dataclasses import dataclass

from shield_core._adapter import vendors


@dataclass(frozen=True)
class Provider:
    vendor: vendors.Vendor
    sdk_clients: tuple[str, str] | None = None  # Its attributes for the sync and the async one.
    address: str | None = None  # The path to its base URL, if it may be pointed at any vendor's server.
    hides_stream_usage: bool = False  # Behind a custom base URL, unless `stream_usage` is set.
    limit_kwarg: str | None = None  # Set if the model must not be copied: a dropped copy closes its client.


_BY_CLASS_NAME = {
    "BaseChatOpenAI": Provider(
        vendors.OPENAI,
        ("root_client", "root_async_client"),
        "root_async_client.base_url",
        hides_stream_usage=True,
    ),
    "ChatAnthropic": Provider(vendors.ANTHROPIC, ("_client", "_async_client")),
    "ChatBedrockConverse": Provider(vendors.BEDROCK),
    "ChatGoogleGenerativeAI": Provider(vendors.GEMINI, limit_kwarg="max_output_tokens"),
    "ChatOllama": Provider(vendors.OLLAMA, ("_client", "_async_client")),
}


def provider_of(model: object) -> Provider | None:
    """By name, so that no provider's package has to be imported."""
    names = (cls.__name__ for cls in type(model).__mro__)
    return next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), None)
