"""Carries a call's requests to a framework and the replies back, sync or async. It decides nothing."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, closing, nullcontext
from dataclasses import replace
from typing import Any, Generic, Protocol, TypeVar, cast

from shield_core._adapter.stream_cleanup import aread_and_close, read_and_close
from shield_core._loop.steps import Action, Preview, Request, Run, Step, refuse_async
from shield_core._parse.grammar import MAX_BYTES, byte_size
from shield_core._providers.error_replies import raise_hidden_error, reply_in
from shield_core._report.events import Event, announce, only_warning
from shield_core._types.messages import Delta, Reply

T = TypeVar("T")


class ChunkAccumulator(Protocol):
    """Builds one reply from a framework's chunks."""

    def add(self, chunk: Any) -> Delta: ...
    def reply(self) -> Reply: ...


class Transport:
    """Sends one call's requests. Each adapter supplies the methods that touch its framework.

    A driver uses `call`, `stream` and `publish`, or their async versions. A stream ends with the whole reply.
    """

    slots: Any = nullcontext()  # A semaphore, if this call shares a limit on requests with others.

    def to_reply(self, output: Any) -> Reply:
        raise NotImplementedError

    def accumulator(self) -> ChunkAccumulator:
        raise NotImplementedError

    def invoke(self, request: Request) -> Any:
        raise NotImplementedError

    async def ainvoke(self, request: Request) -> Any:
        return self.invoke(request)

    def chunks(self, request: Request) -> Iterator[Any]:
        raise NotImplementedError

    async def achunks(self, request: Request) -> AsyncIterator[Any]:
        raise NotImplementedError

    def http_client(self, *, is_async: bool) -> Any:
        """Return the httpx client that the provider's SDK sends with, if it is known."""

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        """Note or amend each reply, whether it came whole, in chunks or as an error."""
        return reply

    def publish(self, event: Event) -> None:
        """Tell the framework's own listeners of an event."""

    async def apublish(self, event: Event) -> None:
        self.publish(event)

    def call(self, request: Request) -> Reply:
        try:
            with self.slots:
                reply = self.to_reply(self.invoke(request))
        except Exception as error:
            reply = _reply_or_raise(error)
        return self.on_reply(request, reply)

    async def acall(self, request: Request) -> Reply:
        try:
            async with self.slots:
                reply = self.to_reply(await self.ainvoke(request))
        except Exception as error:
            reply = _reply_or_raise(error)
        return self.on_reply(request, reply)

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        accumulator, responses = self.accumulator(), list[Any]()

        def deltas() -> Generator[Delta, None, None]:
            yield from (_accumulate(accumulator, chunk) for chunk in self.chunks(request))

        try:
            yield from read_and_close(deltas(), self.http_client(is_async=False), responses)
            raise_hidden_error(None, responses)
            reply = accumulator.reply()
        except Exception as error:
            reply = _reply_or_raise(error, accumulator, responses)
        yield self.on_reply(request, reply)

    async def astream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        accumulator, responses = self.accumulator(), list[Any]()

        async def deltas() -> AsyncGenerator[Delta, None]:
            async for chunk in await self.achunks(request):
                yield _accumulate(accumulator, chunk)

        try:
            async with aclosing(
                aread_and_close(deltas(), self.http_client(is_async=True), responses)
            ) as pieces:
                async for piece in pieces:
                    yield piece
            raise_hidden_error(None, responses)
            reply = accumulator.reply()
        except Exception as error:
            reply = _reply_or_raise(error, accumulator, responses)
        yield self.on_reply(request, reply)


def _accumulate(accumulator: ChunkAccumulator, chunk: Any) -> Delta:
    delta = accumulator.add(chunk)
    delta.raw = chunk
    return delta


def _reply_or_raise(
    error: Exception, accumulator: ChunkAccumulator | None = None, responses: Sequence[Any] = ()
) -> Reply:
    """Return the reply that the error stands for, with what was streamed before it, or else raise."""
    if (reply := reply_in(error)) is None:
        raise_hidden_error(error, responses)
        raise error
    if accumulator is None:
        return reply
    so_far = accumulator.reply()  # The error holds all of the text, or only its last piece.
    text = reply.text if reply.text.startswith(so_far.text) else so_far.text + reply.text
    return replace(reply, text=text, usage=so_far.usage if reply.usage.partial else reply.usage)


