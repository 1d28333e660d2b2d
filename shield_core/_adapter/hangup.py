"""Ending a provider's stream when its reader walks away.

The frameworks wrap an SDK's stream in generators that do not pass a close on, and some SDKs' streams
hold themselves in a cycle. The model would go on writing until the cycle collector happened to run.
So these readers note the nested generators once the stream is flowing, and close each of them.
"""

import asyncio
import gc
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import suppress
from types import AsyncGeneratorType, FrameType, GeneratorType
from typing import Any, TypeVar

T = TypeVar("T")


def _layers(outermost: object, kind: type) -> list[Any]:
    """A suspended generator, and those that it is reading from."""
    found = [outermost]
    for each in found:
        if isinstance(each, kind | FrameType):
            held = gc.get_referents(each)
            found += [inner for inner in held if isinstance(inner, kind) and inner not in found]
            found += [frame for frame in held if isinstance(frame, FrameType) and isinstance(each, kind)]
    return [each for each in found if isinstance(each, kind)]


def read(chunks: Iterator[T]) -> Generator[T, None, None]:
    layers: list[Any] = []
    try:
        for chunk in chunks:
            layers = layers or _layers(chunks, GeneratorType)
            yield chunk
        layers = []  # It ended by itself, and what it held may be someone else's.
    finally:
        for layer in layers:
            layer.close()


async def aread(chunks: AsyncIterator[T]) -> AsyncGenerator[T, None]:
    layers: list[Any] = []
    try:
        while task := asyncio.current_task():
            cancellations = task.cancelling()
            chunk = await anext(chunks)
            layers = layers or _layers(chunks, AsyncGeneratorType)
            # Clients read with `wait_for`, which on 3.11 drops a cancellation if a chunk is ready.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError
            yield chunk
    except StopAsyncIteration:
        layers = []
    finally:
        for layer in layers:
            with suppress(RuntimeError):  # It is already closing itself.
                await layer.aclose()
