"""Running a call as one LangChain run, so that callbacks, tracing and astream_events see it."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from typing import Any, cast

from langchain_core.runnables import Runnable, RunnableConfig

from shield_core._adapter import Channel, Outcome, Run, drivers

Begin = Callable[[RunnableConfig], tuple[Run[Outcome], Channel]]
Present = Callable[[Outcome], Any]


def streamed_run(
    runnable: Runnable[Any, Any],
    shown_input: Any,
    config: RunnableConfig | None,
    begin: Begin,
    present: Present,
) -> Iterator[Any]:
    # LangChain does not close the generator that it is given, so this does.
    with ExitStack() as stack:

        def results(_: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            steps = stack.enter_context(closing(drivers.stream(*begin(config))))
            return (present(step) if isinstance(step, Outcome) else step for step in steps)

        yield from runnable._transform_stream_with_config(iter([shown_input]), results, config)


async def astreamed_run(
    runnable: Runnable[Any, Any],
    shown_input: Any,
    config: RunnableConfig | None,
    begin: Begin,
    present: Present,
) -> AsyncGenerator[Any, None]:
    async with AsyncExitStack() as stack:

        async def inputs() -> AsyncIterator[Any]:
            yield shown_input

        async def results(
            _: AsyncIterator[Any], run_manager: Any, config: RunnableConfig
        ) -> AsyncIterator[Any]:
            async for step in await stack.enter_async_context(aclosing(drivers.astream(*begin(config)))):
                yield present(step) if isinstance(step, Outcome) else step

        run = runnable._atransform_stream_with_config(inputs(), results, config)
        async with aclosing(cast(AsyncGenerator[Any, None], run)):
            async for result in run:
                yield result
