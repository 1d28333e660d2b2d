"""Which calls a LangChain agent runs, and what becomes of the others."""

from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel
from typing_extensions import TypedDict

from langchain_shield import ShieldMiddleware, ShieldRepairError, ShieldTruncationError, shield
from shield_core import Grounded
from tests.agents.test_langchain_history import (
    DONE,
    PAID,
    WRITTEN,
    both_hosts,
    every_way,
    lots,
    pay,
    truncated,
)
from tests.support import wire
from tests.support.agents import ASK, Bank, start_agent
from tests.support.clients import connect, results
from tests.support.event_loop import run_async
from tests.support.invoices import GOOD, INVOICE, MODES, Invoice
from tests.support.server import FOLLOW_UP, Say, answer

STATE = {"messages": [("user", ASK)]}
AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}


@pytest.fixture
def model(server):
    return connect("lc-openai", server)


def unvalidated_pay(ran):
    """A tool with a JSON Schema, as MCP tools have. LangChain runs it with anything."""

    def run(amount):
        ran.append(("pay", amount))
        return "Paid."

    return StructuredTool(name="pay", description="Pay.", args_schema=AMOUNT, func=run)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("host", ["middleware", "both"])
def test_invalid_call_becomes_its_tools_error_result(server, model, host, mode):
    balance = ("balance", "{}")
    server.script(*[lots(balance)] * 3, pay(), DONE)
    bank = Bank()
    agent = start_agent(model, [unvalidated_pay(bank.ran), bank.tools[2]], mode, host)
    turn = agent.ask(ASK)
    agent.ask(FOLLOW_UP)
    (error,) = [each for each in turn.messages if each.type == "tool" and each.status == "error"]
    assert (error.name, "/amount" in error.text) == ("pay", True)
    assert (bank.ran, turn.answer) == ([("balance",), *PAID], DONE)
    assert (len(server.sent), server.violations) == (5, [])  # With both hosts, one loop has run.


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_reviewer_cannot_run_an_invalid_call(server, model, decision):
    server.script(lots(), DONE)
    ran, config = [], {"configurable": {"thread_id": "1"}}
    middleware = [ShieldMiddleware(max_repairs=0), HumanInTheLoopMiddleware({"pay": True})]
    agent = create_agent(model, [unvalidated_pay(ran)], middleware=middleware, checkpointer=InMemorySaver())
    state = agent.invoke(STATE, config)
    if "__interrupt__" in state:
        state = agent.invoke(Command(resume={"decisions": [{"type": decision}]}), config)
    assert (ran, state["messages"][-1].text, server.violations) == ([], DONE, [])


@every_way
def test_call_that_stays_truncated_ends_the_run(server, model, host, mode):
    server.script(truncated())
    ran = []
    with pytest.raises(ShieldTruncationError):
        start_agent(model, [unvalidated_pay(ran)], mode, host).ask(ASK)
    assert ran == []


class Pay(BaseModel):
    amount: int


@pytest.mark.parametrize("mode", ["sync", "astream"])
@pytest.mark.parametrize(
    "given",
    [{"type": "function", "function": {"name": "pay", "parameters": AMOUNT}}, Bank().tools[0], Pay],
    ids=["dict", "function", "class"],
)
def test_invalid_call_is_not_handed_to_a_caller_who_may_validate_nothing(server, model, given, mode):
    server.script(Say(calls=('{"amount": "lots"}',)))
    with pytest.raises(ShieldRepairError, match="/amount"):
        results(shield(model).bind_tools([given]), mode)


@every_way
def test_tool_that_is_named_like_the_response_runs(server, model, host, mode):
    ran = []

    def invoice(vendor: str, total: int = 0) -> str:
        """Look an invoice up."""
        ran.append(vendor)
        return "1,250"

    server.script(Say(calls=(("invoice", '{"vendor": "Acme"}'),)), Say(calls=(("Invoice", GOOD),)))
    agent = start_agent(model, [invoice], mode, host, response_format=ToolStrategy(Invoice))
    assert [agent.ask(text).value for text in (ASK, "Once more.")] == [INVOICE] * 2
    assert ran == ["Acme"]


