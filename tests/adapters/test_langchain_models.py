"""LangChain models that hide a part of their reply, or stream without being asked."""

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_openai import OpenAI

from langchain_shield import RunnableWithRepair, ShieldRefusalError, ShieldTruncationError, shield
from langchain_shield.testing import ScriptedChatModel, tool_call
from tests.support import clients
from tests.support.clients import BAD, GOOD, INVOICE, MODES, Invoice
from tests.support.event_loop import run_async
from tests.support.server import Say, answer


@pytest.mark.parametrize("mode", MODES)
def test_completion_model_keeps_its_finish_reason(server, mode):
    model = OpenAI(model="m", base_url=server.url, api_key="key", max_tokens=100, max_retries=0)
    server.script(Say("12", "length"), "1250")
    record = clients.ask(model, int, mode, include_raw=True)
    assert (record["parsed"], [body.limits for body in server.sent]) == (1250, [{100}, {200}])
    assert record["attempts"].usage.total_tokens == (0 if "stream" in mode else 20)
    server.script(Say(GOOD, "content_filter"))
    with pytest.raises(ShieldRefusalError):
        clients.ask(model, mode=mode)


@pytest.mark.parametrize("mode", MODES)
def test_model_that_always_streams(server, mode):
    model = clients.connect("lc-openai", server).model_copy(update={"streaming": True})
    server.script(answer(GOOD))
    assert clients.ask(model, mode=mode, route="tool") == INVOICE


def test_hidden_streaming_does_not_close_an_unknown_models_arguments():
    model = ScriptedChatModel([tool_call('{"total": 5, "vendor": "Ac')])
    extract = RunnableWithRepair(model, Invoice, route="tool", max_repairs=0)

    async def watch():
        return [event async for event in RunnableLambda(extract.ainvoke).astream_events("x")]

    with pytest.raises(ShieldTruncationError):
        run_async(watch())


def test_bound_model_reaches_its_fallback():
    first, second = (shield(ScriptedChatModel([reply]), max_repairs=0) for reply in (BAD, GOOD))
    model = first.bind(stop=["END"]).with_fallbacks([second])
    assert model.with_structured_output(Invoice).invoke("x") == INVOICE


def test_oversized_stream_still_gives_a_record():
    model = ScriptedChatModel([" " * 2**25], chunk_size=2**23)
    assert clients.ask(model, mode="stream", include_raw=True)["parsing_error"].last_error.kind == "too_large"
