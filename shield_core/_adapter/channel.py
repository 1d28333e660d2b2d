"""What the channels of both frameworks do alike."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Protocol

from shield_core._adapter import hangup
from shield_core._loop.channel import Request
from shield_core._providers.raised import raise_hidden_error, reply_in
from shield_core._records.exchange import Delta, Reply


class Gatherer(Protocol):
    """Builds one reply from a framework's chunks."""

    def add(self, chunk: Any) -> Delta: ...
    def reply(self) -> Reply: ...


class BaseChannel:
    """A subclass gets its framework's output. This class reads it, and sees that streams end."""

    def to_reply(self, output: Any) -> Reply:
        raise NotImplementedError

    def gatherer(self) -> Gatherer:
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
        """The httpx client that the provider's SDK sends with, if it is known."""

    def call(self, request: Request) -> Reply:
        try:
            return self.to_reply(self.invoke(request))
        except Exception as error:
            return _reply_or_raise(error)

    async def acall(self, request: Request) -> Reply:
        try:
            return self.to_reply(await self.ainvoke(request))
        except Exception as error:
            return _reply_or_raise(error)

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        gatherer, responses = self.gatherer(), list[Any]()

        def deltas() -> Generator[Delta, None, None]:
            yield from (_gathered(gatherer, chunk) for chunk in self.chunks(request))

        try:
            yield from hangup.read(deltas(), self.http_client(is_async=False), responses)
            raise_hidden_error(None, responses)
            reply = gatherer.reply()
        except Exception as error:
            reply = _reply_or_raise(error, gatherer, responses)
        yield reply

    async def astream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        gatherer, responses = self.gatherer(), list[Any]()

        async def deltas() -> AsyncGenerator[Delta, None]:
            async for chunk in await self.achunks(request):
                yield _gathered(gatherer, chunk)

        try:
            async with aclosing(hangup.aread(deltas(), self.http_client(is_async=True), responses)) as pieces:
                async for piece in pieces:
                    yield piece
            raise_hidden_error(None, responses)
            reply = gatherer.reply()
        except Exception as error:
            reply = _reply_or_raise(error, gatherer, responses)
        yield reply


def _gathered(gatherer: Gatherer, chunk: Any) -> Delta:
    delta = gatherer.add(chunk)
    delta.raw = chunk
    return delta


def _reply_or_raise(
    error: Exception, gatherer: Gatherer | None = None, responses: Sequence[Any] = ()
) -> Reply:
    if (reply := reply_in(error)) is None:
        raise_hidden_error(error, responses)
        raise error
    if gatherer is None:
        return reply
    so_far = gatherer.reply()  # The error holds all of the text, or only its last piece.
    text = reply.text if reply.text.startswith(so_far.text) else so_far.text + reply.text
    return replace(reply, text=text, usage=so_far.usage if reply.usage.partial else reply.usage)
