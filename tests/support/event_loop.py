"""One event loop for all tests, since async clients keep their connections in it."""

import asyncio

_LOOP = asyncio.new_event_loop()


def run_async(coroutine):
    # Not asyncio.Runner, which in Python 3.11 takes the repr of each result, at 30 ms for an agent's history.
    return _LOOP.run_until_complete(coroutine)
