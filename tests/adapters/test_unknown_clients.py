"""Clients that are in no table start on the route of their own structured call."""

import pytest
from langchain_core.output_parsers import JsonOutputParser

from langchain_shield import _model as langchain_table
from llamaindex_shield import _transport as llamaindex_table
from tests.support.clients import BAD, CLIENTS, GOOD, INVOICE, ask, connect
from tests.support.server import Reject, answer, found

STOCK_ROUTES = {
    **dict.fromkeys(
        ["lc-openai", "lc-litellm", "lc-gemini", "lc-ollama", "li-openai", "li-ollama"], "native"
    ),
    **dict.fromkeys(
        ["lc-groq", "lc-mistral", "lc-openrouter", "lc-anthropic", "li-bedrock", "li-litellm"], "tool"
    ),
    # Their own calls go straight to the SDK, so that only their tools can be found.
    **dict.fromkeys(["li-anthropic", "li-gemini"], "tool"),
}


@pytest.fixture
def unheard_of(monkeypatch):
    for table in (langchain_table, llamaindex_table):
        monkeypatch.setattr(table, "_BY_CLASS_NAME", {})


@pytest.mark.parametrize("client", [name for name in STOCK_ROUTES if name in CLIENTS])
def test_real_client_that_is_in_no_table(server, unheard_of, client):
    model = connect(client, server)
    for mode in ("sync", "astream"):
        server.script(answer(BAD), answer(GOOD))
        assert ask(model, mode=mode) == INVOICE
        assert server.routes == [STOCK_ROUTES[client]] * 2
        assert server.sent[0].schema["required"] == ["vendor", "total"]
    server.script(lambda body: GOOD if body.route == "text" else Reject(400))
    assert ask(model) == INVOICE


def test_client_with_a_keyword_of_its_own(server, unheard_of):
    class Guided(type(connect("lc-openai", server))):
        def with_structured_output(self, schema):
            return self.bind(extra_body={"guided_json": schema}) | JsonOutputParser()

    server.script(GOOD)
    record = ask(Guided(model="m", base_url=server.url, api_key="key"), include_raw=True)
    assert (record["parsed"], record["attempts"][0].route) == (INVOICE, "native")
    assert found(server.sent[0]["guided_json"], "required") == [["vendor", "total"]]


def test_client_that_cannot_force_a_tool_by_name(server, unheard_of):
    class AnyTool(type(connect("lc-mistral", server))):
        def bind_tools(self, tools, tool_choice=None, **kwargs):
            assert tool_choice == "any"
            return super().bind_tools(tools, tool_choice=tool_choice, **kwargs)

    server.script(answer(GOOD))
    assert ask(AnyTool(base_url=server.url, api_key="key")) == INVOICE
    assert server.routes == ["tool"]
