"""Against a real model. Start scripts/serve_ollama.sh, then run:

SHIELD_LIVE_URL=http://127.0.0.1:11434 SHIELD_LIVE_MODEL=smollm2-360m uv run pytest -m live
"""

import os

import pytest
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from llama_index.llms.ollama import Ollama
from llama_index.llms.openai_like import OpenAILike
from pydantic import BaseModel, Field

import langchain_shield
import llamaindex_shield
from tests.support.clients import ask

URL, NAME = os.environ.get("SHIELD_LIVE_URL"), os.environ.get("SHIELD_LIVE_MODEL")
pytestmark = [pytest.mark.live, pytest.mark.skipif(not (URL and NAME), reason="no live server is named")]

SAME = {"model": NAME, "temperature": 0}
CLIENTS = {
    "lc-ollama": lambda: ChatOllama(base_url=URL, num_predict=64, **SAME),
    "lc-openai": lambda: ChatOpenAI(base_url=f"{URL}/v1", api_key="-", extra_body={"max_tokens": 64}, **SAME),
    "li-ollama": lambda: Ollama(
        base_url=URL, context_window=2048, request_timeout=600, additional_kwargs={"num_predict": 64}, **SAME
    ),
    "li-openai-like": lambda: OpenAILike(
        api_base=f"{URL}/v1", api_key="-", is_chat_model=True, max_tokens=64, timeout=600, **SAME
    ),
}
every_client = pytest.mark.parametrize("client", CLIENTS)


class Person(BaseModel):
    name: str
    age: int


TEXT = "Extract the person from this text.\nText: Ines Weber is 73 years old."
INES = Person(name="Ines Weber", age=73)


@every_client
@pytest.mark.parametrize("route", ["auto", "native", "json_mode", "text"])
@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_route(client, route, mode):
    # Shown the example, SmolLM2-360M can copy its age: see the next test.
    record = ask(CLIENTS[client](), Person, mode, TEXT, route=route, include_raw=True, example=False)
    assert record["parsed"] == INES
    assert not record["attempts"].usage.partial


@every_client
def test_grounding_stops_a_number_copied_from_the_example(client):
    options = {"route": "text", "grounded": True, "retry_no_json": True, "include_raw": True}
    record = ask(CLIENTS[client](), Person, prompt=TEXT, **options)
    assert record["parsed"] == INES or [issue.path for issue in record["attempts"][-1].error.issues] == [
        "/age"
    ]


@every_client
def test_probe(client):
    report = (langchain_shield if client.startswith("lc") else llamaindex_shield).probe(CLIENTS[client]())
    assert "native" in report.working, report
    assert report.findings["tool"].startswith(("works", "rejected")), report


def test_step_down_from_a_rejected_tool():
    model = CLIENTS["lc-ollama"]().model_copy(update={"profile": {"structured_output": False}})
    assert ask(model, Person, prompt=TEXT) == INES


@pytest.mark.filterwarnings("ignore:The output limit")
def test_cut_reply_is_asked_again():
    model = CLIENTS["lc-ollama"]().model_copy(update={"num_predict": 8})
    record = ask(model, Person, prompt=TEXT, include_raw=True)
    assert (record["attempts"][0].error.kind, record["parsed"]) == ("truncated", INES)


@every_client
def test_pattern_with_a_digit_class(client):
    class Product(BaseModel):
        sku: str = Field(pattern=r"^[A-Z]{2}-\d{4}$")

    assert ask(CLIENTS[client](), Product, prompt="Give the SKU of product KT-9870.").sku == "KT-9870"
