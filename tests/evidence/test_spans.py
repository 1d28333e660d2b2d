"""A value's spans begin with the one in its own item, and equal values share theirs."""

import copy
import dataclasses
import json
import pickle
from typing import Any

import pytest

from shield_core._grounding.source import Source
from shield_core._read.result import FromChunk, Merged, ParseResult
from shield_core._report.evidence import evidence_for
from shield_core._validate import validator_for


def evidence(value, text, origin=None):
    result = ParseResult(json=json.dumps(value), origin=origin)
    return evidence_for(validator_for(Any).schema_index, result, Source(text), is_private=False)


def table(rows, separator=","):
    return "".join(separator.join(map(str, row.values())) + "\n" for row in rows)


def line_of(found, text):
    return text.count("\n", 0, found.spans[0][0])


def priced(count):
    return [{"sku": f"A-{number}", "qty": 1, "currency": "EUR"} for number in range(2, count + 2)]


@pytest.mark.parametrize("separator", [",", " | ", "\t"])
@pytest.mark.parametrize(
    "rows",
    [
        priced(70),
        [{"currency": "EUR", "note": "a long note between them", "sku": f"B{n}"} for n in range(9)],
        [{"city": city, "year": year} for city in ("Oslo", "Rome", "Bern") for year in (2001, 2002)],
        [{"qty": 1, "currency": "EUR"}] * 5,
    ],
    ids=["one rare value", "the rare value last", "only common values", "equal rows"],
)
def test_the_first_span_is_in_the_values_own_row(rows, separator):
    text = table(rows, separator)
    for pointer, found in evidence(rows, text).items():
        assert line_of(found, text) == int(pointer.split("/")[1])


def test_items_need_not_be_in_the_order_of_the_text():
    rows = priced(5)
    found = evidence(rows[::-1], table(rows))
    assert [line_of(found[f"/{index}/currency"], table(rows)) for index in range(5)] == [4, 3, 2, 1, 0]


def test_the_first_span_is_in_the_values_own_chunk():
    text = "Ann,EUR\nAnn,EUR\nAnn,EUR\n"
    origin = Merged(None, FromChunk(None, (16, 24)), {(0,): (0,), (1,): (1,)})
    origin = Merged(origin, FromChunk(None, (8, 16)), {(2,): (0,)}, removed=((1,),))
    found = evidence([{"name": "Ann", "currency": "EUR"}] * 2, text, origin)
    assert found["/0/currency"].spans == ((20, 23), (4, 7), (12, 15))
    assert found["/1/name"].spans == ((8, 11), (0, 3), (16, 19))


def test_a_value_that_its_chunk_lacks_keeps_its_other_spans():
    found = evidence({"city": "Oslo"}, "Oslo\nAnn", FromChunk(None, (5, 8)))
    assert found["/city"].spans == ((0, 4),)


def test_shared_spans_behave_as_a_tuple():
    rows = priced(70)
    text = table(rows)
    found = evidence(rows, text)["/7/currency"]
    every = [(start, start + 3) for start in range(len(text)) if text.startswith("EUR", start)]
    expected = (every[7], *every[:7], *every[8:])
    assert found.spans == expected and expected == found.spans and hash(found.spans) == hash(expected)
    assert (found.spans[-1], found.spans[6:9], len(found.spans)) == (expected[-1], expected[6:9], 70)
    assert dataclasses.asdict(found)["spans"] == expected
    assert pickle.loads(pickle.dumps(found)) == copy.deepcopy(found) == found


def test_a_pickle_grows_with_the_rows_and_not_with_their_square():
    small, large = (len(pickle.dumps(evidence(rows, table(rows)))) for rows in (priced(60), priced(600)))
    assert large < 12 * small


@pytest.mark.parametrize("written", ["5 March 2026", "March 5, 2026", "Mar. 5th, 2026", "2026年3月5日"])
def test_a_date_is_found_in_words(written):
    assert evidence("2026-03-05", f"Due {written}.")[""].spans == ((4, 4 + len(written)),)


@pytest.mark.parametrize("written", ["05/03/2026", "15 March 2026", "5 March 2025"])
def test_what_may_be_another_date_is_not_found(written):
    assert evidence("2026-03-05", f"Due {written}.")[""].spans == ()


@pytest.mark.parametrize(
    ("text", "value", "is_found"),
    [
        ("SKU-0042,3,EUR", "SKU-0042", True),
        ("Ann,2024-03-05,30", "2024-03-05", True),
        ("Ann,30,12 High Street", "12 High Street", True),
        ('Ann,"$1,250",paid', "$1", False),
        ("Ann paid $1,250, and left.", "$1", False),
        ('She said "yes," and paid $1,250.', "$1", False),
    ],
)
def test_a_comma_between_digits_ends_a_value_only_in_a_csv_row(text, value, is_found):
    assert bool(evidence(value, text)[""].spans) == is_found
