"""Fitting into LangChain: chains, parsers, existing runnables and the shielded model."""

import copy
import pickle

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool

import shield_core
from langchain_shield import (
    RunnableWithRepair,
    ShieldOutputParser,
    ShieldRefusalError,
    ShieldRepairError,
    ShieldTruncationError,
    shield,
)
from langchain_shield.testing import ScriptedChatModel, cut, fenced, refused, tool_call
from tests.support import clients
from tests.support.clients import BAD, GOOD, INVOICE, MODES, TRUNCATED, Invoice, results
from tests.support.event_loop import run_async
from tests.support.server import Reject, Say, answer, found

CLIENTS = [name for name in clients.CLIENTS if name.startswith("lc")]


@pytest.fixture
def model(server):
    return clients.connect("lc-openai", server)


@tool
def search(query: str) -> str:
    """Search the ledger."""
    return "Acme, 1250"


class Heard(BaseCallbackHandler):
    def __init__(self):
        self.events, self.model_tags = [], []

    def on_custom_event(self, name, data, **kwargs):
        self.events.append((name, data.session_id))

    def on_chat_model_start(self, serialized, messages, tags, **kwargs):
        self.model_tags.append(tags)


@pytest.mark.parametrize("mode", MODES)
def test_parser_repairs_and_reads_the_finish_reason(mode):
    chain = ScriptedChatModel(
        [fenced(GOOD), tool_call(GOOD), cut(GOOD, -3), refused(), BAD]
    ) | ShieldOutputParser(Invoice)
    assert results(chain, mode) == results(chain, mode) == [INVOICE]
    for error in (ShieldTruncationError, ShieldRefusalError, ShieldRepairError):
        with pytest.raises(error) as caught:
            results(chain, mode)
        assert isinstance(caught.value, OutputParserException) == (error is not ShieldRefusalError)


@pytest.mark.parametrize("mode", ["stream", "astream"])
def test_parser_streams_snapshots(mode):
    *snapshots, value = results(
        ScriptedChatModel([GOOD]) | StrOutputParser() | ShieldOutputParser(Invoice, partials=True), mode
    )
    assert (snapshots[-1], value) == (shield_core.Partial(INVOICE.model_dump()), INVOICE)


def test_parser_reads_only_text_blocks_and_can_be_copied():
    message = AIMessage(
        [{"type": "thinking", "thinking": '{"vendor": "x", "total": 1}'}, {"type": "text", "text": GOOD}]
    )
    parser = ShieldOutputParser(Invoice, strict=False)
    for each in (parser, copy.deepcopy(parser), pickle.loads(pickle.dumps(parser))):
        assert each.invoke(message) == each.parse(GOOD) == INVOICE
    assert parser.get_format_instructions() == shield_core.format_instructions(Invoice)


def test_prompt_runs_once_and_messages_are_not_changed(server, model):
    messages = [SystemMessage("Be brief. {x}"), HumanMessage("Acme {y}")]
    before, runs = copy.deepcopy(messages), []
    chain = RunnableLambda(lambda given: runs.append(1) or given) | RunnableWithRepair(
        model, Invoice, route="text"
    )
    server.script(BAD, GOOD, BAD, GOOD)
    assert chain.invoke(messages) == chain.invoke(messages) == INVOICE
    assert (messages, runs, server.sent[:2]) == (before, [1, 1], server.sent[2:])
    assert server.sent[0].turns == [
        ("system", f"Be brief. {{x}}\n\n{shield_core.format_instructions(Invoice)}"),
        ("user", "Acme {y}"),
    ]


def test_record_goes_into_a_chat_history(server, model):
    server.script(answer(BAD), answer(GOOD))
    prompt = ChatPromptTemplate([("human", "{text}")])
    record = (prompt | RunnableWithRepair(model, Invoice, route="tool", include_raw=True)).invoke(
        {"text": "Acme"}
    )
    history = InMemoryChatMessageHistory()
    history.add_messages(record["messages"])
    assert [message.type for message in history.messages] == ["ai", "tool", "ai"]
    assert not history.messages[-1].tool_calls  # It would need a result before the chat could go on.
    assert record["raw"].usage_metadata["total_tokens"] == 20


def test_feedback_in_a_history_does_not_ground_a_value():
    invented = '{"vendor": "Zed", "total": 1250}'
    extract = RunnableWithRepair(
        ScriptedChatModel(lambda _: invented), Invoice, grounded=True, include_raw=True
    )
    first = extract.invoke("They billed 1250.")
    assert extract.invoke(["They billed 1250.", *first["messages"], "Again?"])["parsed"] is None


def test_batch_keeps_good_results():
    extract = RunnableWithRepair(ScriptedChatModel(lambda messages: messages[1].text), Invoice)
    for outputs in (
        extract.batch([GOOD, "no"], return_exceptions=True),
        run_async(extract.abatch([GOOD, "no"], return_exceptions=True)),
    ):
        assert (outputs[0], type(outputs[1])) == (INVOICE, ShieldRefusalError)


@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_config_and_callbacks_are_passed_down(method):
    heard, model = Heard(), ScriptedChatModel([BAD, GOOD]).with_config(tags=["inner"])
    config = {"callbacks": [heard], "tags": ["outer"], "configurable": {"session_id": "s1"}}
    list(getattr(RunnableWithRepair(model, Invoice), method)("x", config))
    assert heard.events == [("repair.attempt", "s1"), ("repair.success", "s1")]
    assert [set(tags) for tags in heard.model_tags] == [{"inner", "outer"}] * 2


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("route", ["native", "tool", "text"])
def test_hidden_streaming_gives_the_same_result(server, client, route):
    server.script(answer(TRUNCATED, "length"), answer('{"total": 1250, "vendor": "Ac'), answer(GOOD))
    extract = RunnableWithRepair(clients.connect(client, server), Invoice, route=route, include_raw=True)

    async def events():
        return [event async for event in RunnableLambda(extract.ainvoke).astream_events("x")]

    seen = run_async(events())
    record = seen[-1]["data"]["output"]
    assert (record["parsed"], record["attempts"].usage.total_tokens) == (INVOICE, 30)
    assert [each["name"] for each in seen if each["event"] == "on_custom_event"] == [
        *["repair.attempt"] * 2,
        "repair.success",
    ]


