"""A format that the caller has set on a client, under each name that clients have for one."""

from collections.abc import Mapping
from typing import Any

from shield_core._providers.bodies import at
from shield_core._records.options import Route

_PLACES = (
    *("response_format", "format", "text.format", "output_config.format", "output_config.textFormat"),
    *("outputConfig.textFormat", "response_json_schema", "response_schema", "response_mime_type"),
)
_JSON_MODE = ("json", "application/json", {"type": "json_object"})
_TEXT = ("text/plain", {"type": "text"})


def route_set_in(settings: Mapping[str, Any]) -> Route | None:
    holders = (settings, settings.get("extra_body"), settings.get("generation_config"))
    formats = [found for holder in holders for place in _PLACES if (found := at(holder, place))]
    if not formats:
        return None
    if all(each in _TEXT for each in formats):
        return "text"
    return "json_mode" if all(each in (*_JSON_MODE, *_TEXT) for each in formats) else "native"
