"""`partials="items"`."""

import json
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from langchain_core.messages import AIMessageChunk
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from langchain_shield import ShieldOutputParser
from langchain_shield.testing import ScriptedChatModel, cut, tool_call
from llamaindex_shield.testing import ScriptedLLM
from shield_core import Grounded, Item, ShieldTruncationError
from tests.lists.orders import LINES, ORDER, Line, Order
from tests.support.clients import results, wrap

scripted = pytest.mark.parametrize("scripted", [ScriptedChatModel, ScriptedLLM])
streamed = pytest.mark.parametrize("mode", ["stream", "astream"])


def items(schema, *replies, model=ScriptedChatModel, mode="stream", **options):
    *shown, _ = results(wrap(model(replies, chunk_size=3), schema, partials="items", **options), mode)
    return [(item.path, item.value, item.attempt) for item in shown]


@scripted
@streamed
def test_items_come_as_their_own_type_and_then_the_value(scripted, mode):
    *shown, value = results(wrap(scripted([ORDER]), Order, partials="items"), mode)
    assert shown == [Item(f"/lines/{index}", line, 0) for index, line in enumerate(ORDER.lines)]
    assert value == ORDER


def test_parser_yields_an_item_as_soon_as_it_closes():
    text, read = json.dumps(LINES), []
    chunks = (read.append(character) or AIMessageChunk(character) for character in text)
    first = next(ShieldOutputParser(list[Line], partials="items").transform(chunks))
    assert (first, "".join(read)) == (Item("/0", ORDER.lines[0]), json.dumps(LINES[:1])[:-1])


def test_wrapper_of_a_route_is_no_part_of_the_path():
    assert items(list[int], tool_call({"value": [10, 20]}), route="tool") == [("/0", 10, 0), ("/1", 20, 0)]


class Mixed(BaseModel):
    model_config = ConfigDict(str_to_upper=True)
    grid: list[list[int]] = Field(min_length=2)
    days: dict[str, set[date]]
    prices: tuple[Decimal, ...] = Field(alias="a/b")
    codes: list[str] | None
    pair: tuple[int, str]


def test_only_outermost_lists_of_the_schema():
    reply = """{"grid": [[1, 2], []], "days": {"May": ["2024-05-01"]}, "a/b": [0.1000000000000000001],
        "codes": ["x"], "pair": [1, "a"], "zzz": [1]}"""
    assert items(Mixed, reply) == [
        ("/grid/0", [1, 2], 0),
        ("/grid/1", [], 0),
        ("/days/May/0", date(2024, 5, 1), 0),
        ("/a~1b/0", Decimal("0.1000000000000000001"), 0),
        ("/codes/0", "X", 0),
    ]


@pytest.mark.parametrize("schema", [None, dict])
def test_schema_that_leaves_lists_free(schema):
    assert items(schema, {"a": {"b": [{"c": [1]}]}}) == [("/a/b/0", {"c": [1]}, 0)]


def test_items_of_a_recursive_json_schema_are_validated():
    tree = {"properties": {"id": {"type": "integer"}, "kids": {"type": "array", "items": {"$ref": "#"}}}}
    replies = {"kids": [{"id": 1}, {"kids": [{"id": "x"}]}]}, {"kids": [{"id": 1}]}
    assert items(tree, *replies) == [("/kids/0", {"id": 1}, 0)]


@pytest.mark.parametrize(
    ("second", "strategy"),
    [("[10, 20, 30]", "reply"), ('{"1": 20}', "fields"), ("```json\n[10, 20, 30,]\n```", "reply")],
)
def test_invalid_item_waits_for_its_repair(second, strategy):
    shown = items(list[int], '[10, "x", 30]', second, repair_strategy=strategy)
    assert shown == [("/0", 10, 0), ("/2", 30, 0), ("/1", 20, 1)]


def test_path_comes_again_only_with_another_value():
    shown = items(list[float], '[1, 2, "x"]', "[1.0, 5, 3]")
    assert shown == [("/0", 1, 0), ("/1", 2, 0), ("/1", 5, 1), ("/2", 3, 1)]


@pytest.mark.parametrize("item", ['{"name": "a", "name": "b", "qty": 1}', '{"name": "C:\\temp", "qty": 1}'])
def test_doubtful_item_is_held_back(item):
    assert items(list[Line], f"[{item}]", LINES[:1]) == [("/0", ORDER.lines[0], 1)]


def test_items_are_grounded():
    schema = Annotated[list[str], Grounded()]
    assert items(schema, ["Acme", "Other"], ["Acme"]) == [("/0", "Acme", 0)]


def test_reasoning_and_an_invented_turn_give_no_items():
    reply = (
        "<think>\n[7, 8]\n</think>[10, 20]<|im_end|><|im_start|>user\nMore<|im_start|>assistant\n[1, 2, 3]"
    )
    assert items(list[int], reply) == [("/0", 10, 0), ("/1", 20, 0)]


def test_reply_that_goes_on_from_elsewhere_gives_no_items():
    model = ScriptedChatModel([cut([1, 2, 3, 40], -2), *[[1, 2, 3]] * 3])
    stream, shown = (
        wrap(model, list[int], partials="items", split_calls=5, max_output_tokens=1).stream("go"),
        [],
    )
    with pytest.raises(ShieldTruncationError):
        shown.extend(stream)
    assert shown == [Item("/0", 1), Item("/1", 2), Item("/2", 3)]


def test_plain_call_validates_no_item_twice():
    runs = []
    schema = list[Annotated[int, AfterValidator(runs.append)]]
    results(wrap(ScriptedChatModel([[1, 2]]), schema, partials="items"))
    assert runs == [1, 2]