@pytest.mark.parametrize("mode", ["sync", "astream"])
@pytest.mark.parametrize(
    ("client", "choice"),
    [
        ("lc-openai", {"tool_choice": "none"}),
        ("lc-openai", {"tool_choice": "balance"}),
        ("lc-anthropic", {"tool_choice": {"type": "none"}}),
        ("lc-gemini", {"tool_config": {"function_calling_config": {"mode": "NONE"}}}),
    ],
)
def test_text_is_no_call_where_the_tool_choice_forbids_it(server, client, choice, mode):
    server.script(WRITTEN)
    first, *rest = results(shield(connect(client, server)).bind_tools(Bank().tools, **choice), mode)
    message = sum(rest, first)
    assert (message.text, message.tool_calls) == (WRITTEN, [])


# Grounded parameters, and safety options


def grounded_tools(ran):
    def pay(amount: Annotated[int, Grounded()]) -> str:
        """Pay."""
        ran.append(("pay", amount))
        return "Paid."

    @tool("pay")
    def with_runtime(amount: Annotated[int, Grounded()], runtime: ToolRuntime) -> str:
        """Pay."""
        return pay(amount)

    class Payment(BaseModel):
        amount: Annotated[int, Grounded()]

    with_schema = StructuredTool.from_function(
        lambda amount: pay(amount), None, "pay", "Pay.", args_schema=Payment
    )
    return {"function": pay, "injected": with_runtime, "args_schema": with_schema}


@both_hosts
@pytest.mark.parametrize("form", ["function", "injected", "args_schema"])
def test_grounded_parameter(server, model, form, host, mode):
    ran = []
    server.script(pay('{"amount": 999}'), pay(), DONE)
    agent = start_agent(model, [grounded_tools(ran)[form]], mode, host)
    assert (agent.ask(ASK).answer, ran) == (DONE, PAID)
    agent.ask(FOLLOW_UP)
    assert "null" not in server.sent[1].messages[-1]["content"]


@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_invented_number_never_runs_although_our_error_quotes_it(server, model, mode):
    ran = []
    server.script(*[pay('{"amount": 999}')] * 6, DONE)
    turn = start_agent(model, [grounded_tools(ran)["function"]], mode, "middleware").ask(ASK)
    assert [each.status for each in turn.messages if each.type == "tool"] == ["error"] * 2
    server.script(pay('{"amount": 999}'))
    with pytest.raises(ShieldRepairError, match="/amount"):
        start_agent(model, [grounded_tools(ran)["function"]], mode, "model").ask(ASK)
    with pytest.raises(ShieldRepairError, match="/amount"):
        results(shield(model).bind_tools([grounded_tools(ran)["function"]]), mode, ASK)
    assert ran == []


@pytest.mark.parametrize("fails", [False, True])
def test_tools_result_grounds_a_number_unless_it_is_an_error(server, model, fails):
    def bill() -> str:
        """Look the bill up."""
        if fails:
            raise ToolException("No bill 999.")
        return "It is 999."

    ran = []
    tools = [StructuredTool.from_function(bill, handle_tool_error=True), grounded_tools(ran)["function"]]
    server.script(Say(calls=(("bill", "{}"),)), pay('{"amount": 999}'), DONE)
    start_agent(model, tools, host="middleware").ask(ASK)
    assert ran == ([] if fails else [("pay", 999)])


@pytest.mark.parametrize("host", ["middleware", "model", "both"])
@pytest.mark.parametrize("option", [{"grounded": True}, {"check": lambda value: False}])
def test_safety_option_that_cannot_take_effect(server, model, host, option):
    with pytest.raises(ValueError, match="applies to a structured answer"):
        start_agent(model, Bank().tools, host=host, options=option).ask(ASK)
    assert server.sent == []


