"""The internal API that the framework adapters import, beside the public names."""

from shield_core._adapter import drivers
from shield_core._adapter.drivers import Transport
from shield_core._adapter.entry import (
    PER_CALL,
    begin,
    call_options,
    is_enabled,
    needs_extra,
    preferring,
    refuse_grounded,
    with_safety_options,
)
from shield_core._adapter.extractor import USUAL_CONCURRENCY, ChunkSize, DocumentSpec, Sender, is_blank
from shield_core._adapter.probe import Probe
from shield_core._loop.outcome import Outcome
from shield_core._loop.spec import OutputSpec, passthrough_options
from shield_core._loop.steps import Request, Run
from shield_core._loop.tools import CheckedToolCalls
from shield_core._pickles import keep_names_stable, migrate_parser, set_module
from shield_core._providers import client_settings, responses, vendors
from shield_core._providers.responses import logprobs_in, most_telling
from shield_core._providers.streamed_calls import CallAccumulator
from shield_core._providers.vendors import ModelInfo
from shield_core._read.tool_arguments import Tool
from shield_core._types.caching import cached_per_object
from shield_core._types.messages import Delta, Finish, Message, Reply, ToolCall, Turn
from shield_core._types.options import Route, explains_options

__all__ = [
    "PER_CALL",
    "USUAL_CONCURRENCY",
    "CallAccumulator",
    "CheckedToolCalls",
    "ChunkSize",
    "Delta",
    "DocumentSpec",
    "Finish",
    "Message",
    "ModelInfo",
    "Outcome",
    "OutputSpec",
    "Probe",
    "Reply",
    "Request",
    "Route",
    "Run",
    "Sender",
    "Tool",
    "ToolCall",
    "Transport",
    "Turn",
    "begin",
    "cached_per_object",
    "call_options",
    "client_settings",
    "drivers",
    "explains_options",
    "is_blank",
    "is_enabled",
    "keep_names_stable",
    "logprobs_in",
    "migrate_parser",
    "most_telling",
    "needs_extra",
    "passthrough_options",
    "preferring",
    "refuse_grounded",
    "responses",
    "set_module",
    "vendors",
    "with_safety_options",
]

OutputSpec.__module__ = __name__  # The pickle of a parser names it.
