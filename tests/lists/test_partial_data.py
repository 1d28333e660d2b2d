import pickle
from pathlib import Path

import pytest

from langchain_shield import RunnableWithRepair, ShieldOutputParser
from langchain_shield.testing import ScriptedChatModel, ScriptedReply
from shield_core import ShieldError
from tests.lists.orders import Order
from tests.support.stepping import model, said, step

A = {"name": "a", "qty": 1}
START = '{"vendor": "Acme", "lines": [{"name": "a", "qty": 1}'


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (START, {"vendor": "Acme", "lines": [A]}),
        (START + ', {"name": "b", "tags": [1, 2], "qty": 2', {"vendor": "Acme", "lines": [A]}),
        (START + '], "total": 12', {"vendor": "Acme", "lines": [A]}),
        (
            START + '], "total": 12, "to": {"city": "Ely", "road": "Hi',
            {"vendor": "Acme", "lines": [A], "total": 12, "to": {"city": "Ely"}},
        ),
        ('{"vendor": "Acme", "lines": [{"name": "a"', {"vendor": "Acme", "lines": []}),
        (f'<think>{{"vendor": "draft"}}</think>Here:\n```json\n{START}, ', {"vendor": "Acme", "lines": [A]}),
        ("{'vendor': 'Acme', 'total': None, 'lin", {"vendor": "Acme", "total": None}),
        ('{"vendor": "draft"}\n</think>{"vendor": "Ac', None),
        ('{"vendor": "Ac', None),
        ("Let me see", None),
    ],
)
def test_cut_reply(text, data):
    assert step(Order, said(text, "length"), model=model()).outcome.error.partial_data == data


@pytest.mark.parametrize(
    ("replies", "data"),
    [
        (['{"vendor": 5}'], {"vendor": 5}),
        (['{"vendor": "Acme", "total": lots}'], {"vendor": "Acme"}),
        (['{"vendor": 5}', '{"vendor": 6}'], {"vendor": 6}),
        (["No."], None),
        (["12"], None),
    ],
)
def test_other_failures(replies, data):
    error = step(Order, *replies, model=model(), route="text", max_repairs=len(replies) - 1).outcome.error
    assert error.partial_data == data


def test_it_pickles_and_stays_out_of_the_message():
    reply = ScriptedReply(START, "length")
    with pytest.raises(ShieldError) as caught:
        RunnableWithRepair(ScriptedChatModel([reply]), Order, max_repairs=0).invoke("go")
    assert pickle.loads(pickle.dumps(caught.value)).partial_data == {"vendor": "Acme", "lines": [A]}
    assert "Acme" not in f"{caught.value} {caught.value!r}"


def test_parser_has_it_too():
    with pytest.raises(ShieldError) as caught:
        ShieldOutputParser(list[int]).parse("[1, 2, 3")
    assert caught.value.partial_data == [1, 2]


def test_errors_that_were_pickled_without_it_have_none():
    errors = pickle.loads((Path(__file__).parents[1] / "pickles/format-1/errors.pickle").read_bytes())
    assert [error.partial_data for error in errors] == [None] * 4
