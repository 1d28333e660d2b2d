"""deepagents, whose sub-agents do not get the caller's middleware, with the tools of an MCP server."""

import json
from contextlib import asynccontextmanager
from datetime import datetime

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_mcp_adapters.tools import load_mcp_tools
from mcp.server.fastmcp import FastMCP
from mcp.shared.memory import create_connected_server_and_client_session
from pydantic import AnyUrl

from langchain_shield import ShieldMiddleware, shield
from tests.agents.test_langchain_history import DONE, PAID, lots, pay, truncated
from tests.support.agents import ASK, Bank
from tests.support.clients import connect
from tests.support.event_loop import run_async
from tests.support.server import Say, found

STATE = {"messages": [("user", ASK)]}
DELEGATE = Say(calls=(("task", json.dumps({"description": ASK, "subagent_type": "general-purpose"})),))


@asynccontextmanager
async def mcp_tools(ran):
    """Serve two tools in this process."""
    server = FastMCP("office", log_level="ERROR")

    @server.tool()
    def pay(amount: int) -> str:
        """Pay the bill."""
        ran.append(("pay", amount))
        return "Paid."

    @server.tool()
    def book(start: datetime, link: AnyUrl, guests: list[str]) -> str:
        """Book a meeting."""
        ran.append(("book", start.hour, guests))
        return "Booked."

    async with create_connected_server_and_client_session(server) as session:
        yield await load_mcp_tools(session)


def run_with_mcp(build):
    """Stream the agent that `build` makes of the tools, and return what ran and the last state."""

    async def run():
        ran = []
        async with mcp_tools(ran) as tools:
            items = build(tools).astream(STATE, stream_mode=["messages", "values"], subgraphs=True)
            *_, state = [item async for _, kind, item in items if kind == "values"]
        return ran, state

    return run_async(run())


@pytest.mark.filterwarnings("error:ShieldMiddleware")
@pytest.mark.parametrize("middleware", [[], [ShieldMiddleware()]], ids=["alone", "with middleware"])
def test_shielded_model_guards_a_subagent(server, middleware):
    server.script(DELEGATE, truncated(), pay(), "Paid it.", DONE)
    model = shield(connect("lc-openai", server))
    ran, state = run_with_mcp(lambda tools: create_deep_agent(model, tools, middleware=middleware))
    assert (ran, state["messages"][-1].text, server.violations) == (PAID, DONE, [])


@pytest.mark.parametrize("stream_mode", ["values", "messages"])
def test_shielded_model_guards_a_subagent_that_is_not_async(server, stream_mode):
    server.script(DELEGATE, truncated(), pay(), "Paid it.", DONE)
    bank = Bank()
    agent = create_deep_agent(shield(connect("lc-anthropic", server)), bank.tools)
    list(agent.stream(STATE, stream_mode=stream_mode, subgraphs=True))
    assert (bank.ran, len(server.sent), server.violations) == (PAID, 5, [])


def test_middleware_says_that_it_does_not_reach_subagents(server):
    server.script(DONE)
    agent = create_deep_agent(connect("lc-openai", server), Bank().tools, middleware=[ShieldMiddleware()])
    with pytest.warns(UserWarning, match=r"sub-agents.*shield\(model\)"):
        agent.invoke(STATE)


def test_deep_agent_sends_the_stock_request_with_its_cache_marks(server):
    server.script(DONE)
    model = connect("lc-anthropic", server)
    for each in (model, shield(model)):
        create_deep_agent(each, Bank().tools).invoke(STATE)
    stock, ours = server.sent
    assert found(stock, "cache_control") and ours == stock


def test_invalid_mcp_call_does_not_end_the_run(server):
    server.script(*[lots()] * 3, pay(), DONE)
    model = connect("lc-openai", server)
    ran, state = run_with_mcp(lambda tools: create_agent(model, tools, middleware=[ShieldMiddleware()]))
    assert [each.status for each in state["messages"] if each.type == "tool"] == ["error", "success"]
    assert (ran, server.violations) == (PAID, [])


def test_shield_is_no_stricter_than_the_mcp_server(server):
    arguments = {"start": "2027-01-05T09:00:00", "link": "https://example.org/Köln", "guests": '["Ada"]'}
    server.script(Say(calls=(("book", json.dumps(arguments)),)), DONE)
    model = shield(connect("lc-openai", server))
    ran, _ = run_with_mcp(lambda tools: create_agent(model, tools))
    assert (ran, len(server.sent)) == ([("book", 9, ["Ada"])], 2)
