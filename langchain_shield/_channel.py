"""What every line from the loop into LangChain has in common."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass

from langchain_core.callbacks import adispatch_custom_event, dispatch_custom_event
from langchain_core.runnables import RunnableConfig

from langchain_shield._chunks import Gatherer
from langchain_shield._messages import reply_in, to_reply
from shield_core._adapter import hangup
from shield_core._loop.channel import Request
from shield_core._records.exchange import Delta, Reply
from shield_core._watch.events import Event


@dataclass
class LangChainChannel:
    """Turns what a subclass gets from LangChain into replies, and events into custom events."""

    config: RunnableConfig

    def invoke(self, request: Request) -> object:
        raise NotImplementedError

    async def ainvoke(self, request: Request) -> object:
        return self.invoke(request)

    def chunks(self, request: Request) -> Iterator[object]:
        yield self.invoke(request)

    async def achunks(self, request: Request) -> AsyncIterator[object]:
        yield await self.ainvoke(request)

    def call(self, request: Request) -> Reply:
        try:
            return to_reply(self.invoke(request))
        except Exception as error:
            if reply := reply_in(error):
                return reply
            raise

    async def acall(self, request: Request) -> Reply:
        try:
            return to_reply(await self.ainvoke(request))
        except Exception as error:
            if reply := reply_in(error):
                return reply
            raise

    def stream(self, request: Request) -> Generator[Delta | Reply, None, None]:
        gatherer, reply = Gatherer(), None
        try:
            with closing(hangup.read(self.chunks(request))) as chunks:
                yield from map(gatherer.add, chunks)
        except Exception as error:
            if not (reply := gatherer.reply_despite(error)):
                raise
        yield reply or gatherer.reply()

    async def astream(self, request: Request) -> AsyncGenerator[Delta | Reply, None]:
        gatherer, reply = Gatherer(), None
        try:
            async with aclosing(hangup.aread(self.achunks(request))) as chunks:
                async for chunk in chunks:
                    yield gatherer.add(chunk)
        except Exception as error:
            if not (reply := gatherer.reply_despite(error)):
                raise
        yield reply or gatherer.reply()

    @property
    def is_inside_run(self) -> bool:
        return getattr(self.config.get("callbacks"), "parent_run_id", None) is not None

    def publish(self, event: Event) -> None:
        if self.is_inside_run:
            dispatch_custom_event(event.name, event, config=self.config)

    async def apublish(self, event: Event) -> None:
        if self.is_inside_run:
            await adispatch_custom_event(event.name, event, config=self.config)
