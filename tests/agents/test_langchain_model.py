"""`shield(model)` passes for its model."""

import copy
import pickle

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache
from langchain_core.messages import HumanMessage
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field

from langchain_shield import RunnableWithRepair, ShieldExtractor, shield
from langchain_shield.testing import ScriptedChatModel, tool_call
from shield_core._adapter import OutputSpec
from tests.agents.test_langchain_history import DONE, PAID, lots, pay
from tests.support.agents import ASK, Bank, start_agent
from tests.support.clients import connect
from tests.support.event_loop import run_async
from tests.support.invoices import BAD, GOOD, INVOICE, MODES, Invoice
from tests.support.server import Body, Say, answer, found


@pytest.mark.parametrize("client", ["lc-openai", "lc-anthropic", "lc-gemini", "lc-ollama"])
def test_class_and_settings(server, client):
    model = connect(client, server)
    shielded = shield(model)
    assert isinstance(shielded, type(model)) and isinstance(shield(model.with_retry()), type(model))
    assert (shielded.temperature, shielded.profile) == (model.temperature, model.profile)
    assert shielded.model_copy(update={"temperature": 0.25}).temperature == 0.25 != model.temperature


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("error:.*PromptCachingMiddleware")
def test_prompt_caching_stays_on(server, mode):
    marks = []
    for host, replies in [("stock", [pay(), DONE]), ("model", [lots(), pay(), DONE])]:
        server.script(*replies)
        settings = {"middleware": [AnthropicPromptCachingMiddleware()], "system_prompt": "Keep the books."}
        start_agent(connect("lc-anthropic", server), Bank().tools, mode, host, **settings).ask(ASK)
        marks += [len(found(body, "cache_control")) for body in server.sent]
    assert marks == [marks[0]] * 5 and marks[0]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("host", ["model", "middleware"])
def test_strict_mode_stays_on(server, host, mode):
    model, requests = connect("lc-openai", server, model="gpt-4o"), []
    for each, replies in [("stock", [pay(), GOOD]), (host, [pay(), BAD, GOOD])]:
        server.script(*replies)
        assert (
            start_agent(model, Bank().tools[:1], mode, each, response_format=Invoice).ask(ASK).value
            == INVOICE
        )
        requests += [(body["tools"], body["response_format"]) for body in server.sent]
    assert requests == [requests[0]] * 5 and found(requests[0][0], "strict") == [True]


def test_token_counts(server):
    server.script(Body({"input_tokens": 42}))
    assert shield(connect("lc-anthropic", server)).get_num_tokens_from_messages([HumanMessage(ASK)]) == 42
    model = connect("lc-openai", server, custom_get_token_ids=lambda text: [7] * len(text))
    assert (shield(model).get_num_tokens("abc"), shield(model).get_token_ids("a")) == (3, [7])


def test_generate_does_not_give_one_models_cached_reply_to_another(server):
    server.script(lambda body: body["model"])
    set_llm_cache(InMemoryCache())
    try:
        for name in ("small", "large", "small"):
            model = shield(connect("lc-openai", server, model=name))
            assert model.generate([[HumanMessage("Hi")]]).generations[0][0].text == name
            assert run_async(model.agenerate([[HumanMessage("Hi")]])).generations[0][0].text == name
    finally:
        set_llm_cache(None)
    assert len(server.sent) == 2


def test_version_3_events(server):
    model = shield(connect("lc-openai", server))
    server.script("Hello there.", lots(), pay())
    assert "".join(model.stream_events("Hi", version="v3").text) == "Hello there."
    message = model.bind_tools(Bank().tools).stream_events(ASK, version="v3").output
    assert [call["args"] for call in message.tool_calls] == [{"amount": 1250}]


def test_structured_output_beside_tools(server):
    model = shield(connect("lc-openai", server, model="gpt-4o"))
    extract = model.with_structured_output(Invoice, tools=Bank().tools[:1], include_raw=True, strict=True)
    server.script(lots(), pay(), BAD, GOOD)
    call, answer = extract.invoke(ASK), extract.invoke(ASK)
    assert (call["parsed"], call["raw"].tool_calls[0]["args"]) == (None, {"amount": 1250})
    assert answer["parsed"] == INVOICE


def test_configurable_fields(server):
    model = shield(connect("lc-openai", server)).configurable_fields(model_name=ConfigurableField("name"))
    server.script(BAD, GOOD)
    assert model.with_structured_output(Invoice).invoke(ASK, {"configurable": {"name": "other"}}) == INVOICE
    assert [body["model"] for body in server.sent] == ["other"] * 2


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_copy_is_still_shielded(duplicate):
    replies = [tool_call({"amount": "lots"}, "pay"), tool_call({"amount": 1250}, "pay"), DONE]
    model, bank = duplicate(shield(ScriptedChatModel(replies), max_repairs=1)), Bank()
    assert isinstance(model, ScriptedChatModel) and model.options == {"max_repairs": 1}
    assert len(create_agent(model, bank.tools).invoke({"messages": [ASK]})["messages"]) == 4
    assert bank.ran == PAID


