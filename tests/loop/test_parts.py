"""Asking for the failed fields only, and splitting a value that does not fit."""

import copy
import json

import jsonschema_rs
import pytest
from pydantic import BaseModel

from shield_core import ShieldRepairError, ShieldTruncationError
from tests.support.clients import BAD, GOOD, INVOICE, PROMPT
from tests.support.server import Say, answer, found


class Line(BaseModel):
    item: str
    qty: int


class Order(BaseModel):
    vendor: str
    lines: list[Line]
    note: str = ""


RIGHT = {
    "vendor": "Acme",
    "lines": [{"item": f"part number {n}", "qty": n} for n in range(260)],
    "note": "rush",
}
FLAWED = copy.deepcopy(RIGHT)
FLAWED["lines"][37]["qty"] = "many"
REWRITTEN = copy.deepcopy(RIGHT) | {"vendor": "Other"}
REWRITTEN["lines"][37]["item"] = REWRITTEN["lines"][0]["item"] = "changed"


@pytest.mark.parametrize(
    "patch",
    [
        {"lines": {"37": {"qty": 37}}},
        {"lines": [{"qty": 37}]},
        {"lines": [{}] * 37 + [{"qty": 37}]},
        {"/lines/37/qty": 37},
        REWRITTEN,
    ],
    ids=["by index", "short list", "padded", "pointer", "whole value"],
)
def test_only_the_failed_field_changes(server, ask, patch):
    server.script(json.dumps(FLAWED), json.dumps(patch))
    assert ask(Order).model_dump() == RIGHT
    assert len(server.sent[1].text) - len(PROMPT) < 0.1 * len(json.dumps(FLAWED))
    assert "part number 37" in server.sent[1].text


@pytest.mark.parametrize(
    "patch",
    [
        {"lines": [RIGHT["lines"][5]]},
        {"lines": RIGHT["lines"][::-1]},
        {"lines": RIGHT["lines"][1:]},
        {"qty": 37},
    ],
    ids=["another item", "reordered", "shifted", "no path"],
)
def test_part_that_may_be_another_items_is_not_taken(server, ask, patch):
    server.script(json.dumps(FLAWED), json.dumps(patch))
    with pytest.raises(ShieldRepairError):
        ask(Order)
    assert "/lines/37/qty" in server.sent[2].text
    assert len(server.sent[2].text) < 1500


@pytest.mark.parametrize("route", ["native", "tool"])
def test_provider_is_sent_the_schema_of_the_parts(server, ask, route):
    patch = {"lines": {"37": {"qty": 37}}}
    server.script(answer(json.dumps(FLAWED)), answer(json.dumps(patch)))
    assert ask(Order, route=route).model_dump() == RIGHT
    assert jsonschema_rs.is_valid(found(server.sent[1], "schema", "parameters")[0], patch)


def test_list_at_the_root(server, ask):
    server.script('[1, "two", 3]', '{"1": 2}')
    assert ask(list[int], repair_strategy="fields") == [1, 2, 3]


def test_auto_asks_for_fields_when_errors_repeat(server, ask):
    server.script(BAD, BAD, '{"total": 1250}')
    assert ask() == INVOICE
    assert ["only these" in body.text for body in server.sent] == [False, False, True]


def test_reply_strategy_always_asks_for_the_whole(server, ask):
    server.script(json.dumps(FLAWED), json.dumps(REWRITTEN))
    assert ask(Order, repair_strategy="reply").model_dump() == REWRITTEN


def test_issue_with_the_whole_value_needs_a_whole_reply(server, ask):
    server.script("[1, 2]", GOOD)
    assert ask(repair_strategy="fields") == INVOICE


CUT = Say('{"vendor": "Acme", "lines": [', "length")
SPLIT = {"max_output_tokens": 100, "split_calls": 4}


def test_split_halves_groups_until_they_fit(server, ask):
    server.script(CUT, '{"vendor": "Acme", "note": "not asked for"}', CUT, '{"lines": []}', "{}")
    assert ask(Order, **SPLIT) == Order(vendor="Acme", lines=[])
    assert [body.limits for body in server.sent] == [{100}] * 5
    assert CUT.text not in repr(server.sent)


def test_merged_value_is_validated_and_repaired(server, ask):
    server.script(CUT, '{"vendor": 5}', '{"lines": []}', '{"vendor": "Acme"}')
    assert ask(Order, **SPLIT) == Order(vendor="Acme", lines=[])


@pytest.mark.parametrize(
    ("replies", "split_calls", "calls"), [([CUT], 9, 2), ([CUT, '{"vendor": "a"}', CUT], 3, 3), ([CUT], 0, 1)]
)
def test_split_is_bounded(server, ask, replies, split_calls, calls):
    server.script(*replies)
    with pytest.raises(ShieldTruncationError):
        ask(Order, **SPLIT | {"split_calls": split_calls})
    assert len(server.sent) == calls


@pytest.mark.parametrize(
    ("schema", "first", "second"),
    [
        (list[int], [30, "ten", 20], [10, 20, 30]),
        (list[Line], [["A", 1], ["B", "n/a"], ["C", 3]], [["A", 1], ["c", 3], ["D", 9]]),
        (list[Line], [["A", 1], ["B", "two"]], {"1": {"item": "A", "qty": 1}}),
    ],
)
def test_value_of_a_moved_item_is_not_taken(server, ask, schema, first, second):
    def written(items):
        is_pairs = isinstance(items, list) and isinstance(items[0], list)
        return json.dumps([{"item": item, "qty": qty} for item, qty in items] if is_pairs else items)

    server.script(written(first), written(second))
    with pytest.raises(ShieldRepairError):
        ask(schema, repair_strategy="fields")


def test_whole_value_may_drop_a_failed_optional_field(server, ask):
    server.script('{"vendor": "Acme", "lines": [], "note": 5}', '{"vendor": "Other", "lines": []}')
    assert ask(Order, repair_strategy="fields") == Order(vendor="Acme", lines=[])


def test_copied_notation_is_no_part(server, ask):
    class Column(BaseModel):
        type: str
        title: str | None

    server.script(
        '{"type": 1, "title": 2}', '{"type": "string", "title": "string or null"}', '{"title": null}'
    )
    assert ask(Column, repair_strategy="fields") == Column(type="string", title=None)


def test_hidden_list_item_is_not_asked_for_by_number(server, ask):
    server.script(json.dumps(FLAWED), json.dumps(RIGHT))
    assert ask(Order, include_previous_output=False).model_dump() == RIGHT
    assert "only these" not in server.sent[1].text


def test_part_may_have_the_wrappers_name(server, ask):
    class Reading(BaseModel):
        value: int

    server.script(answer('{"value": {"value": "x"}}'), answer('{"value": 3}'))
    assert ask(Reading | None, route="tool", repair_strategy="fields") == Reading(value=3)
