"""Calls that share one wrapper and one listener do not mix."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from langchain_shield.testing import ScriptedChatModel, cut, fenced, refused, tool_call, wrong_type
from llamaindex_shield.testing import ScriptedLLM
from shield_core import (
    RepairStats,
)
from tests.support import clients
from tests.support.clients import Invoice
from tests.support.event_loop import run_async


@pytest.mark.parametrize("scripted", [ScriptedChatModel, ScriptedLLM])
@pytest.mark.parametrize("concurrency", ["threads", "asyncio"])
def test_concurrent_calls(scripted, concurrency):
    values = [Invoice(vendor=f"v{n}", total=n) for n in range(200)]
    plans = [
        [[value], [fenced(value)], [cut(value), wrong_type(value), tool_call(value)], [refused()]][n % 4]
        for n, value in enumerate(values)
    ]
    replies, stats = [iter(plan) for plan in plans], RepairStats()
    wrapper = clients.wrap(
        scripted(lambda messages: next(replies[int(messages[1].content)])), include_raw=True, on_event=stats
    )
    prompts = list(map(str, range(200)))

    async def all_at_once():
        call = wrapper.ainvoke if scripted is ScriptedChatModel else lambda text: wrapper.acall(text=text)
        return await asyncio.gather(*map(call, prompts))

    with ThreadPoolExecutor(64) as pool:
        in_threads = concurrency == "threads"
        records = (
            list(pool.map(lambda text: clients.results(wrapper, "sync", text)[0], prompts))
            if in_threads
            else run_async(all_at_once())
        )
    assert [record["parsed"] for record in records] == [None if v.total % 4 == 3 else v for v in values]
    assert [record["attempts"].usage.total_tokens for record in records] == [20 * len(plan) for plan in plans]
    total = stats.total
    assert (total.first_try, total.repaired, total.reasked, total.failed) == (50, 50, 50, 50)
    assert (total.reasks, total.tokens, total.repair_tokens) == (100, 6000, 2000)
    assert (total.repairs["fence"], total.failures, total.paths) == (50, {"refusal": 50}, {"/total": 50})
