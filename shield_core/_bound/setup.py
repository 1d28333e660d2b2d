"""What an adapter needs in order to set up calls."""

from typing import Any

from shield_core._bound.limits import warn_if_too_small
from shield_core._bound.routes import usable_routes
from shield_core._exchange import Model
from shield_core._options import settings_from
from shield_core._read.reader import Reader

PER_CALL = ("context", "session_id", "source")
PARSER_MODEL = Model(can_be_asked=False, own_format=True)


def checked_reader(schema: Any, options: Any, model: Model) -> Reader:
    """Raise or warn now about whatever would spoil every call."""
    reader = Reader(schema, settings_from(options))
    if reader.settings.enabled:
        usable_routes(model, reader.contract, reader.settings.route)
        warn_if_too_small(model, reader.contract)
    return reader
