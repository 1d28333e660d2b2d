"""Which vendor each client speaks to, and the client's own quirks. Any other class is asked: see `_stock`."""

from dataclasses import dataclass

from shield_core._adapter import vendors


@dataclass(frozen=True)
class Provider:
    vendor: vendors.Vendor
    http_clients: tuple[str, str] | None = None  # The paths to the sync and the async one.
    address: str | None = None  # The path to its base URL, if it may be pointed at any vendor's server.
    hides_stream_usage: bool = False  # Behind a custom base URL, unless `stream_usage` is set.
    limit_kwarg: str | None = None  # Set if a limit must go in the call: some versions cannot be copied.


_BY_CLASS_NAME = {
    "BaseChatOpenAI": Provider(
        vendors.OPENAI,
        ("root_client._client", "root_async_client._client"),
        "root_async_client.base_url",
        hides_stream_usage=True,
    ),
    "ChatAnthropic": Provider(vendors.ANTHROPIC, ("_client._client", "_async_client._client")),
    "ChatBedrockConverse": Provider(vendors.BEDROCK),
    "ChatGoogleGenerativeAI": Provider(vendors.GEMINI, limit_kwarg="max_output_tokens"),
    "ChatOllama": Provider(vendors.OLLAMA, ("_client._client", "_async_client._client")),
    "ChatGroq": Provider(vendors.MANY_MODELS, ("client._client._client", "async_client._client._client")),
    "ChatMistralAI": Provider(vendors.MANY_MODELS, ("client", "async_client")),
    "ChatOpenRouter": Provider(
        vendors.MANY_MODELS, ("client.sdk_configuration.client", "client.sdk_configuration.async_client")
    ),
    "ChatLiteLLM": Provider(vendors.OPENAI, address="api_base"),
}


def provider_of(model: object) -> Provider | None:
    """By name, so that no provider's package has to be imported."""
    names = (cls.__name__ for cls in type(model).__mro__)
    return next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), None)
