"""Each private part of LlamaIndex that the adapter leans on. A failure means that a release changed it."""

import copy
import inspect
import pickle
from typing import Annotated

import pytest
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.agent.workflow.agent_context import SimpleAgentContext
from llama_index.core.llms import MockLLM
from llama_index.core.program.function_program import get_function_tool
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.core.tools.calling import call_tool
from llama_index.core.tools.types import BaseToolAsyncAdapter
from llama_index.core.workflow import Context, Event

from llamaindex_shield import _internals, shield
from llamaindex_shield._transport import provider_of
from llamaindex_shield.testing import ScriptedLLM, tool_call
from shield_core import Grounded
from tests.support import clients
from tests.support.agents import ASK, Bank
from tests.support.event_loop import run_async
from tests.support.invoices import BAD, GOOD, INVOICE, Invoice
from tests.support.server import Say

EVERY_CLIENT = [name for name in clients.CLIENTS if name.startswith("li-")]


@pytest.mark.parametrize("is_chat_model", [True, False])
def test_prompt_has_the_llms_system_prompt(is_chat_model):
    llm = ScriptedLLM([], is_chat_model=is_chat_model, system_prompt="Be brief.")
    prompt = _internals.format_prompt(llm, PromptTemplate("Read {text}"), {"text": "it"})
    assert (
        "\n\n".join(each.content for each in prompt) if is_chat_model else prompt
    ) == "Be brief.\n\nRead it"


@pytest.mark.parametrize("client", ["li-openai", "li-responses", "li-anthropic", "li-ollama"])
def test_http_clients(server, client):
    llm = clients.connect(client, server)
    assert all(
        "response" in _internals.http_client(llm, name).event_hooks for name in provider_of(llm).sdk_clients
    )


@pytest.mark.parametrize("client", [name for name in EVERY_CLIENT if name == "li-gemini"])
def test_generation_config(server, client):
    assert (
        _internals.generation_config(clients.connect(client, server))["generation_config"][
            "max_output_tokens"
        ]
        == 100
    )


def test_last_response_id(server):
    server.script("Hello.")
    llm = clients.connect("li-responses+stored", server)
    first = llm.complete("Hi.").raw.id
    assert _internals.last_response_id(llm) == first
    llm.complete("Hi.")
    _internals.set_last_response_id(llm, first)
    llm.complete("Hi.")
    assert server.sent[2]["previous_response_id"] == first


def test_bedrock_stream_keeps_its_stop_reason(server):
    server.script(Say("Hel", "length"))
    *_, last = _internals.with_stop_reason(clients.connect("li-bedrock", server)).stream_complete("Hi.")
    assert last.raw["metadata"]["stopReason"] == "max_tokens"


def test_clients_own_kwargs_are_found_without_a_request(server):
    llm, schema = clients.connect("li-ollama", server), Invoice.model_json_schema()
    assert _internals.structured_kwargs(llm, schema) == {"format": schema}
    function = {"name": "Invoice", "description": "A bill.", "parameters": schema}
    assert _internals.tool_kwargs(llm, function)["tools"][0]["function"]["name"] == "Invoice"
    assert server.sent == []


def test_part_that_is_missing_warns():
    class Changed(MockLLM):
        def structured_predict(self, *args, **kwargs):
            raise KeyError

    for look in (
        _internals.last_response_id,
        lambda llm: _internals.http_client(llm, "_client"),
        lambda llm: _internals.structured_kwargs(llm, Invoice.model_json_schema()),
    ):
        with pytest.warns(RuntimeWarning, match="Changed"):
            look(Changed())


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
def test_calling_agent_is_found(kind, streaming):
    callers = []

    def reply(messages):
        callers.append(_internals.calling_agent(llm))
        if len(callers) > 1:
            return "Done."
        return (
            tool_call({}, "fail") if kind is FunctionAgent else "Thought: Hm.\nAction: fail\nAction Input: {}"
        )

    def fail() -> str:
        raise LookupError("No such bill.")

    class Eager(ScriptedLLM):
        async def astream_chat(self, messages, **kwargs):
            response = self.chat(messages, **kwargs)

            async def stream():
                yield response

            return stream()

    llm = Eager(reply, is_function_calling_model=True)
    agent = kind(tools=[fail], llm=llm, streaming=streaming)

    async def run():
        await AgentWorkflow([agent], structured_output_fn=lambda messages: {}).run(ASK)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_internals, "_MAX_DEPTH", 32)  # The script is called from deeper than we are.
        run_async(run())
    caller = callers[-1]
    assert (caller.agent.llm, caller.gives_value, [each.metadata.name for each in caller.tools]) == (
        llm,
        True,
        ["fail"],
    )
    if kind is ReActAgent:
        assert {ASK, "No such bill."} <= {each.content for each in caller.react_history()}
    assert _internals.calling_agent(llm) is None


