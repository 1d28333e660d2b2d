"""A scripted transport under the real drivers: no server and no framework."""

from dataclasses import replace

from shield_core._adapter import Delta, OutputSpec, ToolCall, begin, drivers
from tests.support.event_loop import run_async
from tests.support.invoices import PROMPT, Invoice
from tests.support.stepping import as_messages, model, said


def called(*arguments, name="Invoice"):
    """A reply of tool calls. Arguments that are not text count as parsed by the client."""
    calls = (ToolCall.of(f"call_{index}", name, each) for index, each in enumerate(arguments))
    return said("", "tool_calls", tuple(calls))


def answer(text, finish=None):
    """Give `text` as a call on the tool route, and as content on the others."""

    def reply(request):
        whole = called(text, name=request.wire.name) if request.route == "tool" else said(text)
        return replace(whole, finish_reason=finish or whole.finish_reason)

    return reply


def text_of(request):
    """Everything that a request adds to the caller's messages."""
    turns = (turn.replay.content if turn.replay else turn.text for turn in request.turns)
    return "\n".join([request.instructions, *turns])


class FakeModel:
    """Plays a script and keeps the requests. The route is text unless a test says otherwise."""

    def __init__(self, *replies, chunk_size=5, **facts):
        self.info = model(**{"limit_can_change": True, **facts})
        self.chunk_size = chunk_size
        self.script(*replies)

    def script(self, *replies):
        """A reply is a text, a Reply, an error to raise, or a function of the request. The last repeats."""
        self.replies, self.sent = replies, []

    @property
    def routes(self):
        return [request.route for request in self.sent]

    @property
    def texts(self):
        return list(map(text_of, self.sent))

    def ask(self, schema=Invoice, mode="sync", **options):
        return self.outcome(schema, mode, **options).unwrap()

    def outcome(self, schema=Invoice, mode="sync", **options):
        return self.results(schema, mode, **options)[-1]

    def results(self, schema=Invoice, mode="sync", **options):
        """Any snapshots, and then the outcome."""
        run = self.begin(schema, **options)
        if mode == "sync":
            return [drivers.run(run, self)]
        if mode == "stream":
            return list(drivers.stream(run, self))

        async def collect():
            if mode == "async":
                return [await drivers.arun(run, self)]
            return [each async for each in drivers.astream(run, self)]

        return run_async(collect())

    def begin(self, schema=Invoice, **options):
        return begin(OutputSpec(schema, {"route": "text", **options}), self.info, as_messages([PROMPT]))

    def call(self, request):
        self.sent.append(request)
        reply = self.replies[min(len(self.sent), len(self.replies)) - 1]
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return said(reply) if isinstance(reply, str) else reply

    def stream(self, request):
        reply = self.call(request)
        for start in range(0, len(reply.content), self.chunk_size):
            piece = reply.content[start : start + self.chunk_size]
            yield Delta(arguments=piece, calls=True) if reply.calls else Delta(piece)
        yield reply

    def publish(self, event):
        pass

    async def acall(self, request):
        return self.call(request)

    async def astream(self, request):
        for piece in self.stream(request):
            yield piece

    async def apublish(self, event):
        pass
