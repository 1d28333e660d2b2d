"""Every doubt has a way out. A scripted model takes each, through the real clients and on every route."""

import json

import pytest
from pydantic import BaseModel

from shield_core import ShieldRepairError
from tests.support import clients
from tests.support.wire import Say


class Note(BaseModel):
    text: str
    tag: str


def note(text, tag="a"):
    return f'{{"text": "{text}", "tag": "{tag}"}}'


# The doubtful reply, what the feedback must say, and a reply for each reading: the other one, then JSON's.
DOUBTS = {
    "path": (note(r"C:\temp"), [r"\\", r"\u0009"], note(r"C:\\temp"), note(r"C:\u0009emp")),
    "pattern": (note(r"\bcat"), [r"\\", r"\u0008"], note(r"\\bcat"), note(r"\u0008cat")),
    "formula": (note(r"$\nu$"), [r"\\", r"\u000a"], note(r"$\\nu$"), note(r"$\u000au$")),
    "token": (note("Graz<|end|>"), ["Leave it out", r"\u003c"], note("Graz"), note(r"Graz\u003c|end|>")),
    "nul": (
        note(r"K\u0000ln"),
        ["the letter itself", "as codes"],
        note("Köln"),
        note(r"\u004b\u0000\u006cn"),
    ),
    "notation": (note("string", "string"), [r"\u0073"], note("Hi"), note(r"\u0073tring", "string")),
    "blanks": (note("___", "___"), ["Fill in", r"\u005f"], note("Hi"), note(r"\u005f__", "___")),
}
each_doubt = pytest.mark.parametrize("doubt", DOUBTS)
ROUTES = ["text", "json_mode", "native", "tool"]
SPELLING_SURVIVES = [
    *((name, route) for name in ("lc-openai", "li-openai-like") for route in ROUTES),
    *(("lc-gemini", "native"), ("li-ollama", "json_mode")),
]
PARSES_ARGUMENTS = ["lc-anthropic", "lc-gemini", "lc-bedrock", "lc-ollama", "li-anthropic", "li-ollama"]


def play(server, route, *replies):
    server.script(*(Say(calls=[reply]) if route == "tool" else reply for reply in replies))


@each_doubt
@pytest.mark.parametrize(("client", "route"), SPELLING_SURVIVES)
def test_the_feedback_says_how_to_write_each_reading(server, client, route, doubt):
    doubtful, advice, *readings = DOUBTS[doubt]
    for reading in readings:
        play(server, route, doubtful, reading)
        assert clients.ask(clients.connect(client, server), Note, route=route) == Note(**json.loads(reading))
        assert all(words in server.sent[-1].text for words in advice)


@pytest.mark.parametrize(("mode", "doubt"), [("sync", "path"), ("sync", "nul"), ("stream", "token")])
@pytest.mark.parametrize("client", clients.CLIENTS)
def test_a_tool_call_can_say_each_reading_through_any_client(server, client, mode, doubt):
    doubtful, _, *readings = DOUBTS[doubt]
    for reading in readings:
        play(server, "tool", doubtful, reading)
        model = clients.connect(client, server)
        assert clients.ask(model, Note, mode, route="tool", max_repairs=1) == Note(**json.loads(reading))


@each_doubt
@pytest.mark.parametrize("client", PARSES_ARGUMENTS)
def test_parsed_arguments_are_believed_the_second_time(server, client, doubt):
    doubtful = DOUBTS[doubt][0]
    play(server, "tool", doubtful)
    assert clients.ask(clients.connect(client, server), Note, route="tool") == Note(**json.loads(doubtful))
    assert len(server.sent) == 2


@each_doubt
def test_a_model_that_could_spell_it_otherwise_is_not_believed(server, ask, doubt):
    server.script(DOUBTS[doubt][0])
    with pytest.raises(ShieldRepairError):
        ask(Note)


@pytest.mark.parametrize("doubt", [name for name in DOUBTS if name not in ("blanks", "notation")])
def test_a_settled_spelling_survives_a_field_repair(server, ask, doubt):
    settled = DOUBTS[doubt][-1]
    server.script(settled.replace('"a"', "1"), '{"/tag": "a"}')
    assert ask(Note, repair_strategy="fields") == Note(**json.loads(settled))
    assert len(server.sent) == 2
