"""Finds out which routes a server really honours."""

from collections.abc import Generator
from typing import get_args

from shield_core._loop.routes import INSTRUCTED, sendable_routes
from shield_core._loop.spec import OutputSpec
from shield_core._loop.steps import Request, Run
from shield_core._loop.targets import parse_reply
from shield_core._providers.errors import rejection, rejects_system_role
from shield_core._providers.responses import finish_of
from shield_core._providers.schemas import wire_schema
from shield_core._providers.vendors import ModelInfo
from shield_core._types.issues import shorten
from shield_core._types.messages import Reply
from shield_core._types.options import Route
from shield_core._types.results import WORKS, FailureKind, ProbeReport

_SCHEMA = {
    "title": "Legs",
    "type": "object",
    "properties": {"count": {"type": "integer"}},
    "required": ["count"],
}


class Probe(Run[ProbeReport]):
    """Sends one small request on each route, and reports what came of each."""

    # It asks for a sentence, so a reply in JSON shows that the route was enforced.
    PROMPT = "How many legs does a spider have? Answer in a full sentence."

    def __init__(self, model: ModelInfo) -> None:
        self._model = model

    def flow(self) -> Generator[Request, Reply, ProbeReport]:
        spec, findings = OutputSpec(_SCHEMA, {}), dict[str, str]()
        wire = wire_schema(spec.validator, self._model.vendor.dialect)
        for route in get_args(Route):
            if route not in sendable_routes(self._model):
                findings[route] = "not offered by this client"
                continue
            instructions = spec.instructions() if route in INSTRUCTED else ""
            try:
                reply = yield Request(route, wire, instructions)
            except Exception as error:
                if not (rejection(error) or rejects_system_role(error)):
                    raise
                findings[route] = f"rejected: {shorten(str(error), 200)}"
            else:
                findings[route] = _finding(route, reply, spec)
        return ProbeReport(self._model.name, findings)


def _finding(route: Route, reply: Reply, spec: OutputSpec) -> str:
    result = parse_reply(reply, finish_of(reply.finish_reason), spec.context())
    if result.kind in (FailureKind.TRUNCATED, FailureKind.REFUSAL) or (result.kind and route == "text"):
        return f"failed: {result.kind}"
    needed_repair = any(repair.code != "reasoning" for repair in result.repairs)
    kept_promise = {
        "native": not result.kind and not needed_repair,
        "tool": not result.kind and bool(reply.calls),
        "json_mode": result.json is not None and not needed_repair,
        "text": True,
    }
    return WORKS if kept_promise[route] else "ignored"
