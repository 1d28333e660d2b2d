"""`check=` reaches the loop from every entry point."""

import asyncio

import pytest
from langchain.agents import create_agent
from llama_index.core import PromptTemplate

import langchain_shield
import llamaindex_shield
from langchain_shield.testing import ScriptedChatModel, tool_call
from llamaindex_shield.testing import ScriptedLLM
from shield_core import (
    ShieldRepairError,
)
from tests.support import clients
from tests.support.agents import Bank
from tests.support.clients import GOOD, INVOICE, MODES, PROMPT, Invoice
from tests.support.event_loop import run_async

UNKNOWN = GOOD.replace("Acme", "Akme {x}")
scripted = pytest.mark.parametrize("scripted", [ScriptedChatModel, ScriptedLLM])


def known(invoice):
    if invoice.vendor != "Acme":
        raise ValueError(f"There is no vendor {invoice.vendor}.")


async def aknown(invoice):
    await asyncio.sleep(0)
    known(invoice)


@scripted
@pytest.mark.parametrize("mode", MODES)
def test_runnable_and_program(scripted, mode):
    model = scripted([UNKNOWN, GOOD])
    assert clients.ask(model, mode=mode, check=aknown if mode.startswith("a") else known) == INVOICE
    assert "There is no vendor Akme {x}." in model.requests[1][-1].content


@pytest.mark.parametrize("package", [langchain_shield, llamaindex_shield])
def test_parsers(package):
    parser = package.ShieldOutputParser(Invoice, check=known)
    assert parser.parse(GOOD) == INVOICE
    with pytest.raises(ShieldRepairError, match="no vendor"):
        parser.parse(UNKNOWN)


def test_shielded_models():
    model = langchain_shield.shield(ScriptedChatModel([UNKNOWN, GOOD] * 2), check=aknown)
    assert run_async(model.with_structured_output(Invoice).ainvoke(PROMPT)) == INVOICE
    assert run_async(model.ainvoke(PROMPT, response_format=Invoice)).text == GOOD
    llm = llamaindex_shield.shield(ScriptedLLM([UNKNOWN, GOOD]), check=aknown)
    assert run_async(llm.astructured_predict(Invoice, PromptTemplate(PROMPT))) == INVOICE


def test_agent_checks_its_answer_and_not_its_tool_calls():
    model = ScriptedChatModel([tool_call({"amount": 5}, "pay"), UNKNOWN, GOOD])
    middleware = [langchain_shield.ShieldMiddleware(check=aknown)]
    agent = create_agent(model, Bank().tools, response_format=Invoice, middleware=middleware)
    assert run_async(agent.ainvoke({"messages": [PROMPT]}))["structured_response"] == INVOICE


@scripted
@pytest.mark.parametrize("option", [{"grounded": True}, {"check": lambda invoice: invoice.vendor == "Acme"}])
@pytest.mark.parametrize("entry", ["wrapper", "shield", "extractor"])
def test_safety_option_of_a_shielded_model_holds_when_it_is_wrapped_again(scripted, option, entry):
    adapter = langchain_shield if scripted is ScriptedChatModel else llamaindex_shield
    model = adapter.shield(scripted([UNKNOWN, GOOD]), **option)
    if entry == "extractor":
        extractor = adapter.ShieldExtractor(model, Invoice)
        extract = extractor.invoke if adapter is langchain_shield else extractor.extract_document
        assert extract(PROMPT) == INVOICE
    else:
        assert clients.ask(adapter.shield(model) if entry == "shield" else model) == INVOICE
