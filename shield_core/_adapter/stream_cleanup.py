"""Closes a provider's stream when its reader stops.

The frameworks wrap an SDK's stream in generators that do not close it, so the model would keep
writing until the garbage collector ran. A hook on the SDK's httpx client therefore records the responses
that a call opens, and those are closed when the reader stops.
"""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_opened: ContextVar[list[Any] | None] = ContextVar("opened_responses", default=None)


def _record(response: Any) -> None:
    if (responses := _opened.get()) is not None:
        responses.append(response)
        if _is_plain_json(response):
            response.read()


async def _arecord(response: Any) -> None:
    if (responses := _opened.get()) is not None:
        responses.append(response)
        if _is_plain_json(response):
            await response.aread()


def _is_plain_json(response: Any) -> bool:
    """Tell whether JSON came in place of a stream. It may be an error, which the SDK would discard."""
    return "content-length" in response.headers and "json" in response.headers.get("content-type", "")


def _add_hook(http_client: Any, hook: object) -> None:
    hooks = getattr(http_client, "event_hooks", {}).get("response")
    if hooks is not None and hook not in hooks:
        hooks.append(hook)


@contextmanager
def _recording(responses: list[Any]) -> Iterator[None]:
    token = _opened.set(responses)
    try:
        yield
    finally:
        _opened.reset(token)


def read_and_close(
    chunks: Generator[T, None, None], http_client: Any, responses: list[Any]
) -> Generator[T, None, None]:
    """Pass on `chunks`. Add each HTTP response that it opens to `responses`, and close those at the end."""
    _add_hook(http_client, _record)
    try:
        with _recording(responses):
            first = next(chunks)
        yield first
        yield from chunks
    except StopIteration:
        return
    finally:
        chunks.close()
        for response in responses:
            response.close()


async def aread_and_close(
    chunks: AsyncGenerator[T, None], http_client: Any, responses: list[Any]
) -> AsyncGenerator[T, None]:
    _add_hook(http_client, _arecord)
    try:
        while task := asyncio.current_task():
            cancellations = task.cancelling()
            with _recording(responses):
                chunk = await anext(chunks)
            # Clients read with `wait_for`, which on 3.11 drops a cancellation if a chunk is ready.
            if task.cancelling() > cancellations:
                raise asyncio.CancelledError
            yield chunk
    except StopAsyncIteration:
        return
    finally:
        await chunks.aclose()
        for response in responses:
            await response.aclose()