@both_hosts
@pytest.mark.parametrize(
    "settings", [{}, {"response_format": ProviderStrategy(Invoice)}], ids=["plain", "format"]
)
def test_grounded_parameter_of_a_call_that_is_not_checked(server, model, host, mode, settings):
    tools, options = [grounded_tools([])["function"]], {"check_tools": False}
    with pytest.raises(ValueError, match=r"pay has a Grounded.*check_tools=False"):
        start_agent(model, tools, mode, host, options, **settings).ask(ASK)
    assert server.sent == []


class Bill(BaseModel):
    amount: Annotated[int, Grounded()]


class BillDict(TypedDict):
    amount: Annotated[int, Grounded()]


@pytest.mark.parametrize("schema", [Bill, BillDict])
def test_grounded_field_of_a_class_that_is_bound_as_a_tool(server, model, schema):
    server.script(answer('{"amount": 999}'), answer('{"amount": 1250}'))
    (call,) = shield(model).bind_tools([schema]).invoke(ASK).tool_calls
    assert call["args"] == {"amount": 1250}


@both_hosts
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_grounded_field_of_a_response_format(server, model, host, strategy, mode):
    server.script(answer('{"amount": 999}'), answer('{"amount": 1250}'))
    turn = start_agent(model, [], mode, host, response_format=strategy(Bill)).ask(ASK)
    assert (turn.value, len(server.sent)) == (Bill(amount=1250), 2)


def test_call_to_a_member_of_a_union_gets_a_result(server, model):
    server.script(Say(calls=(("Bill", '{"amount": 1250}'),)), answer(f'{{"value": {GOOD}}}'))
    agent = start_agent(model, Bank().tools, host="middleware", response_format=ToolStrategy(Invoice | Bill))
    assert agent.ask(ASK).value == INVOICE


def test_truncated_call_to_a_tool_that_inner_middleware_adds(server, model):
    bank = Bank()
    added = tool(bank.tools[0])

    class AddsTool(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(tools=[added]))

        def wrap_tool_call(self, request, handler):
            return handler(request.override(tool=added))

    server.script(truncated(), pay(), DONE)
    start_agent(model, [], "stream", "middleware", middleware=[AddsTool()]).ask(ASK)
    assert bank.ran == PAID


def test_tool_choice_counts_although_the_client_drops_it(server):
    server.script(WRITTEN)
    message = shield(connect("lc-ollama", server)).bind_tools(Bank().tools, tool_choice="none").invoke(ASK)
    assert (message.text, message.tool_calls) == (WRITTEN, [])


def test_middleware_takes_the_options_of_a_shielded_model(server, model):
    server.script(Say(calls=(("Invoice", GOOD.replace("1250", "999")),)), Say(calls=(("Invoice", GOOD),)))
    agent = create_agent(
        shield(model, grounded=True), response_format=Invoice, middleware=[ShieldMiddleware()]
    )
    assert (agent.invoke(STATE)["structured_response"], len(server.sent)) == (INVOICE, 2)


# Turns that do nothing, and calls with one reading


@every_way
@pytest.mark.parametrize("idle", [Say("", thinking="I should pay."), Say(f"<think>{WRITTEN}</think>")])
def test_turn_that_does_nothing_is_asked_again(server, model, idle, host, mode):
    server.script(idle, pay(), "")
    assert Bank().run(model, mode, host).ran == PAID
    assert len(server.sent) == 3  # Silence after a tool's result is a way to finish.


@both_hosts
@pytest.mark.parametrize("client", ["lc-openai", "lc-responses", "lc-anthropic"])
def test_calls_with_one_reading_cost_no_request(server, client, host, mode):
    notes = [("notify", '{"lines": "[\\"a\\"]"}'), ("notify", '{"to": "Ada", "lines": null}')]
    server.script(Say(calls=(("functions.pay", '{"amount": 1250}'), *notes)), DONE)
    bank = Bank().run(connect(client, server), mode, host)
    assert sorted(bank.ran) == [("notify", "Ada", []), ("notify", "all", ["a"]), *PAID]
    assert (len(server.sent), "functions.pay" in server.sent[1].text) == (2, False)


