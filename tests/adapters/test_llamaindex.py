"""Fitting into LlamaIndex: stock programs, structured LLMs, query engines and instrumentation."""

import copy

import pytest
from llama_index.core import ChatPromptTemplate, PromptTemplate, SummaryIndex
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.program import LLMTextCompletionProgram
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool

from llamaindex_shield import (
    ShieldEvent,
    ShieldExtractor,
    ShieldOutputParser,
    ShieldProgram,
    ShieldRepairError,
    ShieldTruncationError,
    shield,
)
from llamaindex_shield.testing import ScriptedLLM, fenced
from shield_core import Partial, format_instructions
from tests.support import clients
from tests.support.clients import BAD, GOOD, INVOICE, MODES, TRUNCATED, Invoice
from tests.support.event_loop import run_async
from tests.support.server import Say, answer

PROMPT = PromptTemplate("Read: {text}")


@pytest.fixture
def llm(server):
    return clients.connect("li-openai-like", server)


def stock_program(llm, schema=Invoice, **prompt):
    prompt = prompt or {"prompt_template_str": "Read: {text}"}
    return LLMTextCompletionProgram.from_defaults(output_parser=ShieldOutputParser(schema), llm=llm, **prompt)


@pytest.mark.parametrize("is_chat_model", [True, False])
def test_parser_in_a_stock_program(server, llm, is_chat_model):
    llm.is_chat_model = is_chat_model
    server.script(fenced(GOOD).text, TRUNCATED)
    assert stock_program(llm)(text="Acme {x}") == INVOICE
    assert server.sent[0].text.count(format_instructions(Invoice)) == 1
    with pytest.raises(ShieldTruncationError) as caught:
        stock_program(llm)(text="Acme")
    assert not isinstance(caught.value, ValueError)


@pytest.mark.parametrize("schema", [list[int], {"type": "array"}, None])
def test_stock_program_with_other_schemas(schema):
    assert stock_program(ScriptedLLM(["[1, 2,]"]), schema)(text="x") == [1, 2]


def test_shared_prompt_is_not_changed_and_gets_instructions_once(server, llm):
    prompt = ChatPromptTemplate([ChatMessage("Be brief.", role="system"), ChatMessage("{text}")])
    stock_program(llm, prompt=prompt)
    before = copy.deepcopy(prompt.message_templates)
    server.script(BAD, GOOD)
    program = ShieldProgram.from_defaults(Invoice, prompt=prompt, llm=llm, route="text")
    assert program(text="Acme {y}") == INVOICE
    assert server.sent[0].turns == [
        ("system", f"Be brief.\n\n{format_instructions(Invoice)}"),
        ("user", "Acme {y}"),
    ]
    assert prompt.message_templates == before
    assert prompt.output_parser is not None


@pytest.mark.parametrize("mode", MODES)
def test_completion_model(server, llm, mode):
    llm.is_chat_model = False
    server.script(Say(TRUNCATED, "length"), BAD, GOOD)
    record = clients.ask(llm, mode=mode, include_raw=True)
    assert (record["parsed"], record["raw"].additional_kwargs["total_tokens"]) == (INVOICE, 30)
    assert BAD in server.sent[2]["prompt"]
    assert server.sent[2].limits == {200}


def test_per_call_options_do_not_take_a_template_variable():
    events, llm = [], ScriptedLLM([GOOD, GOOD])
    program = ShieldProgram.from_defaults(Invoice, "Use {context}", llm=llm, on_event=events.append)
    program(context="the notes", session_id="a")
    program({"session_id": "b"}, context="the notes")
    assert [event.session_id for event in events] == ["a", "b"]
    assert llm.requests[0][1].content == "Use the notes"


def test_misnamed_variable_costs_no_call():
    llm = ScriptedLLM([GOOD])
    program = ShieldProgram.from_defaults(Invoice, "Read: {text}", llm=llm)
    with pytest.raises(TypeError, match="no variable 'txt', and 'text' has no value"):
        program(txt="Acme")
    with pytest.raises(TypeError, match="by name: text"):
        program("Acme")
    assert not llm.requests


@pytest.mark.parametrize(
    ("prompt", "variables"),
    [
        (PromptTemplate("Acme {sic}"), {"session_id": "a"}),
        (PromptTemplate("{text}"), {"text": "Acme", "spare": 1}),
        (PromptTemplate('{text} {"a": 1}').partial_format(text="Acme"), {"spare": 1}),
        (PromptTemplate("{text}", template_var_mappings={"body": "text"}), {"body": "Acme"}),
        (PromptTemplate("{text}", function_mappings={"text": lambda body: body}), {"body": "Acme"}),
    ],
)
def test_other_ways_to_fill_a_template(prompt, variables):
    llm = ScriptedLLM([GOOD])
    assert ShieldProgram.from_defaults(Invoice, prompt=prompt, llm=llm)(**variables) == INVOICE
    assert llm.requests[0][1].content.startswith("Acme")


def test_structured_predict_in_every_mode(server, llm):
    shielded = shield(llm, partials=True)

    async def streamed():
        return [item async for item in await shielded.astream_structured_predict(Invoice, PROMPT, text="x")]

    server.script(*[BAD, GOOD] * 4)
    assert shielded.structured_predict(Invoice, PROMPT, {"seed": 1}, text="x") == INVOICE
    assert run_async(shielded.astructured_predict(Invoice, PROMPT, text="x")) == INVOICE
    for *snapshots, value in (
        shielded.stream_structured_predict(Invoice, PROMPT, text="x"),
        run_async(streamed()),
    ):
        assert (value, {type(each) for each in snapshots}) == (INVOICE, {Partial})
    assert server.sent[1]["seed"] == 1


