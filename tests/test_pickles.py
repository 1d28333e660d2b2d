"""What a release has pickled opens whole. `scripts/make_pickles.py` wrote these with commit 330ea2a."""

import pickle
from pathlib import Path

import pytest
from langchain_core.exceptions import OutputParserException

from shield_core import (
    Advice,
    Attempts,
    Grounded,
    Partial,
    ProbeReport,
    Repair,
    ShieldRefusalError,
    ShieldRepairError,
    ShieldTruncationError,
    Usage,
)

GOOD, BAD = '{"date": "May", "totals": [12, 50]}', '{"date": "May", "totals": ["lots"],}'


@pytest.fixture(params=["as stored", "stored again"])
def load(request):
    def load(name):
        loaded = pickle.loads((Path(__file__).parent / f"pickles/format-1/{name}.pickle").read_bytes())
        return loaded if request.param == "as stored" else pickle.loads(pickle.dumps(loaded))

    return load


def test_errors(load):
    repair, cut, refusal, from_llamaindex = load("errors")
    assert isinstance(repair, ShieldRepairError) and isinstance(repair, OutputParserException)
    assert isinstance(cut, ShieldTruncationError)
    assert (type(refusal), type(from_llamaindex)) == (ShieldRefusalError, ShieldRepairError)
    assert str(repair).startswith("No valid Bill after 2 calls (schema):\n- /totals/0")
    assert (repair.partial_text, repair.usage, cut.partial_text) == (BAD, Usage(20, 20, 40), GOOD[:-2])
    assert [issue.path for issue in repair.last_error.issues] == ["/totals/0"]


def test_attempts(load):
    attempts = load("attempts")
    assert type(attempts) is Attempts
    first, second = attempts
    assert (first.route, first.reply, first.finish_reason, first.error.kind) == (
        "text",
        BAD,
        "stop",
        "schema",
    )
    assert (first.repairs, second.error, second.feedback) == ([Repair("trailing_comma", 34)], None, None)
    assert first.feedback.startswith("Your reply has these problems")
    assert "40 tokens" in attempts._repr_html_()


def test_verdicts(load):
    good, bad = load("verdicts")
    assert (good.value, good.text, good.reply) == ({"date": "May", "totals": [12, 50]}, GOOD, f"Sure: {GOOD}")
    assert (good.valid, good.repairs, bad.valid, bad.error.kind) == (
        True,
        [Repair("prose", 0)],
        False,
        "schema",
    )


def test_events(load):
    first, *_, last = load("events")
    assert (first.name, first.kind, first.paths, first.session_id) == (
        "repair.attempt",
        "schema",
        ("/totals/*",),
        "s1",
    )
    assert (last.name, last.schema, last.model, last.repair_tokens) == (
        "repair.success",
        "Bill",
        "scripted",
        20,
    )
    assert last.seconds > 0


def test_snapshots(load):
    built, *streamed = load("snapshots")
    assert built == Partial({"totals": [12]}, 1)
    assert streamed[-1] == Partial({"date": "May", "totals": [12, 50]})
    assert Partial({"date": "May", "totals": [12]}) in streamed


def test_other_records(load):
    tally, advice, mark, reply, report = load("others")
    assert (tally.failed, tally.reasked, reply.finish_reason, mark) == (3, 1, "length", Grounded())
    assert (type(advice), advice.path, type(report), report.model) == (
        Advice,
        "/date",
        ProbeReport,
        "scripted",
    )


def test_parsers(load):
    for parser in load("parsers"):
        assert parser.parse('{"date": "May", "totals": ["12"],}') == {"date": "May", "totals": [12]}