def test_failed_calls_of_a_run_are_found():
    def fail(name: Annotated[str, Grounded()]) -> str:
        raise LookupError("No such bill.")

    llm = shield(ScriptedLLM([tool_call({"name": "Acme"}, "fail"), "Done."], is_function_calling_model=True))

    async def run():
        await FunctionAgent(tools=[fail], llm=llm).run("Find Acme.")

    run_async(run())
    assert list(llm._tool_errors) == ["No such bill."]


def test_event_is_dropped_where_an_agent_has_no_stream():
    for ctx in (SimpleAgentContext(), Context(FunctionAgent(llm=MockLLM()))):
        assert _internals.CallingAgent({"ctx": ctx}, gives_value=False).publish(Event()) is None


def test_error_argument_stops_any_tool():
    bank = Bank()
    tool, arguments = (
        FunctionTool.from_defaults(bank.tools[0]),
        {"amount": 1, _internals.ERROR_ARGUMENT: "Bad."},
    )
    assert all(map(_internals.refuses_error_argument, (FunctionTool, QueryEngineTool, BaseToolAsyncAdapter)))

    async def call(**arguments):
        return await tool.acall(**arguments)

    with pytest.raises(TypeError, match="self"):
        run_async(call(**arguments))
    _internals.report_errors_through(tool)
    with pytest.raises(ValueError, match=r"Bad\."):
        run_async(call(**arguments))
    assert (run_async(call(amount=2)).content, bank.ran) == ("Paid.", [("pay", 2)])


# shield(llm) leans on Pydantic's and LlamaIndex's ways of setting, copying and pickling.


@pytest.mark.parametrize("client", EVERY_CLIENT)
def test_shielded_llm_passes_for_its_llm(server, client):
    llm = clients.connect(client, server)
    shielded = shield(llm)
    assert isinstance(shielded, type(llm))
    assert (shielded.model, shielded.metadata, shielded.to_payload()) == (
        llm.model,
        llm.metadata,
        llm.to_payload(),
    )
    assert FunctionAgent(llm=shielded).llm is shielded
    assert shield(shielded).llm is llm
    assert shielded.to_dict()["llm"] == llm.to_dict()


def test_settings_reach_the_inner_llm(server):
    server.script("Hello.")
    llm = clients.connect("li-openai", server)
    shielded = shield(llm)
    shielded.temperature = 0.25
    for each in (shielded.model_copy(update={"temperature": 0.75}), shielded, llm):
        each.complete("Hi.")
    assert [body["temperature"] for body in server.sent] == [0.75, 0.25, 0.25]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda llm: pickle.loads(pickle.dumps(llm))])
def test_shielded_llm_copies_and_pickles(server, duplicate):
    server.script(BAD, GOOD)
    shielded = shield(clients.connect("li-openai", server), max_repairs=1)
    copied = duplicate(shielded)
    copied.temperature = 0.25
    assert (type(copied), copied.options, shielded.temperature) == (type(shielded), {"max_repairs": 1}, 0.5)
    assert copied.structured_predict(Invoice, PromptTemplate("Read.")) == INVOICE


def test_option_that_does_not_pickle_is_not_dropped():
    shielded = shield(MockLLM(), check=lambda value: False)
    with pytest.raises((AttributeError, pickle.PicklingError)):
        pickle.dumps(shielded)
    assert "check" in shielded.options


def test_words_that_open_a_report_of_an_error():
    assert call_tool(FunctionTool.from_defaults(lambda: 1 / 0), {}).content.startswith(_internals.TOOL_ERROR)
    assert _internals.PARSER_ERROR in inspect.getsource(ReActAgent)


def test_tool_of_a_program_is_known():
    assert _internals.is_for_program(get_function_tool(Invoice))
    assert not _internals.is_for_program(FunctionTool.from_defaults(lambda: None))
