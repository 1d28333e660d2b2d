"""Which vendor each client speaks to, and the client's own quirks. Any other class is asked: see `_stock`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from shield_core._adapter import vendors


@dataclass(frozen=True)
class Provider:
    vendor: vendors.Vendor | None = None
    sdk_clients: tuple[str, str] | None = None  # Its attributes or methods for the sync and the async one.
    address: str | None = None  # The path to its base URL, if it may be pointed at any vendor's server.
    stream_kwargs: dict[str, Any] = field(default_factory=dict)
    for_streaming: Callable[[Any], Any] = lambda llm: llm
    own_settings_win: bool = False  # Over those in a call's kwargs.
    limit_option: str | None = None  # Its name in `additional_kwargs`, for a class with no field for it.
    private_settings: str | None = None  # A kwarg whose default it keeps in a private attribute of that name.


class _KeepingStopReason:
    """Stands in for a boto client. BedrockConverse drops the event with the stop reason, but not the next."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def converse_stream(self, **kwargs: Any) -> dict[str, Any]:
        response = self._client.converse_stream(**kwargs)
        return {**response, "stream": self._events(response["stream"])}

    def _events(self, stream: Any) -> Iterator[dict[str, Any]]:
        stop: dict[str, Any] = {}
        for event in stream:
            stop = event.get("messageStop", stop)
            yield {"metadata": event["metadata"] | stop} if "metadata" in event else event

    @classmethod
    def inside(cls, llm: Any) -> Any:
        copy = llm.model_copy()
        copy._client = cls(llm._client)
        return copy


_BY_CLASS_NAME = {
    "OpenAI": Provider(
        vendors.OPENAI,
        ("_get_client", "_get_aclient"),
        "api_base",
        stream_kwargs={"stream_options": {"include_usage": True}},
        own_settings_win=True,
    ),
    "OpenAIResponses": Provider(vendors.OPENAI_RESPONSES, ("_client", "_aclient"), "api_base"),
    "Anthropic": Provider(vendors.ANTHROPIC, ("_client", "_aclient")),
    "Ollama": Provider(vendors.OLLAMA, ("client", "async_client"), limit_option="num_predict"),
    "GoogleGenAI": Provider(vendors.GEMINI, private_settings="generation_config"),
    "BedrockConverse": Provider(
        replace(vendors.BEDROCK, rare_routes=("native",)), for_streaming=_KeepingStopReason.inside
    ),
    # It is not asked for a stream's usage, since it fails on the chunk that holds it.
    "LiteLLM": Provider(vendors.MANY_MODELS, address="additional_kwargs.api_base"),
}


def provider_of(llm: object) -> Provider:
    """By name, so that no provider's package has to be imported."""
    names = (cls.__name__ for cls in type(llm).__mro__ if cls.__module__.startswith("llama_index."))
    return next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), Provider())