def piece(index, id, arguments, name=None):
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"id": id, "type": "function", "function": function} | ({} if index is None else {"index": index})


FIRST, SECOND = '{"amount": 1250}', '{"amount": 7}'
STREAMS = {
    "one index": [
        piece(0, "a", "", "pay"),
        piece(0, None, FIRST),
        piece(0, "b", "", "pay"),
        piece(0, None, SECOND),
    ],
    "no index": [
        piece(None, "a", FIRST[:9], "pay"),
        piece(None, "a", FIRST[9:]),
        piece(None, "b", SECOND, "pay"),
    ],
    "snapshots": [
        piece(0, "a", FIRST[:5], "pay"),
        piece(0, None, FIRST[:13]),
        piece(0, None, FIRST),
        piece(1, "b", SECOND, "pay"),
    ],
    "one id": [piece(0, "a", FIRST, "pay"), piece(1, "a", SECOND, "pay")],
    "empty ids": [piece(0, "", FIRST, "pay"), piece(1, "", SECOND, "pay")],
}


@pytest.mark.parametrize(("host", "mode"), [("middleware", "astream"), ("model", "stream")])
@pytest.mark.parametrize("pieces", STREAMS.values(), ids=STREAMS)
def test_streamed_calls_are_put_together_from_their_pieces(server, model, monkeypatch, pieces, host, mode):
    def play(say, calls, body):
        if not calls:
            return wire.openai_chat(say, calls, body)
        choices = [{"delta": {"role": "assistant", "tool_calls": [each]}} for each in pieces]
        choices.append({"delta": {}, "finish_reason": "tool_calls"})
        return wire.sse([{"id": "c", "model": "m", "choices": [{"index": 0, **each}]} for each in choices])

    monkeypatch.setitem(wire.BY_PATH, "/completions", play)
    server.script(pay(), DONE)
    bank = Bank().run(model, mode, host)
    assert (sorted(bank.ran), len(server.sent)) == ([("pay", 7), *PAID], 2)
    assert len({each.tool_call_id for each in bank.messages if isinstance(each, ToolMessage)}) == 2


# A streaming UI


def shown(agent, is_async):
    """Check that a UI ends up with the texts of the history. Return those, and the number of signals."""
    how = {"stream_mode": ["messages", "custom", "values"]}

    async def collect():
        return [each async for each in agent.astream(STATE, **how)]

    texts, signals = {}, 0
    for kind, item in run_async(collect()) if is_async else agent.stream(STATE, **how):
        if kind == "messages" and item[0].type != "tool":
            texts[item[0].id] = texts.get(item[0].id, "") + item[0].text
        elif kind == "custom" and item["type"] == "shield.text_replaced":
            texts[item["id"]], signals = item["text"], signals + 1
        elif kind == "values":
            history = [each.text for each in item["messages"] if each.type == "ai"]
    assert list(filter(None, texts.values())) == list(filter(None, history))
    return history, signals


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("host", ["middleware", "model"])
@pytest.mark.parametrize(
    ("retry", "signals"),
    [
        (pay(text="Sorry, paying 1250."), 1),
        (pay(), 1),
        (Say("I cannot."), 1),
        (pay(text="I will pay lots."), 0),
    ],
)
def test_ui_is_told_when_shown_words_are_replaced(server, model, host, is_async, retry, signals):
    server.script(lots(text="I will pay lots."), retry, DONE)
    middleware = [ShieldMiddleware()] if host == "middleware" else []
    agent = create_agent(model if middleware else shield(model), Bank().tools, middleware=middleware)
    assert shown(agent, is_async) == ([retry.text, DONE][: 1 + bool(retry.calls)], signals)
