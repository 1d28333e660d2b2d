"""The drivers, which carry a call's requests to a channel. They decide nothing."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing

from shield_core._extract.grammar import MAX_BYTES, byte_size
from shield_core._extract.partials import Partial
from shield_core._loop.channel import Channel, Request
from shield_core._loop.ledger import Outcome
from shield_core._loop.loop import Call, Flow, Step
from shield_core._records.exchange import Delta, Reply
from shield_core._watch.events import Event, announce, only_warning


def run(call: Call, channel: Channel) -> Outcome:
    *_, outcome = stream(call, channel, streaming=False)
    assert isinstance(outcome, Outcome)
    return outcome


async def arun(call: Call, channel: Channel) -> Outcome:
    *_, outcome = [item async for item in astream(call, channel, streaming=False)]
    assert isinstance(outcome, Outcome)
    return outcome


def stream(
    call: Call, channel: Channel, *, streaming: bool = True
) -> Generator[Partial | Outcome, None, None]:
    """Yield any snapshots, and then the outcome."""
    flow, inbox = call.flow(), _Inbox(call)
    try:
        while not isinstance(step := inbox.next_step(flow), Outcome):
            if isinstance(step, Event):
                with inbox.announcing(step):
                    channel.publish(step)
            elif isinstance(step, Partial):
                yield step
            elif streaming:
                with inbox, closing(channel.stream(step)) as pieces:
                    for piece in pieces:
                        yield from inbox.take(piece)
                        if inbox.is_full:
                            break
            else:
                with inbox:
                    inbox.answer = channel.call(step)
    except BaseException as error:
        for event in inbox.last_words(error):
            with inbox.announcing(event):
                channel.publish(event)
        raise
    yield step


async def astream(
    call: Call, channel: Channel, *, streaming: bool = True
) -> AsyncGenerator[Partial | Outcome, None]:
    flow, inbox = call.flow(), _Inbox(call)
    try:
        while not isinstance(step := inbox.next_step(flow), Outcome):
            if isinstance(step, Event):
                with inbox.announcing(step):
                    await channel.apublish(step)
            elif isinstance(step, Partial):
                yield step
            elif streaming:
                with inbox:
                    async with aclosing(channel.astream(step)) as pieces:
                        async for piece in pieces:
                            for snapshot in inbox.take(piece):
                                yield snapshot
                            if inbox.is_full:
                                break
            else:
                with inbox:
                    inbox.answer = await channel.acall(step)
    except BaseException as error:
        for event in inbox.last_words(error):
            with inbox.announcing(event):
                await channel.apublish(event)
        raise
    yield step


class _Inbox:
    """What both drivers do between the flow and the channel. As a context, it holds one request's answer."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.answer: Reply | Exception | None = None
        self.has_ended = False

    def next_step(self, flow: Flow) -> Step | Outcome:
        answer, self.answer = self.answer, None
        try:
            step = flow.throw(answer) if isinstance(answer, Exception) else flow.send(answer)
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        if isinstance(step, Request):
            self.text_reader, self.arguments_reader = self.call.partial_reader(), self.call.partial_reader()
            self.pieces: list[str] = []
            self.size = 0
        return step

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Hand the flow an error that may be a rejection. One in mid-stream cannot be, and passes through."""
        if isinstance(error, Exception) and not self.size:
            self.answer = error
            return True
        return False

    @property
    def is_full(self) -> bool:
        return self.size > MAX_BYTES

    def take(self, piece: Delta | Reply) -> Iterator[Partial]:
        if isinstance(piece, Reply):
            self.answer = piece
            return
        self.pieces.append(piece.text + piece.arguments)
        self.size += byte_size(self.pieces[-1])
        if self.is_full:
            self.answer = Reply("".join(self.pieces))
        elif self.text_reader and self.arguments_reader:
            if piece.text:
                yield from self.text_reader.feed(piece.text)
            if piece.arguments:
                yield from self.arguments_reader.feed(piece.arguments)

    def announcing(self, event: Event) -> AbstractContextManager[None]:
        self.has_ended = event.name != "repair.attempt"
        announce(event, self.call.settings.listeners)
        return only_warning()

    def last_words(self, error: BaseException) -> list[Event]:
        return [] if self.has_ended else [self.call.aborted(error)]


def read_once(call: Call, reply: Reply, publish: Callable[[Event], None]) -> Outcome:
    """Run a parser's call, whose one reply is already at hand."""
    flow, inbox = call.flow(), _Inbox(call)
    while not isinstance(step := inbox.next_step(flow), Outcome):
        if isinstance(step, Event):
            with inbox.announcing(step):
                publish(step)
        else:
            inbox.answer = reply
    return step
