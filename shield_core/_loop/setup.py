"""What an adapter needs in order to set up calls."""

from typing import Any

from shield_core._loop.channel import Model
from shield_core._loop.limits import warn_if_too_small
from shield_core._loop.routes import usable_routes
from shield_core._prompt.brief import Brief
from shield_core._read.reader import Reader
from shield_core._records.options import settings_from

PER_CALL = ("context", "session_id", "source")
PARSER_MODEL = Model(can_be_asked=False, own_format=True)


def checked_reader(schema: Any, options: Any, model: Model) -> Reader:
    """Raise or warn now about whatever would spoil every call."""
    reader = Brief(Reader(schema, settings_from(options))).reader
    if reader.settings.enabled:
        usable_routes(model, reader.contract, reader.settings.route)
        warn_if_too_small(model, reader.contract)
    return reader
