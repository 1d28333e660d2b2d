"""An agent with a response format, in LangChain."""

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy

from langchain_shield import (
    ShieldMiddleware,
    ShieldRefusalError,
    ShieldRepairError,
    ShieldTruncationError,
    shield,
)
from langchain_shield.testing import ScriptedChatModel, fenced, tool_call
from tests.support import clients
from tests.support.clients import BAD, GOOD, INVOICE, TRUNCATED, Invoice
from tests.support.event_loop import run_async
from tests.support.server import Say, answer

INPUT = {"messages": [("user", "What did Acme bill?")]}
SEARCH = Say(calls=(("search", '{"query": "Acme"}'),))


def search(query: str) -> str:
    """Search the invoices."""
    return "Acme, 1250"


def agent(model, tools=(), response_format=Invoice, **options):
    middleware = [ShieldMiddleware(**options)]
    return create_agent(
        model, list(tools), system_prompt="Be exact.", response_format=response_format, middleware=middleware
    )


def reply(text, finish="stop"):
    return lambda body: Say(calls=(text,), finish=finish) if "Invoice" in body.tools else Say(text, finish)


@pytest.mark.parametrize("client", [name for name in clients.CLIENTS if name.startswith("lc")])
def test_real_tools_run_and_the_answer_is_repaired(server, client):
    model = clients.connect(client, server)
    for at, strategy in enumerate([Invoice, ToolStrategy(Invoice), ProviderStrategy(Invoice)], len(client)):
        graph = agent(model, [search], strategy)
        server.script(SEARCH, reply(TRUNCATED + "}", "length"), reply(BAD), reply(GOOD))
        state = run_async(graph.ainvoke(INPUT)) if at % 2 else graph.invoke(INPUT)
        assert state["structured_response"] == INVOICE
        receipt = (
            ["tool"] if server.routes[0] == "tool" else []
        )  # As the stock agent gives for its answer tool.
        assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "ai", *receipt]
        assert state["messages"][3].usage_metadata["total_tokens"] == 30
        assert all("search" in body.tools and body.text.count("Be exact.") == 1 for body in server.sent)
        assert server.sent[-1].limits == {200}
        assert len(set(server.routes)) == 1


@pytest.mark.parametrize("tools", [[], [search]])
@pytest.mark.parametrize(
    ("said", "error", "calls"),
    [
        (reply(BAD), ShieldRepairError, 3),
        ("Hello.", ShieldRefusalError, 2),
        (Say("No.", "refusal"), ShieldRefusalError, 1),
        (reply(GOOD, "length"), ShieldTruncationError, 3),
    ],
)
def test_agent_is_bounded_and_never_ends_with_none(server, tools, said, error, calls):
    server.script(said)
    with pytest.raises(error):
        agent(clients.connect("lc-openai", server), tools).invoke(INPUT)
    assert len(server.sent) == calls


def test_dict_schema_is_validated(server):
    server.script(answer(BAD), answer(GOOD))
    state = agent(clients.connect("lc-openai", server), response_format=Invoice.model_json_schema()).invoke(
        INPUT
    )
    assert state["structured_response"] == INVOICE.model_dump()


def test_failed_attempts_stay_out_of_the_message_stream():
    model = ScriptedChatModel([tool_call({"query": "x"}, "search"), BAD, fenced(GOOD)])
    streamed = [
        message.text for message, _ in agent(shield(model), [search]).stream(INPUT, stream_mode="messages")
    ]
    assert streamed == ["", "Acme, 1250", GOOD]


def test_agent_without_a_format_is_left_alone():
    state = agent(ScriptedChatModel(["Hello."]), response_format=None).invoke(INPUT)
    assert state["messages"][-1].text == "Hello."


def test_shielded_model_repairs_for_a_stock_agent(server):
    server.script(SEARCH, BAD, f"```json\n{GOOD}\n```")
    graph = create_agent(
        shield(clients.connect("lc-openai", server)), [search], response_format=ProviderStrategy(Invoice)
    )
    assert graph.invoke(INPUT)["structured_response"] == INVOICE


def test_real_tool_calls_are_not_counted_as_answers():
    events = []
    model = ScriptedChatModel([tool_call({"query": "Acme"}, "search"), BAD, GOOD])
    agent(model, [search], on_event=events.append).invoke(INPUT)
    assert [event.name for event in events] == ["repair.attempt", "repair.success"]


def test_broken_arguments_of_a_real_tool_are_asked_again():
    model = ScriptedChatModel([tool_call('{"query": a}', "search"), GOOD])
    assert agent(model, [search]).invoke(INPUT)["structured_response"] == INVOICE


def test_early_answer_gets_a_result_too(server):
    server.script(Say(calls=(*SEARCH.calls, ("Invoice", GOOD))), Say(calls=(("invoice", GOOD),)))
    state = agent(clients.connect("lc-openai", server), [search], ToolStrategy(Invoice)).invoke(INPUT)
    assert state["structured_response"] == INVOICE
    results = {message.get("tool_call_id") for message in server.sent[1]["messages"]}
    assert results == {None, "call_1_0", "call_1_1"}