def run(call: Run[T], transport: Transport) -> T:
    *_, outcome = stream(call, transport, streaming=False)
    return cast(T, outcome)


async def arun(call: Run[T], transport: Transport) -> T:
    *_, outcome = [item async for item in astream(call, transport, streaming=False)]
    return cast(T, outcome)


def stream(
    call: Run[T], transport: Transport, *, streaming: bool = True
) -> Generator[Preview | T, None, None]:
    """Yield any previews, and then the outcome."""
    refuse_async(call.checks)
    stepper = _Stepper(call)
    try:
        for step in stepper.steps():
            if isinstance(step, Event):
                with stepper.announcing(step):
                    transport.publish(step)
            elif isinstance(step, Action):
                stepper.answer = step.run()
            elif not isinstance(step, Request):
                yield step
            elif streaming:
                with stepper, closing(transport.stream(step)) as pieces:
                    for piece in pieces:
                        yield from stepper.take(piece)
                        if stepper.is_full:
                            break
            else:
                with stepper:
                    stepper.answer = transport.call(step)
    except BaseException as error:
        if event := stepper.final_event(error):
            with stepper.announcing(event):
                transport.publish(event)
        raise


async def astream(
    call: Run[T], transport: Transport, *, streaming: bool = True
) -> AsyncGenerator[Preview | T, None]:
    stepper = _Stepper(call)
    try:
        for step in stepper.steps():
            if isinstance(step, Event):
                with stepper.announcing(step):
                    await transport.apublish(step)
            elif isinstance(step, Action):
                stepper.answer = await step.arun()
            elif not isinstance(step, Request):
                yield step
            elif streaming:
                with stepper:
                    async with aclosing(transport.astream(step)) as pieces:
                        async for piece in pieces:
                            for snapshot in stepper.take(piece):
                                yield snapshot
                            if stepper.is_full:
                                break
            else:
                with stepper:
                    stepper.answer = await transport.acall(step)
    except BaseException as error:
        if event := stepper.final_event(error):
            with stepper.announcing(event):
                await transport.apublish(event)
        raise


class _Stepper(Generic[T]):
    """Advances a flow for either driver. `with stepper:` surrounds one request, and catches its error."""

    def __init__(self, call: Run[T]) -> None:
        self.call, self._flow = call, call.flow()
        self.answer: Any = None
        self.has_ended = False

    def steps(self) -> Iterator[Step | T]:
        """Yield the flow's steps, and last its outcome."""
        try:
            while True:
                answer, self.answer = self.answer, None
                yield self._flow.throw(answer) if isinstance(answer, Exception) else self._flow.send(answer)
        except StopIteration as end:
            self.has_ended = True
            yield end.value

    def __enter__(self) -> None:
        self.pieces: list[str] = []
        self.size = 0

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Pass an error to the flow, which may try another route. One in mid-stream goes to the caller."""
        if isinstance(error, Exception) and not self.size:
            self.answer = error
            return True
        return False

    @property
    def is_full(self) -> bool:
        return self.size > MAX_BYTES

    def take(self, piece: Delta | Reply) -> Iterable[Preview]:
        """Record a piece of a stream, and return what to show of it."""
        if isinstance(piece, Reply):
            self.answer = piece
            return ()
        self.pieces.append(piece.text + piece.arguments)
        self.size += byte_size(self.pieces[-1])
        if self.is_full:
            self.answer = Reply("".join(self.pieces))
            return ()
        return self.call.preview(piece)

    def announcing(self, event: Event) -> AbstractContextManager[None]:
        """Tell the listeners of an event. Return a context in which the framework can safely be told."""
        self.has_ended = event.name != "repair.attempt"
        announce(event, self.call.listeners)
        return only_warning()

    def final_event(self, error: BaseException) -> Event | None:
        self._flow.close()  # It may have work under way, which must stop and be counted.
        return None if self.has_ended else self.call.aborted(error)