@pytest.mark.parametrize("client", CLIENTS)
def test_cache_does_not_replay_a_truncated_reply(server, client):
    server.script(Say(TRUNCATED, "length"), GOOD)
    cached = clients.connect(client, server)
    cached.cache = InMemoryCache()
    assert clients.ask(cached, route="text") == INVOICE


@pytest.mark.parametrize(
    ("client", "bound"),
    [
        ("lc-openai", {"max_tokens": 50, "stop": ["END"]}),
        ("lc-ollama", {"options": {"num_predict": 50, "stop": ["END"]}}),
    ],
)
def test_bound_settings_survive_a_higher_limit(server, client, bound):
    server.script(answer(TRUNCATED, "length"), answer(GOOD))
    assert (
        clients.ask(clients.connect(client, server, None).bind(**bound).with_retry(), route="tool") == INVOICE
    )
    assert [(body.limits, found(body, "stop")) for body in server.sent] == [
        ({50}, [["END"]]),
        ({100}, [["END"]]),
    ]


def test_profile_rules_a_route_out(server, model):
    server.script(GOOD)
    clients.ask(model.model_copy(update={"profile": {"structured_output": False, "tool_calling": False}}))
    assert server.routes == ["json_mode"]


@pytest.mark.parametrize("unknown", [FakeListChatModel, FakeListLLM])
def test_unknown_model_class_uses_the_text_route(unknown):
    record = clients.ask(unknown(responses=[BAD, GOOD]), include_raw=True)
    assert (record["parsed"], record["attempts"][0].route) == (INVOICE, "text")


def test_call_to_a_real_tool_is_not_an_answer(server, model):
    server.script(Say(calls=(("search", GOOD),)), GOOD)
    assert len(clients.ask(model.bind_tools([search]), include_raw=True)["attempts"]) == 2
    assert server.sent[1].tools == ["search"]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
@pytest.mark.parametrize("include_raw", [False, True])
def test_around_with_structured_output(server, client, method, include_raw):
    stock = clients.connect(client, server).with_structured_output(
        Invoice, method=method, include_raw=include_raw
    )
    server.script(
        answer(TRUNCATED + "}", "length"), answer('{"vendor": "Acme", "total": "12"}'), answer(GOOD)
    )
    assert clients.ask(stock) == INVOICE
    assert server.routes == ["native" if method == "json_schema" else "tool"] * 3
    assert server.sent[2].limits == {200}
    assert "/total" in server.sent[2].text


def test_hidden_raw_reply_is_a_clear_error(model):
    structured = model.with_structured_output(Invoice)
    for hiding in (
        structured | (lambda invoice: invoice),
        structured.with_fallbacks([structured]),
        RunnableLambda(lambda _: INVOICE),
    ):
        with pytest.raises(TypeError, match="raw reply"):
            clients.ask(hiding)


@pytest.mark.parametrize("mode", MODES)
def test_shield_passes_plain_and_tool_calls_through(server, model, mode):
    server.script("Hello {", "Hello {", Say(calls=('{"query": "x"}',)))
    assert [each.content for each in results(shield(model), mode)] == [
        each.content for each in results(model, mode)
    ]
    first, *rest = results(shield(model).bind(seed=1).bind_tools([search]), mode)
    assert sum(rest, first).tool_calls[0]["args"] == {"query": "x"}
    assert server.sent[0] == server.sent[1]
    assert server.sent[2]["seed"] == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "structured",
    [
        lambda model: model.with_config(configurable={"output_schema": Invoice}),
        lambda model: model.bind(response_format=Invoice),
        lambda model: model.bind(
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "I", "schema": Invoice.model_json_schema()},
            }
        ),
    ],
)
def test_shield_gives_a_message_of_clean_json(server, model, mode, structured):
    server.script(BAD, f"```json\n{GOOD}\n```")
    counter = UsageMetadataCallbackHandler()
    (message,) = results(structured(shield(model)).with_config(callbacks=[counter]), mode)
    assert message.content == GOOD
    assert message.usage_metadata["total_tokens"] == counter.usage_metadata["m"]["total_tokens"] == 20


def test_shield_with_json_mode_and_generate(server, model):
    server.script("{'a': 1}")
    counter = UsageMetadataCallbackHandler()
    result = shield(model).generate(
        [[HumanMessage("x")]], callbacks=[counter], response_format={"type": "json_object"}
    )
    assert (result.generations[0][0].text, server.routes) == ('{"a": 1}', ["json_mode"])
    assert counter.usage_metadata["m"]["total_tokens"] == 10


def test_shield_with_structured_output_keeps_bindings_and_falls_back(server, model):
    server.script(Reject(429))
    chain = shield(model).bind(seed=1).with_structured_output(Invoice, method="function_calling")
    backup = shield(ScriptedChatModel([GOOD, GOOD]))
    assert chain.with_fallbacks([backup.with_structured_output(Invoice)]).invoke("x") == INVOICE
    assert shield(model).with_fallbacks([backup]).with_structured_output(Invoice).invoke("x") == INVOICE
    assert (server.sent[0]["seed"], server.routes[0]) == (1, "tool")
