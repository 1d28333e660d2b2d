"""Finding a value's tokens: right, or not at all."""

import json
import math
import random

import pytest

from shield_core._providers.responses import Token, as_tokens, logprobs_in
from shield_core._report.provenance import TokenisedReply, locate
from shield_core._types.paths import scalars


def written(data, reply, start=0):
    return [reply[begin:end] for begin, end in locate(data, reply, start).values()]


@pytest.mark.parametrize(
    ("data", "reply", "expected"),
    [
        ({"a": "a", "b": [1, None]}, '{"a":"a","b":[1,null]}', ['"a"', "1", "null"]),
        ({"a": True, "b": None}, "{'a': True, 'b': None,}", ["True", "None"]),
        ({"a": 1, "b": 1.5}, "{a: 1, // not 1.5\n b: /* b: 1.5 */ 15e-1}", ["1", "15e-1"]),
        ({"a": "é\n😀"}, r'{"a": "\u00e9\n\ud83d\ude00"}', [r'"\u00e9\n\ud83d\ude00"']),
        ({"a": r"C:\new\dir"}, r'{"a": "C:\new\dir"}', [r'"C:\new\dir"']),
        ({"a": 'say "hi"', "b": ""}, '{"a": "say "hi"", "b": ""}', ['"say "hi""', '""']),
        ({"a": "it's"}, r"{“a”: 'it\'s'}", [r"'it\'s'"]),
        ({"a": ", //"}, '{"a": ", //"}', ['", //"']),
        ({"a": 5}, '{"a": "5"}', ['"5"']),
        ({"a": "x"}, json.dumps('{"a": "x"}'), [r"\"x\""]),
        ([{"a": 1}, {"a": 2}], '{"a": 1}\n{"a": 2}', ["1", "2"]),
        (None, " null", ["null"]),
    ],
)
def test_scalars_are_found_as_they_were_written(data, reply, expected):
    assert written(data, reply) == expected


@pytest.mark.parametrize(
    ("data", "before", "scalar", "after"),
    [
        (["value"], '{"value": [', '"value"', "]}"),
        ("value", '{"value": ', '"value"', "}"),
        ({"name": "Ann"}, '{"name": "Person", "arguments": {"name": ', '"Ann"', "}}"),
        ({"a": 1}, '{"a": {"a": ', "1", "}}"),
    ],
)
def test_a_wrapper_is_not_taken_for_the_value(data, before, scalar, after):
    assert list(locate(data, before + scalar + after).values()) == [(len(before), len(before + scalar))]


def test_a_draft_before_the_answer_is_passed_over():
    draft = '<think>{"a": 1}</think>'
    assert locate({"a": 1}, draft + '{"a": 1}', len(draft)) == {("a",): (len(draft) + 6, len(draft) + 7)}


@pytest.mark.parametrize(
    ("data", "reply"),
    [
        (3, '{"count": 3, "value": 3}'),
        ({"a": 1}, '{"a": 12}'),
        ({"a": 1}, '{"a": true}'),
        ({"a": "x"}, '{"a": "xy"}'),
        ({"a": 1, "b": 2}, '{"a": 1, "c": 0, "b": 2}'),
    ],
)
def test_in_doubt_nothing_is_found(data, reply):
    assert locate(data, reply) == {}


def test_in_any_json_each_place_holds_its_own_scalar():
    rng = random.Random(3)

    def text():
        return "".join(rng.choices('a1 "\\:,{]/#\né😀', k=rng.randrange(4)))

    def value(depth):
        items = [value(depth - 1) for _ in range(rng.randrange(4) if depth else 0)]
        containers = [items, {text(): item for item in items}] * 3
        return rng.choice([text(), text(), 1, -1.5, 10**30, True, None, *containers])

    for _ in range(500):
        data = value(3)
        reply = json.dumps(data, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        places = locate(data, reply)
        assert {path: json.loads(reply[a:b]) for path, (a, b) in places.items()} == dict(scalars(data)), reply


def tokens(*pairs):
    return [Token(text if isinstance(text, bytes) else text.encode(), math.log(p)) for text, p in pairs]


def test_probability_is_the_product_over_overlapping_tokens():
    reply = TokenisedReply(
        '["é", 1]', tokens(("[", 0.1), (b'"\xc3', 0.5), (b'\xa9",', 0.4), (" 1", 0.9), ("]", 0.1))
    )
    assert reply.probability((1, 4)) == pytest.approx(0.2)
    assert reply.probability((6, 7)) == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("spelled", "expected"),
    [
        ([("42", 0.1), (" is my guess", 0.1), ("42", 0.8)], 0.8),
        ([("42", 0.8), ("<|end|>", 0.1)], 0.8),
        ([("42", 0.1), ("42", 0.8), ("<|end|>", 0.1)], None),
        ([("4", 0.8)], None),
        ([("43", 0.8)], None),
    ],
)
def test_tokens_must_spell_the_reply(spelled, expected):
    assert TokenisedReply("42", tokens(*spelled)).probability((0, 2)) == pytest.approx(expected)


@pytest.mark.parametrize("entry", [{"token": "42"}, {"token": "42", "logprob": None, "bytes": 7}, None, "42"])
def test_a_malformed_entry_gives_no_probability(entry):
    assert TokenisedReply("42", as_tokens([entry])).probability((0, 2)) is None


def test_geminis_tokens_are_read():
    from google.genai.types import GenerateContentResponse

    result = {"chosenCandidates": [{"token": "42", "logProbability": -0.5}]}
    response = GenerateContentResponse.model_validate({"candidates": [{"logprobsResult": result}]})
    # LlamaIndex's client hands over the first candidate, dumped.
    for body in (response, response.candidates[0].model_dump()):
        assert as_tokens(logprobs_in(body)) == [Token(b"42", -0.5)]
