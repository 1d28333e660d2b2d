"""Replies in which something valid stands near the answer, or in its place, and is not it."""

from decimal import Decimal

import pytest
from pydantic import BaseModel, model_validator

from tests.reading.test_rules import BOLT, ITEM, NUMBERS, OPTIONAL, outcome

ITEMS = {"type": "array", "items": ITEM}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("[1, 2], [3, 4]", "ambiguous"),
        ("Input: [3,1,2]\nI sorted it to [1,2,3]", "ambiguous"),
        ("The answer is [4, 7], or maybe [4, 8].", "ambiguous"),
        ("As shown in [1, 2], the answer is [4, 7].", "ambiguous"),
        ("The answer is [4, 7], see [1, 2].", "ambiguous"),
        ("By the timetable [2], they are:\n[4, 7]", [4, 7]),
        ("[4, 7]\nNej, [5] är rätt.", "ambiguous"),
        ("I cannot rate these on a scale [0, 10].", "no_json"),
        ("Published [2019]. Cannot say.", "no_json"),
        ("The scores are [0, 10].", [0, 10]),
        ("Here you go [0.5, 10]", [0.5, 10]),
        ("scores = [0.5, 10]", [0.5, 10]),
        ("[1, 2, 3]\n... and 40 more", "syntax"),
        ("[\n1,\n2\n// add all 50 states\n]", "syntax"),
        ("[\n1,\n2\n// 以下同様\n]", "syntax"),
        ("[1, 2, /* 97 of them */]", "syntax"),
        ("[1, 2, // und weitere\n]", "syntax"),
        ("[\n1, // first\n2, // second\n]", "syntax"),
    ],
)
def test_lists_among_prose(reply, expected):
    assert outcome(reply, NUMBERS) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('For example:\n{"name": "x"}\nAnd for your text:\n{"name": "bolt", "qty": "two"}', "ambiguous"),
        ('I get {"name": "x"}. Wait, it is {"name": "bolt", "qty": "two"}.', "ambiguous"),
        ('[{"name": "a"}, {"name": "b"}]\n{"name": "bolt"}', "ambiguous"),
        ('{"name": "bolt"}\nThis would not do:\n{"name": 1}', "ambiguous"),
        ('Draft:\n{"name": 1}\nFinal: {"name": "bolt"}', "ambiguous"),
    ],
)
def test_a_valid_illustration_does_not_beat_an_invalid_answer(reply, expected):
    assert outcome(reply, ITEM) == expected


@pytest.mark.parametrize(
    "reply",
    [
        "'name': 'kit', 'part': {'name': 'bolt'}",
        'name: "kit", part: {"name": "bolt"}',
        '{"name": "bolt"}, name: "kit"',
        'Here: [..., {"name": "bolt"}',
    ],
)
def test_a_member_is_not_promoted(reply):
    assert outcome(reply, ITEM) == "syntax"


def test_a_list_inside_an_open_string_is_not_promoted():
    assert outcome('"the values are: [1, 2, 3]', None, None) == "truncated"


@pytest.mark.parametrize(
    ("reply", "schema", "expected"),
    [
        ('{"name": "Item", "params": {"name": "bolt"}}', ITEM, BOLT),
        ('{"name": "Item", "arguments": {"name": "bolt"}, "thought": "easy"}', ITEM, "schema"),
        ('{"name": "Item", "parameters": {}}', ITEM, "schema"),
        ('[{"name": "Item", "arguments": {"name": "bolt"}}]', ITEMS, "schema"),
        (
            '{"type": "object", "properties": {"title": "T"}}',
            {"properties": {"title": {}, "type": {}}},
            "schema",
        ),
        (
            '{"name": "bolt", "qty": 1, "input": {"qty": 2}}',
            OPTIONAL,
            {**BOLT, "qty": 1, "input": {"qty": 2}},
        ),
    ],
)
def test_envelopes_that_validate(reply, schema, expected):
    assert outcome(reply, schema) == expected


@pytest.mark.parametrize(
    "reply",
    [
        'Sizes are in (0, 120].\n{"name": "bolt"}',
        '{"name": "bolt"}\nSizes are in (0, 120].',
        'I left out the "[" sign.\n{"name": "bolt"}',
        'Mind the { sign, as in: {"name": "bolt"}',
        'In JSON format:\n{"name": "bolt"}\nIt follows {"name": "string", "qty": "integer"}.',
        '<think />\n{"name": "bolt"}',
        '<thought_process>{"name": "nut"}</thought_process>{"name": "bolt"}',
        '<|thinking|>{"name": "nut"}<|/thinking|>{"name": "bolt"}',
        '{"name": "bolt" // no other name given\n}',
        '{"name": "bolt" // made on May 3, 2020\n}',
    ],
)
def test_harmless_surroundings(reply):
    assert outcome(reply, ITEM) == BOLT


@pytest.mark.parametrize(
    ("reply", "schema", "kind"),
    [
        ('```json\n{"name": "nut"}\n```Actually {"name": "bolt"}', ITEM, "ambiguous"),
        ('{"name": "yes"/"no"}', ITEM, "syntax"),
        ('{"a": {"name": "nut", "b": {"name": "bolt"}', {"additionalProperties": ITEM}, "syntax"),
        *[(rf'"{text}"', None, "syntax") for text in (r"z:\temp", r"C:\\Program Files\new", r"$\rule{1}$")],
        ("1e-99999999999999999999", Decimal, "schema"),
    ],
)
def test_second_readings(reply, schema, kind):
    assert outcome(reply, schema) == kind


@pytest.mark.parametrize(
    ("reason", "kind"),
    [("FINISH_REASON_MAX_TOKENS", "truncated"), ("max_tokens_reached", "truncated"), ("blocked", "refusal")],
)
def test_finish_reasons_with_affixes(reason, kind):
    assert outcome("{}", None, reason) == kind


def test_a_missing_key_that_trips_a_validator_is_the_models_fault():
    class Trimmed(BaseModel):
        name: str

        @model_validator(mode="before")
        @classmethod
        def trim(cls, data):
            return {"name": data["name"].strip()}

    assert outcome('{"nom": "bolt"}', Trimmed) == "schema"
