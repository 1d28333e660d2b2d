"""LlamaIndex's own components, with a shielded LLM in the model's place."""

import json

import pytest
from llama_index.core import MockEmbedding, QueryBundle, VectorStoreIndex, get_response_synthesizer
from llama_index.core.program import FunctionCallingProgram
from llama_index.core.question_gen import LLMQuestionGenerator
from llama_index.core.retrievers import VectorIndexAutoRetriever
from llama_index.core.schema import TextNode
from llama_index.core.selectors import LLMMultiSelector, LLMSingleSelector, PydanticSingleSelector
from llama_index.core.tools import FunctionTool, ToolMetadata
from llama_index.core.vector_stores.types import VectorStoreInfo, VectorStoreQuerySpec

from llamaindex_shield import ShieldRepairError, shield
from llamaindex_shield.testing import ScriptedLLM, tool_call
from tests.support import clients
from tests.support.agents import ASK, Bank
from tests.support.clients import BAD, GOOD, INVOICE, TRUNCATED, Invoice
from tests.support.event_loop import run_async
from tests.support.server import Say, answer
from tests.tools import test_calls

CHOICES = ["bills", "letters"]


@pytest.fixture
def llm(server):
    return shield(clients.connect("li-openai", server))


@pytest.mark.parametrize("client", [name for name in clients.CLIENTS if name.startswith("li-")])
@pytest.mark.parametrize("streams", [False, True])
def test_sync_calls_with_tools(server, client, streams):
    server.script(test_calls.TRUNCATED, test_calls.LOTS, test_calls.GOOD)
    llm, history = shield(clients.connect(client, server)), []
    tools = list(map(FunctionTool.from_defaults, Bank().tools))
    responses = (
        list(llm.stream_chat_with_tools(tools, ASK, history))
        if streams
        else [llm.chat_with_tools(tools, ASK, history)]
    )
    calls = [
        each.tool_kwargs for response in responses for each in llm.get_tool_calls_from_response(response)
    ]
    assert (calls, history) == ([{"amount": 1250}], [])
    # OpenAI's chat protocol reports a stream's usage only if it is asked to, and the caller has not asked.
    has_usage = not (streams and client in ("li-openai", "li-openai-like", "li-litellm"))
    assert responses[-1].additional_kwargs["total_tokens"] == (30 if has_usage else 0)


@pytest.mark.parametrize("mode", clients.MODES)
@pytest.mark.parametrize("good", [GOOD, GOOD[:-1] + ",}"])
def test_function_calling_program(server, llm, mode, good):
    server.script(answer(TRUNCATED, "length"), answer(BAD), answer(good))
    program = FunctionCallingProgram.from_defaults(Invoice, prompt_template_str="{text}", llm=llm)
    assert clients.results(program, mode) == [INVOICE]


@pytest.mark.parametrize("mode", clients.MODES)
def test_function_calling_program_never_ends_on_an_invalid_object(server, llm, mode):
    server.script(answer(BAD))
    with pytest.raises(ShieldRepairError, match="/total"):
        clients.results(
            FunctionCallingProgram.from_defaults(Invoice, prompt_template_str="{text}", llm=llm), mode
        )


def test_pydantic_selector(server, llm):
    server.script(answer('{"index": "two"}'), answer('{"index": 2, "reason": "It fits."}'))
    assert PydanticSingleSelector.from_defaults(llm=llm).select(CHOICES, "Who wrote?").ind == 1


def test_answer_filtering(server, llm):
    server.script(answer('{"answer": "1250"}'), answer('{"answer": "1250", "query_satisfied": true}'))
    synthesizer = get_response_synthesizer(llm=llm, structured_answer_filtering=True)
    assert synthesizer.get_response("How much?", [clients.PROMPT]) == "1250"


def test_answer_filtering_does_not_swallow_an_option_that_cannot_apply(server):
    llm = shield(clients.connect("li-openai", server), grounded=True)
    with pytest.raises(RuntimeError, match="grounded"):
        get_response_synthesizer(llm=llm, structured_answer_filtering=True).get_response(
            "How much?", ["1250"]
        )


@pytest.mark.parametrize("is_chat_model", [True, False])
@pytest.mark.parametrize("selector", [LLMSingleSelector, LLMMultiSelector])
@pytest.mark.parametrize(
    "bad",
    ['[{"option": 2}]', "The second.", '[{"choice": 0, "reason": "x"}]', '{"choice": 3, "reason": "x"}'],
)
def test_llm_selectors(is_chat_model, selector, bad):
    good = 'Sure [1]: [{choice: 2, reason: "See ```json",}]'
    inner = ScriptedLLM([bad, good, bad, '{"choice": "2", "reason": "x"}'], is_chat_model=is_chat_model)
    chooser = selector.from_defaults(llm=shield(inner, grounded=True))
    assert chooser.select(CHOICES, "Who wrote?").selections[0].reason == "See ```json"
    assert run_async(chooser.aselect(CHOICES, "Who wrote?")).inds == [1]


def test_selector_sends_the_stock_request(server, llm):
    server.script('[{"choice": 1, "reason": "x"}]')
    for each in (llm, llm.llm):
        LLMSingleSelector.from_defaults(llm=each).select(CHOICES, "How much?")
    assert server.sent[0] == server.sent[1]


@pytest.mark.parametrize("wrap", [lambda items: items, lambda items: {"items": items}])
def test_question_generator(wrap):
    question = {"sub_question": "How much?", "tool_name": "bills"}
    llm = shield(ScriptedLLM([wrap([{"question": "How much?"}]), wrap([question])]))
    tools = [ToolMetadata("Bills.", "bills")]
    (generated,) = LLMQuestionGenerator.from_defaults(llm=llm).generate(tools, QueryBundle("What do we owe?"))
    assert generated.model_dump() == question


def test_auto_retriever_keeps_its_filters(server, llm):
    spec = json.dumps({"query": "bill", "filters": [{"key": "year", "value": 2024}], "top_k": None})
    server.script(Say(spec[:40], "length"), spec)
    nodes = [TextNode(text=f"The bill of {year}", metadata={"year": year}) for year in (2023, 2024)]
    retriever = VectorIndexAutoRetriever(
        VectorStoreIndex(nodes, embed_model=MockEmbedding(embed_dim=2)),
        VectorStoreInfo(content_info="bills", metadata_info=[]),
        llm=llm.as_structured_llm(VectorStoreQuerySpec),
    )
    assert [each.text for each in retriever.retrieve("The bill of 2024?")] == ["The bill of 2024"]


def test_unknown_client_that_keeps_its_calls_elsewhere():
    class Own(ScriptedLLM):
        def chat(self, messages, **kwargs):
            response = super().chat(messages, **kwargs)
            response.additional_kwargs["own"] = super().get_tool_calls_from_response(response)
            response.message.blocks = []
            return response

        def get_tool_calls_from_response(self, response, **kwargs):
            return response.additional_kwargs["own"]

    bank = Bank()
    inner = Own([tool_call({"amount": "lots"}), tool_call({"amount": 1250})], is_function_calling_model=True)
    shield(inner).predict_and_call([FunctionTool.from_defaults(bank.tools[0])], ASK)
    assert bank.ran == [("pay", 1250)]
