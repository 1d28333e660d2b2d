"""A stream that the caller abandons closes the provider's connection, and nothing else."""

import asyncio
import gc
from contextlib import aclosing, closing

import pytest
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import Runnable

from langchain_shield.testing import ScriptedChatModel
from tests.support import clients
from tests.support.clients import wrap
from tests.support.event_loop import run_async
from tests.support.server import Say

ENDLESS = Say('{"vendor": "' + "x" * 200, endless=True)


@pytest.fixture(
    params=[name for name in clients.CLIENTS if not name.endswith(("bedrock", "gemini", "litellm"))]
)
def any_model(request, server):
    """With the cycle collector off, which would close a forgotten stream at some later time.

    The readers of Bedrock's, Gemini's and LiteLLM's clients are out of our reach, and wait for it.
    """
    gc.disable()
    yield clients.connect(request.param, server)
    gc.enable()


def test_abandoning_closes_the_providers_stream(server, any_model):
    server.script(ENDLESS)
    events = []
    wrapper = wrap(any_model, partials=True, on_event=events.append)
    stream = wrapper.stream("go") if isinstance(wrapper, Runnable) else wrapper.stream_call(text="go")
    next(stream)
    stream.close()
    assert server.hung_up.wait(2)
    assert [(event.name, event.exception) for event in events] == [("repair.failed", "GeneratorExit")]


@pytest.mark.parametrize("how", ["close", "cancel"])
def test_abandoning_an_async_stream_closes_it(server, any_model, how):
    server.script(ENDLESS)
    wrapper = wrap(any_model, partials=True)

    async def give_up():
        stream = (
            wrapper.astream("go") if isinstance(wrapper, Runnable) else await wrapper.astream_call(text="go")
        )
        await anext(stream)
        if how == "close":
            await stream.aclose()
        else:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.05):
                    [item async for item in stream]
        return await asyncio.to_thread(server.hung_up.wait, 2)

    assert run_async(give_up())


@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_abandoning_leaves_the_applications_generator_open(mode):
    feed = (piece for piece in ['{"vendor": "A', "c", "m", "e"])

    class FedModel(ScriptedChatModel):
        def _stream(self, *args, **kwargs):
            for piece in feed:
                yield ChatGenerationChunk(message=AIMessageChunk(content=piece))

    wrapper = wrap(FedModel([]), partials=True)

    async def give_up():
        async with aclosing(wrapper.astream("go")) as stream:
            await anext(stream)

    if mode == "astream":
        run_async(give_up())
    else:
        with closing(wrapper.stream("go")) as stream:
            next(stream)
    assert list(feed) == ["c", "m", "e"]