def test_as_structured_llm(server, llm):
    structured = shield(llm, partials=True).as_structured_llm(Invoice)
    server.script(*[BAD, GOOD] * 2)
    assert structured.complete('Acme {"a": 1}').raw == INVOICE
    assert [each.raw for each in structured.stream_chat([ChatMessage("Acme")])] == [INVOICE]
    assert server.sent[0].turns[-1] == ("user", 'Acme {"a": 1}')


@pytest.mark.parametrize("response_mode", ["compact", "tree_summarize"])
def test_query_engine(server, llm, response_mode):
    engine = SummaryIndex([TextNode(text="Acme billed 1250.")]).as_query_engine(
        llm=shield(llm), output_cls=Invoice, response_mode=response_mode
    )
    server.script(BAD, GOOD)
    assert engine.query("Who billed?").response == run_async(engine.aquery("Who billed?")).response == INVOICE
    server.script(BAD)
    with pytest.raises(ShieldRepairError):
        engine.query("Who billed?")


def test_plain_and_tool_calls_pass_through(server, llm):
    server.script("Hello {", "Hello {", Say(calls=('{"query": "x"}',)))
    shielded = shield(llm)
    assert shielded.complete("Hi").text == llm.complete("Hi").text
    response = shielded.chat_with_tools(
        [FunctionTool.from_defaults(lambda query: query, name="search")], "Hi"
    )
    assert shielded.get_tool_calls_from_response(response)[0].tool_kwargs == {"query": "x"}
    assert server.sent[0] == server.sent[1]


def test_events_reach_the_dispatcher(monkeypatch):
    heard = []

    class Handler(BaseEventHandler):
        def handle(self, event, **kwargs):
            heard.extend([event] * isinstance(event, ShieldEvent))

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Handler()])
    clients.ask(ScriptedLLM([BAD, GOOD]))
    ShieldOutputParser(Invoice).parse(GOOD)
    assert [each.name for each in heard] == ["repair.attempt", "repair.success", "repair.success"]
    assert heard[0].event.kind == "schema"
    assert heard[0].span_id.startswith("ShieldProgram")


@pytest.mark.parametrize(("client", "limits"), [("li-anthropic", [400, 800]), ("li-openai", [100, 200])])
def test_limit_that_wins_is_the_one_doubled(server, client, limits):
    server.script(Say("{", "length"), GOOD)
    program = clients.wrap(clients.connect(client, server), route="text")
    assert program({"max_tokens": 400}, text="x") == INVOICE
    assert [body["max_tokens"] for body in server.sent] == limits


def test_call_to_a_real_tool_is_no_answer(server):
    server.script(Say(calls=(("delete", '{"vendor": "x", "total": 1}'),)), GOOD)
    tools = [{"type": "function", "function": {"name": "delete", "parameters": {"type": "object"}}}]
    assert clients.wrap(clients.connect("li-openai", server))({"tools": tools}, text="x") == INVOICE


def test_query_engine_does_not_swallow_a_faulty_set_up():
    llm = shield(ScriptedLLM([GOOD]), route="native")
    engine = SummaryIndex([TextNode(text="x")]).as_query_engine(llm=llm, output_cls=Invoice)
    with pytest.raises(RuntimeError, match="no 'native' route"):
        engine.query("x")


def test_query_engine_does_not_swallow_a_misspelt_template():
    engine = SummaryIndex([TextNode(text="x")]).as_query_engine(
        llm=shield(ScriptedLLM([GOOD])), output_cls=Invoice, text_qa_template=PromptTemplate("{contxt}")
    )
    for query in (engine.query, lambda text: run_async(engine.aquery(text))):
        with pytest.raises(RuntimeError, match="'contxt' has no value"):
            query("x")


def test_oversized_stream_still_gives_a_record():
    llm = ScriptedLLM([" " * 2**25], chunk_size=2**23)
    assert clients.ask(llm, mode="stream", include_raw=True)["parsing_error"].last_error.kind == "too_large"


@pytest.mark.parametrize("client", ["li-openai", "li-openai-like", "li-anthropic", "li-ollama"])
@pytest.mark.parametrize(
    "ask",
    [
        clients.ask,
        lambda llm: shield(llm).complete("Read.").raw,
        lambda llm: shield(llm).structured_predict(Invoice, PROMPT, text="Acme"),
    ],
    ids=["program", "shield", "structured_predict"],
)
def test_a_structured_llm_does_not_hide_a_truncated_reply(server, client, ask):
    server.script(answer(TRUNCATED, "length"), answer(GOOD))
    assert ask(clients.connect(client, server).as_structured_llm(Invoice)) == INVOICE
    assert len(server.sent) == 2


def test_the_checks_of_a_shield_inside_a_structured_llm_stay_on(server):
    server.script(answer(GOOD))
    llm = shield(clients.connect("li-openai", server), check=lambda invoice: False).as_structured_llm(Invoice)
    for ask in (lambda: clients.ask(llm), lambda: shield(llm).complete(clients.PROMPT)):
        with pytest.raises(ShieldRepairError, match="A check rejected"):
            ask()


def test_a_structured_llm_keeps_its_schema_and_its_prompt(server, llm):
    server.script(answer(BAD), answer(GOOD))
    structured = llm.as_structured_llm(Invoice, system_prompt="Amounts are in cents.")
    assert ShieldProgram.from_defaults(None, "{text}", llm=structured)(text="Acme") == INVOICE.model_dump()
    assert all("Amounts are in cents." in body.text for body in server.sent)
    assert structured.llm is llm


def test_an_extractor_takes_no_structured_llm(llm):
    with pytest.raises(TypeError, match="plain LLM"):
        ShieldExtractor(llm.as_structured_llm(Invoice), Invoice)
