"""All that differs between providers. A class that is not here has the text route."""

from dataclasses import dataclass

from shield_core._records.options import Route


@dataclass(frozen=True)
class Provider:
    routes: tuple[Route, ...]
    closes_objects: bool = False
    hides_schema: bool = False
    hides_stream_usage: bool = False  # Behind a custom base URL, unless `stream_usage` is set.
    limit_kwarg: str | None = None  # Set if the model must not be copied: a dropped copy closes its client.


_EVERY_ROUTE: tuple[Route, ...] = ("native", "tool", "json_mode", "text")
_BY_CLASS_NAME = {
    "BaseChatOpenAI": Provider(_EVERY_ROUTE, hides_stream_usage=True),
    "ChatAnthropic": Provider(("native", "tool", "text"), closes_objects=True),
    "ChatBedrockConverse": Provider(("native", "tool", "text"), closes_objects=True),
    "ChatGoogleGenerativeAI": Provider(_EVERY_ROUTE, limit_kwarg="max_output_tokens"),
    "ChatOllama": Provider(_EVERY_ROUTE, hides_schema=True),
}


def provider_of(model: object) -> Provider | None:
    """By name, so that no provider's package has to be imported."""
    names = (cls.__name__ for cls in type(model).__mro__)
    return next((_BY_CLASS_NAME[name] for name in names if name in _BY_CLASS_NAME), None)
