"""Providers' quirks hold for an agent's tool calls, and for its structured response, as for any call."""

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache

from langchain_shield import ShieldMiddleware
from shield_core import ShieldError, ShieldRepairError
from tests.support.agents import ASK, Bank
from tests.support.clients import BAD, GOOD, INVOICE, Invoice, connect
from tests.support.server import Reject, Say, answer

PAID = [("pay", 1250)]
every_host = pytest.mark.parametrize(
    ("framework", "host"), [("lc", "model"), ("lc", "middleware"), ("li", "model")]
)
whole_and_streamed = pytest.mark.parametrize("mode", ["sync", "astream"])
NOT_FINISHED = Reject(
    400, "Could not finish the message because max_tokens or model output limit was reached."
)


def pay(amount, **more):
    return Say(calls=(("pay", f'{{"amount": {amount}}}'),), **more)


def failed_call(text):
    return Reject(400, "Failed to call a function.", {"code": "tool_use_failed", "failed_generation": text})


def respond(model, **state):
    agent = create_agent(
        model, Bank().tools, response_format=Invoice, middleware=[ShieldMiddleware()], **state
    )
    return agent.invoke({"messages": [("user", ASK)]})["structured_response"]


@every_host
@whole_and_streamed
def test_call_that_arrives_as_an_error(server, framework, host, mode):
    model = connect(f"{framework}-openai", server)
    server.script(NOT_FINISHED, failed_call("<function=pay>{amount: lots}"), pay(1250), "Done.")
    assert Bank().run(model, mode, host).ran == PAID
    assert [body.limits for body in server.sent] == [{100}, {200}, {200}, {100}]
    server.script(failed_call("I will pay."))
    with pytest.raises(ShieldRepairError):
        Bank().run(model, mode, host)
    server.script(Reject(200, "Upstream is busy", {"code": 429}))
    with pytest.raises(Exception, match="Upstream is busy"):
        Bank().run(model, "sync", host)


@every_host
@whole_and_streamed
def test_no_tool_runs_once_the_server_has_dropped_the_input(server, framework, host, mode):
    server.script(pay('"lots"', usage=(491, 14)), pay(1, usage=(124, 14)), "Done.")
    bank = Bank()
    with pytest.raises(ShieldError, match="context size"):
        bank.run(connect(f"{framework}-ollama", server), mode, host)
    assert bank.ran == []


@pytest.mark.parametrize("host", ["model", "middleware"])
def test_cache_does_not_pin_a_failed_call(server, host):
    model = connect("lc-openai", server, cache=InMemoryCache())
    server.script(pay("1,250"))
    with pytest.raises(ShieldRepairError):
        Bank().run(model, host=host)
    server.script(pay(1250), "Done.")
    assert Bank().run(model, host=host).ran == PAID


def test_response_after_replies_that_arrive_as_errors(server):
    server.script(NOT_FINISHED, failed_call(BAD), answer(GOOD))
    assert respond(connect("lc-groq", server)) == INVOICE


def test_response_is_not_taken_once_the_server_has_dropped_the_input(server):
    server.script(Say(calls=(BAD,), usage=(491, 14)), Say(calls=(GOOD,), usage=(124, 14)))
    with pytest.raises(ShieldError, match="context size"):
        respond(connect("lc-ollama", server))


def test_response_from_a_model_with_no_system_role(server):
    model = connect("lc-openai", server, profile={"tool_calling": False})
    server.script(lambda body: Reject(400, "System role not supported") if body.system else GOOD)
    with pytest.raises(Exception, match="System role"):
        respond(model, system_prompt="Be brief.")
    assert respond(model) == respond(model) == INVOICE
    assert [bool(body.system) for body in server.sent] == [True, True, False, False]


def test_cache_does_not_pin_a_failed_response(server):
    model = connect("lc-openai", server, cache=InMemoryCache())
    server.script(answer(BAD))
    with pytest.raises(ShieldRepairError):
        respond(model)
    server.script(answer(GOOD))
    assert respond(model) == INVOICE
