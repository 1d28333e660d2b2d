"""`check=`, at every entry point."""

import asyncio
import functools

import pytest
from langchain.agents import create_agent
from llama_index.core import PromptTemplate

import langchain_shield
import llamaindex_shield
from langchain_shield.testing import ScriptedChatModel, refused, tool_call
from llamaindex_shield.testing import ScriptedLLM
from shield_core import ShieldRefusalError, ShieldRepairError, validate_and_repair
from tests.support import clients
from tests.support.agents import Bank
from tests.support.clients import BAD, GOOD, INVOICE, MODES, PROMPT, RUNNER, Invoice
from tests.support.server import Say

UNKNOWN = GOOD.replace("Acme", "Akme {x}")
scripted = pytest.mark.parametrize("scripted", [ScriptedChatModel, ScriptedLLM])


def known(invoice):
    if invoice.vendor != "Acme":
        raise ValueError(f"There is no vendor {invoice.vendor}.")


async def aknown(invoice):
    await asyncio.sleep(0)
    known(invoice)


class Registry:
    async def __call__(self, invoice):
        known(invoice)


@pytest.mark.parametrize("mode", MODES)
def test_message_goes_back_and_only_valid_values_are_checked(server, model, mode):
    server.script(BAD, UNKNOWN, GOOD)
    seen, events = [], []
    record = clients.ask(
        model, mode=mode, check=[seen.append, known], include_raw=True, on_event=events.append
    )
    assert [invoice.vendor for invoice in seen] == ["Akme {x}", "Acme"]
    assert "There is no vendor Akme {x}." in server.sent[2].turns[-1][1]
    assert [attempt.error and attempt.error.kind for attempt in record["attempts"]] == [
        "schema",
        "schema",
        None,
    ]
    assert (record["parsed"], [event.kind for event in events]) == (INVOICE, ["schema", "schema", None])


@scripted
@pytest.mark.parametrize("mode", ["async", "astream"])
@pytest.mark.parametrize("check", [aknown, Registry(), lambda invoice: aknown(invoice)])
def test_async_check(scripted, mode, check):
    assert clients.ask(scripted([UNKNOWN, GOOD]), mode=mode, check=check) == INVOICE


@scripted
@pytest.mark.parametrize("mode", ["sync", "stream"])
@pytest.mark.parametrize("check", [aknown, Registry(), [known, functools.partial(aknown)]])
def test_async_check_in_a_sync_call_costs_no_request(scripted, mode, check):
    model = scripted([GOOD])
    with pytest.raises(TypeError, match="async check"):
        clients.ask(model, mode=mode, check=check)
    assert model.requests == []


def test_awaitable_from_a_plain_function_is_never_skipped():
    with pytest.raises(TypeError, match="async check"):
        clients.ask(ScriptedChatModel([UNKNOWN]), check=lambda invoice: aknown(invoice))


def test_predicate_that_says_no_is_a_failure():
    assert not validate_and_repair("3", int, finish_reason="stop", check=lambda number: number > 5)
    assert validate_and_repair("false", bool, check=lambda value: value).valid


def test_one_reask_hears_every_check():
    def small(invoice):
        raise ValueError("Too much.")

    issues = validate_and_repair(UNKNOWN, Invoice, check=[known, small]).error.issues
    assert [issue.message for issue in issues] == ["There is no vendor Akme {x}.", "Too much."]


@pytest.mark.parametrize("mode", MODES)
def test_other_errors_pass_through(mode):
    events, model = [], ScriptedChatModel([GOOD])
    with pytest.raises(ZeroDivisionError):
        clients.ask(model, mode=mode, check=lambda invoice: 1 / 0, on_event=events.append)
    assert [(event.name, event.exception) for event in events] == [("repair.failed", "ZeroDivisionError")]


@pytest.mark.parametrize(
    ("replies", "error"), [([BAD] * 3, ShieldRepairError), ([refused()], ShieldRefusalError)]
)
def test_failure_of_a_second_model_is_no_objection(replies, error):
    first = ScriptedChatModel([GOOD])
    with pytest.raises(error):
        clients.ask(first, check=lambda invoice: clients.ask(ScriptedChatModel(replies)))
    assert len(first.requests) == 1


def test_message_is_private_too(server, ask):
    server.script(UNKNOWN)
    with pytest.raises(ShieldRepairError, match="A check rejected") as caught:
        ask(check=known, include_previous_output=False)
    assert len(server.sent) == 3
    assert "Akme" not in repr([server.sent, caught.value, caught.value.attempts, caught.value.last_error])


def test_split_value_is_checked_once_as_a_whole(server, ask):
    server.script(Say(GOOD[:9], "length"), '{"vendor": "Acme"}', '{"total": 1250}')
    seen = []
    ask(check=seen.append, split_calls=2, max_output_tokens=100)
    assert seen == [INVOICE]


@pytest.mark.parametrize("package", [langchain_shield, llamaindex_shield])
def test_parsers(package):
    parser = package.ShieldOutputParser(Invoice, check=known)
    assert parser.parse(GOOD) == INVOICE
    with pytest.raises(ShieldRepairError, match="no vendor"):
        parser.parse(UNKNOWN)


def test_async_check_without_a_model_is_an_error():
    with pytest.raises(TypeError, match="async check"):
        validate_and_repair(BAD, Invoice, check=aknown)


def test_shielded_models():
    model = langchain_shield.shield(ScriptedChatModel([UNKNOWN, GOOD] * 2), check=aknown)
    assert RUNNER.run(model.with_structured_output(Invoice).ainvoke(PROMPT)) == INVOICE
    assert RUNNER.run(model.ainvoke(PROMPT, response_format=Invoice)).text == GOOD
    llm = llamaindex_shield.shield(ScriptedLLM([UNKNOWN, GOOD]), check=aknown)
    assert RUNNER.run(llm.astructured_predict(Invoice, PromptTemplate(PROMPT))) == INVOICE


def test_agent_checks_its_answer_and_not_its_tool_calls():
    model = ScriptedChatModel([tool_call({"amount": 5}, "pay"), UNKNOWN, GOOD])
    middleware = [langchain_shield.ShieldMiddleware(check=aknown)]
    agent = create_agent(model, Bank().tools, response_format=Invoice, middleware=middleware)
    assert RUNNER.run(agent.ainvoke({"messages": [PROMPT]}))["structured_response"] == INVOICE
