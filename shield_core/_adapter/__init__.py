"""The one door: all that an adapter may import beside the public names."""

from shield_core._adapter.channel import BaseChannel
from shield_core._adapter.door import (
    PER_CALL,
    Door,
    ToolDoor,
    call_options,
    checks_tools,
    is_enabled,
    migrate_parser,
    preferring,
    without_the_callers_value,
)
from shield_core._adapter.extras import needs_extra
from shield_core._loop import drivers
from shield_core._loop.channel import Channel, Model, Request
from shield_core._loop.drivers import Run
from shield_core._loop.ledger import Handover, Outcome
from shield_core._loop.probe import Probe
from shield_core._providers import bodies, formats, limits, vendors
from shield_core._providers.finish import most_telling
from shield_core._providers.logprobs import logprobs_in
from shield_core._read.tools import Tool
from shield_core._records.exchange import Delta, Reply, ToolCall, Turn
from shield_core._records.options import Route, explains_options

__all__ = [
    "PER_CALL",
    "BaseChannel",
    "Channel",
    "Delta",
    "Door",
    "Handover",
    "Model",
    "Outcome",
    "Probe",
    "Reply",
    "Request",
    "Route",
    "Run",
    "Tool",
    "ToolCall",
    "ToolDoor",
    "Turn",
    "bodies",
    "call_options",
    "checks_tools",
    "drivers",
    "explains_options",
    "formats",
    "is_enabled",
    "limits",
    "logprobs_in",
    "migrate_parser",
    "most_telling",
    "needs_extra",
    "preferring",
    "vendors",
    "without_the_callers_value",
]
