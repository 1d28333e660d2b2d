"""Each private part of LangChain that the adapter leans on. A failure here names the one that has changed."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.messages import AIMessage
from langchain_core.runnables import ConfigurableField, RunnableLambda, ensure_config
from langchain_core.tracers.context import collect_runs
from langchain_openai import custom_tool
from langgraph.constants import TAG_NOSTREAM
from langgraph.graph import START, MessagesState, StateGraph

from langchain_shield import RunnableWithRepair, _internals, shield
from langchain_shield.testing import ScriptedChatModel
from tests.support.clients import connect
from tests.support.event_loop import run_async
from tests.support.invoices import Invoice
from tests.support.server import Say


@pytest.fixture
def model(server):
    return connect("lc-openai", server)


def test_copy_of_a_model_keeps_its_serialized_form(model):
    assert vars(_internals.copy_with(model, {"max_tokens": 7}))["_serialized"] is model._serialized


def test_collecting_a_copy_leaves_the_models_connections_open(server):
    model = connect("lc-gemini", server)
    _internals.copy_with(model, {"max_output_tokens": 7})
    server.script("Hi.")
    assert model.invoke("Hi").text == "Hi."


def test_models_that_a_config_chooses(server, model):
    late = init_chat_model(base_url=server.url, api_key="key")
    fields = model.configurable_fields(model_name=ConfigurableField("model"))
    for each in (late, fields):
        assert _internals.is_configurable(each)
        assert _internals.configure(each, {"configurable": {"model": "gpt-4o"}}).model_name == "gpt-4o"
    assert not _internals.is_configurable(model)


@pytest.mark.parametrize("name", ["openai", "anthropic", "ollama", "groq", "mistral", "openrouter"])
def test_http_clients(server, name):
    model = connect(f"lc-{name}", server)
    for is_async in (False, True):
        client = _internals.http_client(model, is_async=is_async)
        assert hasattr(client, "event_hooks") and hasattr(client, "aclose") == is_async


def test_missing_http_client_warns(model):
    with pytest.warns(RuntimeWarning, match="HTTP client of BaseChatOpenAI"):
        _internals.http_client(model.model_copy(update={"root_client": None}), is_async=False)


def test_cache_key_is_the_messages_as_json():
    cache = InMemoryCache()
    message = AIMessage("Hi.", response_metadata={"finish_reason": "stop"})
    ScriptedChatModel(["Hi."], cache=cache).invoke([message])
    ((prompt, _),) = cache._cache
    key = _internals.without_message_metadata(prompt)
    assert "finish_reason" in prompt and "finish_reason" not in key and "Hi." in key
    with pytest.warns(RuntimeWarning, match="cache key"):
        _internals.without_message_metadata(json.dumps([{"content": "Hi."}]))


@pytest.mark.parametrize("include_raw", [False, True])
@pytest.mark.parametrize("method", ["json_mode", "function_calling"])
def test_what_with_structured_output_builds(model, method, include_raw):
    runnable = model.with_structured_output(Invoice, method=method, include_raw=include_raw)
    assert Invoice in _internals.parsed_classes(runnable)
    assert RunnableWithRepair(runnable).OutputType is Invoice
    raw = _internals.raw_step(runnable.first)
    assert (raw is not None) == include_raw
    assert _internals.TRACED_FORMAT in (raw or runnable.first).kwargs


def test_call_that_with_structured_output_would_make(model):
    found, kwargs = _internals.stock_call(model, Invoice.model_json_schema())
    assert (found, list(kwargs)) == (model, ["response_format"])


def test_config_reaches_a_call_that_is_given_none():
    with _internals.using_config({"tags": ["ours"]}):
        assert ensure_config()["tags"] == ["ours"]
    assert ensure_config()["tags"] == []


def test_stream_is_one_run():
    async def pieces(config):
        yield "a"

    async def collect():
        return [each async for each in _internals.astream_as_run(step, "x", None, pieces)]

    step = RunnableLambda(str)
    with collect_runs() as collector:
        assert list(_internals.stream_as_run(step, "x", None, lambda config: (each for each in "a"))) == ["a"]
        assert run_async(collect()) == ["a"]
    assert [run.outputs for run in collector.traced_runs] == [{"output": "a"}] * 2


def test_langgraphs_message_stream_is_found_and_can_be_muted():
    def node(state, config):
        (stream,) = _internals.message_streams(config)
        manager = config["callbacks"].copy()
        manager.remove_handler(stream)
        manager.add_handler(_internals.muted(stream, keeps_events=False))
        model.invoke("x", {"callbacks": manager})
        model.invoke("x", {"tags": [_internals.NO_STREAM]})
        model.invoke("x")

    model = ScriptedChatModel(["Muted.", "Tagged.", "Shown."])
    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    assert "".join(chunk.text for chunk, _ in graph.stream({}, stream_mode="messages")) == "Shown."
    assert _internals.NO_STREAM == TAG_NOSTREAM


def test_renamed_message_stream_warns():
    members = {"__module__": "langgraph.pregel", "tap_output_iter": print, "on_llm_new_token": print}
    handler = type("Renamed", (BaseCallbackHandler,), members)()
    with pytest.warns(RuntimeWarning, match="handler of streamed messages"):
        assert _internals.message_streams({"callbacks": CallbackManager([handler])}) == []


def test_strategy_that_an_agent_prefers(server, model):
    assert _internals.agent_prefers_native(shield(connect("lc-openai", server, model="gpt-4o")), [])
    assert not _internals.agent_prefers_native(model, [])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_schemas_of_the_agent_that_binds_its_tools(strategy):
    class Model(ScriptedChatModel):
        def bind_tools(self, tools, **kwargs):
            raise LookupError(_internals.agent_schemas())

    with pytest.raises(LookupError) as raised:
        create_agent(Model([]), response_format=strategy(Invoice)).invoke({"messages": ["x"]})
    assert (raised.value.args[0], _internals.agent_schemas()) == ({"Invoice": Invoice}, {})


def test_keys_that_chatopenai_keeps_calls_under(server):
    @custom_tool
    def run(program: str) -> str:
        """Run a program."""

    server.script(Say(calls=(("run", "print(1)"), ("pay", "{}"))))
    message = connect("lc-responses", server, output_version="v0").bind_tools([run]).invoke("Run it.")
    assert message.tool_calls[0]["args"] == {_internals.FREEFORM_ARGUMENT: "print(1)"}
    assert _internals.CALL_ITEM_IDS in message.additional_kwargs


def test_hooks_by_which_a_shielded_model_names_its_provider(model):
    assert (shield(model)._llm_type, shield(model)._get_ls_params()) == (
        model._llm_type,
        model._get_ls_params(),
    )
