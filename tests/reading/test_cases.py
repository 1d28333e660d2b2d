"""The hard replies in tests/cases, whose expected outcomes are model-labelled."""

import json
from pathlib import Path

import pytest

from shield_core import validate_and_repair

FILES = sorted((Path(__file__).parents[1] / "cases").glob("replies*.jsonl"))
CASES = [json.loads(line) for file in FILES for line in file.read_text("utf-8").split("\n") if line]


def read(case, reply=None):
    return validate_and_repair(reply or case["reply"], case["schema"], finish_reason=case["finish_reason"])


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_case(case):
    verdict, expect = read(case), case["expect"]
    if verdict.valid:
        assert verdict.value == expect["value"] == json.loads(verdict.text)
    elif "value" in expect:
        assert expect.get("or_failure")
    else:
        assert expect["failure"] in ("any", verdict.error.kind)


def test_most_optional_values_are_recovered():
    optional = [read(case).valid for case in CASES if case["expect"].get("or_failure")]
    assert sum(optional) > len(optional) / 2


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"\ufeff{text}",
        lambda text: f"\n\n{text}\n\n\n",
        lambda text: text.replace('": ', '":\u00a0'),
        lambda text: text.replace("```json", "```JSON"),
    ],
    ids=["crlf", "bom", "blank lines", "non-breaking spaces", "upper-case fence"],
)
def test_replies_as_people_save_them(save):
    for case in CASES:
        if (
            "control_character" not in [repair.code for repair in read(case).repairs]
            and '\\"' not in case["reply"]
        ):
            assert read(case, save(case["reply"])).value == read(case).value, case["id"]