def test_real_client_copies_and_keeps_its_key_out_of_sight():
    model = shield(ChatOpenAI(model="m", api_key="sk-secret", base_url="http://127.0.0.1:1"))
    assert type(copy.copy(model)) is type(model.model_copy()) is type(model)
    assert "sk-secret" not in repr(model) + str(model.to_json())


@pytest.mark.parametrize(
    ("tools", "schema", "replies"),
    [
        (Bank().tools, None, [pay(), DONE]),
        (Bank().tools, Invoice, [pay(), answer(GOOD)]),
        ([], ProviderStrategy(Invoice), [GOOD]),
    ],
)
def test_agents_step_adds_no_run_to_the_trace(server, tools, schema, replies):
    async def names(model):
        server.script(*replies)
        events = create_agent(model, tools, response_format=schema).astream_events({"messages": [ASK]})
        return [each["name"] async for each in events if each["event"].endswith("_start")]

    model = connect("lc-openai", server)
    assert run_async(names(shield(model))) == run_async(names(model))


@pytest.mark.parametrize("host", ["middleware", "model"])
def test_an_agent_builds_its_spec_once(server, host, monkeypatch):
    server.script(answer(GOOD))
    agent = start_agent(connect("lc-openai", server), Bank().tools, host=host, response_format=Invoice)
    agent.ask(ASK)
    monkeypatch.delattr(OutputSpec, "__init__")
    assert agent.ask(ASK).value == INVOICE


def test_a_change_to_a_tool_or_a_limit_holds_from_the_next_step(server):
    class Small(BaseModel):
        amount: int = Field(lt=1000)

    bank, model = Bank(), connect("lc-openai", server)
    tool = StructuredTool.from_function(bank.pay)
    agent = start_agent(model, [tool], host="middleware")
    large, small = (Say(calls=(("pay", f'{{"amount": {amount}}}'),)) for amount in (1250, 125))
    server.script(large, DONE)
    agent.ask(ASK)
    tool.args_schema, model.max_tokens = Small, 300
    server.script(Say(calls=(("pay", '{"amount": 1'),), finish="length"), large, small, DONE)
    assert "Error" not in str(agent.ask(ASK).messages)
    assert (bank.ran, server.sent[1].limits) == ([("pay", 1250), ("pay", 125)], {600})


@pytest.mark.parametrize("host", ["middleware", "model"])
@pytest.mark.parametrize(
    "bind",
    [
        lambda model: model.with_config(tags=["nostream"]),
        lambda model: model.bind_tools(Bank().tools[2:], tool_choice="balance"),
        lambda model: model.with_fallbacks([model]),
    ],
    ids=["config", "tools", "fallbacks"],
)
def test_model_with_bindings_acts_as_in_a_stock_agent(server, host, bind):
    def run(host):
        server.script(pay(), DONE)
        turn = start_agent(bind(connect("lc-openai", server)), Bank().tools, "stream", host).ask(ASK)
        return server.sent, "".join(turn.streamed)

    assert run(host) == run("stock")


def test_new_tools_replace_an_earlier_tool_choice_and_keep_other_settings(server):
    first = (
        shield(connect("lc-openai", server)).bind(seed=7).bind_tools(Bank().tools[2:], tool_choice="balance")
    )
    server.script(pay())
    first.bind_tools(Bank().tools[:1]).invoke(ASK)
    (body,) = server.sent
    assert (body.tools, body.get("tool_choice"), body["seed"]) == (["pay"], None, 7)


def test_an_address_that_is_set_later_counts(server):
    model = connect("lc-litellm", server)
    model.api_base = None
    runnable = RunnableWithRepair(model, Invoice)
    model.api_base = server.url  # A local server may report a truncated reply as "stop".
    server.script(Say('{"vendor": "Acme", "total": 12}', usage=(7, 100)), GOOD)
    assert runnable.invoke(ASK) == INVOICE


def test_a_route_that_does_not_exist_raises_before_any_call(server):
    model = shield(connect("lc-anthropic", server), route="json_mode")
    with pytest.raises(ValueError, match="no 'json_mode' route"):
        model.with_structured_output(Invoice, tools=Bank().tools, include_raw=True)


def test_an_extractor_takes_no_call_to_a_bound_tool_for_its_value(server):
    server.script(Say(calls=(("pay", '{"vendor": "Other", "total": 1}'),)), GOOD)
    model = connect("lc-openai", server).bind_tools(Bank().tools)
    assert ShieldExtractor(model, Invoice).invoke(ASK) == INVOICE
