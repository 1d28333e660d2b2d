"""Against a real model, over the four protocols that Ollama serves. Start scripts/serve_ollama.sh, then run:

SHIELD_LIVE_URL=http://127.0.0.1:11434 SHIELD_LIVE_MODEL=smollm2-360m \\
SHIELD_LIVE_TOOL_MODEL=smollm2-1.7b-tools uv run pytest -m live
"""

import os

import pytest
from pydantic import BaseModel, Field

import langchain_shield
import llamaindex_shield
from shield_core import ShieldTruncationError
from tests.support.clients import CLIENTS, ask

URL, NAME = os.environ.get("SHIELD_LIVE_URL"), os.environ.get("SHIELD_LIVE_MODEL")
TOOL_MODEL = os.environ.get("SHIELD_LIVE_TOOL_MODEL")
pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(not (URL and NAME), reason="no live server is named"),
    pytest.mark.filterwarnings("ignore:The output limit"),
]

PATHS = {
    **dict.fromkeys(["lc-ollama", "li-ollama", "lc-anthropic"], ""),
    **dict.fromkeys(["lc-openai", "li-openai-like", "lc-responses", "li-responses"], "/v1"),
}
every_client = pytest.mark.parametrize("client", PATHS)


def connect(client, limit=64, model=NAME, **settings):
    settings |= {"request_timeout" if client == "li-ollama" else "timeout": 600}
    if client == "lc-openai":  # Ollama does not know the name under which this client sends its limit.
        settings |= {"extra_body": {"max_tokens": limit}}
    if client in ("li-responses", "li-ollama"):  # Ollama's default. Another size would reload the model.
        settings = {"context_window": 4096} | settings
    return CLIENTS[client](URL + PATHS[client], limit, model=model, temperature=0, **settings)


class Person(BaseModel):
    name: str
    age: int


TEXT = "Extract the person from this text.\nText: Ines Weber is 73 years old."
INES = Person(name="Ines Weber", age=73)


def objecting_once():
    objections = ["Check the age once more."]

    def check(person):
        if objections:
            raise ValueError(objections.pop())

    return check


@pytest.mark.parametrize("mode", ["sync", "astream"])
@every_client
@pytest.mark.parametrize("route", ["native", "json_mode", "text", "tool"])
def test_cut_reply_and_reask(client, route, mode):
    if (client, route) == ("lc-anthropic", "json_mode") or (route == "tool" and not TOOL_MODEL):
        pytest.skip("no such route")
    model = connect(client, 24, TOOL_MODEL) if route == "tool" else connect(client, 12)
    # Shown the example, SmolLM2-360M can copy its age: see the next test.
    options = {"route": route, "check": objecting_once(), "example": False, "max_repairs": 5}
    record = ask(model, Person, mode, f"{TEXT}\nAnswer in JSON.", include_raw=True, **options)
    kinds = [attempt.error and attempt.error.kind for attempt in record["attempts"]]
    assert record["parsed"] == INES, kinds
    assert {"truncated", "schema"} <= set(kinds)
    assert not record["attempts"].usage.partial


@pytest.mark.parametrize("client", ["lc-ollama", "li-ollama"])
def test_reask_that_does_not_fit_the_context(client):
    model = connect(client, **{"num_ctx" if client == "lc-ollama" else "context_window": 256})
    text = f"{'The weather was fine that day. ' * 25}{TEXT}"
    with pytest.raises(ShieldTruncationError, match="context size, of 256 tokens"):
        ask(model, Person, prompt=text, check=objecting_once())


@every_client
def test_grounding_stops_a_number_copied_from_the_example(client):
    options = {"route": "text", "grounded": True, "retry_no_json": True, "include_raw": True}
    record = ask(connect(client), Person, prompt=TEXT, **options)
    assert record["parsed"] == INES or [issue.path for issue in record["attempts"][-1].error.issues] == [
        "/age"
    ]


@every_client
def test_probe(client):
    report = (langchain_shield if client.startswith("lc") else llamaindex_shield).probe(connect(client))
    # Ollama takes a format on Anthropic's protocol, and does nothing with it.
    assert report.findings["native"] == ("ignored" if client == "lc-anthropic" else "works"), report
    assert report.findings["tool"].startswith(("works", "rejected")), report


def test_step_down_from_a_rejected_tool():
    model = connect("lc-ollama", profile={"structured_output": False})
    assert ask(model, Person, prompt=TEXT) == INES


@every_client
def test_pattern_with_a_digit_class(client):
    class Product(BaseModel):
        sku: str = Field(pattern=r"^[A-Z]{2}-\d{4}$")

    assert ask(connect(client), Product, prompt="Give the SKU of product KT-9870.").sku == "KT-9870"
