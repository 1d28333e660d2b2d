"""Finding out which routes a server really honours."""

from collections.abc import Generator
from dataclasses import dataclass

from shield_core._extract.decode import shorten
from shield_core._loop.channel import Channel, Model, Request
from shield_core._loop.replies import read_reply
from shield_core._loop.routes import INSTRUCTED
from shield_core._prompt.brief import Brief
from shield_core._providers.rejections import rejection
from shield_core._providers.wire import wire_schema
from shield_core._read.reader import Reader
from shield_core._records import html
from shield_core._records.exchange import Reply
from shield_core._records.options import Route, Settings
from shield_core._records.verdict import FailureKind

# The prompt invites a sentence, so that JSON in reply is the route's doing.
PROMPT = "How many legs does a spider have? Answer in a full sentence."
_SCHEMA = {
    "title": "Legs",
    "type": "object",
    "properties": {"count": {"type": "integer"}},
    "required": ["count"],
}
_ROUTES: tuple[Route, ...] = ("native", "tool", "json_mode", "text")
_WORKS = "works"


@dataclass(frozen=True)
class ProbeReport:
    """What `probe` found. `findings` has "works" for each route that does, and the reason for each other."""

    model: str
    findings: dict[str, str]

    @property
    def working(self) -> list[str]:
        """The routes that work, best first."""
        return [route for route, finding in self.findings.items() if finding == _WORKS]

    def __str__(self) -> str:
        return "\n".join(f"{route:<10} {finding}" for route, finding in self.findings.items())

    def _repr_html_(self) -> str:
        return html.table(("route", self.model), self.findings.items())


def _flow(model: Model, report: ProbeReport) -> Generator[Request, Reply | Exception, None]:
    reader = Reader(_SCHEMA, Settings())
    for route in _ROUTES:
        if route not in model.sendable:
            report.findings[route] = "not offered by this client"
            continue
        instructions = Brief(reader).instructions() if route in INSTRUCTED else ""
        answer = yield Request(route, wire_schema(reader.contract), instructions)
        if isinstance(answer, Reply):
            report.findings[route] = _finding(route, answer, reader)
        elif rejection(answer):
            report.findings[route] = f"rejected: {shorten(str(answer), 200)}"
        else:
            raise answer


def _finding(route: Route, reply: Reply, reader: Reader) -> str:
    reading = read_reply(reader, reader.judge(), reply)
    if reading.kind in (FailureKind.TRUNCATED, FailureKind.REFUSAL) or (reading.kind and route == "text"):
        return f"failed: {reading.kind}"
    needed_repair = any(repair.code != "reasoning" for repair in reading.repairs)
    kept_promise = {
        "native": not reading.kind and not needed_repair,
        "tool": not reading.kind and bool(reply.calls),
        "json_mode": reading.json is not None and not needed_repair,
        "text": True,
    }
    return _WORKS if kept_promise[route] else "ignored"


def probe(model: Model, channel: Channel) -> ProbeReport:
    flow = _flow(model, report := ProbeReport(model.name, {}))
    request = next(flow, None)
    while request:
        try:
            request = _send(flow, channel.call(request))
        except Exception as error:
            request = _send(flow, error)
    return report


async def aprobe(model: Model, channel: Channel) -> ProbeReport:
    flow = _flow(model, report := ProbeReport(model.name, {}))
    request = next(flow, None)
    while request:
        try:
            request = _send(flow, await channel.acall(request))
        except Exception as error:
            request = _send(flow, error)
    return report


def _send(flow: Generator[Request, Reply | Exception, None], answer: Reply | Exception) -> Request | None:
    try:
        return flow.send(answer)
    except StopIteration:
        return None
