"""A value is validated, and its issues reported, by the branch that its keys belong to."""

import dataclasses
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, RootModel, TypeAdapter, create_model, model_validator
from typing_extensions import TypedDict

from shield_core import validate_and_repair
from shield_core._validate import validator_for
from tests.reading.test_keys import issues


class Move(BaseModel):
    steps: int


class Wait(BaseModel):
    reason: str | None = None


@dataclasses.dataclass
class MoveRecord:
    steps: int


@dataclasses.dataclass(slots=True)
class WaitRecord:
    reason: str | None = None


class MoveRow(TypedDict):
    steps: int


class WaitRow(TypedDict, total=False):
    reason: str


class Circle(BaseModel):
    radius: int


class Rect(BaseModel):
    w: int
    h: int


@pytest.fixture(params=["type", "json schema"])
def given(request):
    return lambda schema: schema if request.param == "type" else TypeAdapter(schema).json_schema()


@pytest.mark.parametrize(("move", "wait"), [(Move, Wait), (MoveRecord, WaitRecord), (MoveRow, WaitRow)])
@pytest.mark.parametrize(
    ("around", "wrap", "path"),
    [
        (lambda a, b: a | b, lambda each: each, ""),
        (lambda a, b: list[b | a | None], lambda each: [{}, each], "/1"),
        (lambda a, b: list[a] | list[b], lambda each: [each], "/0"),
        (lambda a, b: dict[str, a] | dict[str, b], lambda each: {"k": each}, "/k"),
        (lambda a, b: create_model("A", x=a) | create_model("B", x=b), lambda each: {"x": each}, "/x"),
        (lambda a, b: dict[int, tuple[a | b, int]], lambda each: {"4": [each, 1]}, "/4/0"),
        (lambda a, b: RootModel[list[a | b]], lambda each: [each], "/0"),
        (lambda a, b: create_model("Plan", act=(a | b, Field(alias="do"))), lambda each: {"do": each}, "/do"),
    ],
)
def test_a_slightly_invalid_branch_does_not_become_an_empty_one(given, move, wait, around, wrap, path):
    schema = given(around(move, wait))
    assert issues(wrap({"steps": "3"}), schema).keys() == {f"{path}/steps"}
    assert issues(wrap({"steps": "3", "why": "fog"}), schema).keys() == {f"{path}/steps"}
    for good in ({"steps": 3}, {"steps": 3, "why": "fog"}, {"reason": "fog"}, {}):
        assert not issues(wrap(good), schema)


class Tagged(BaseModel):
    kind: Literal["move"]
    steps: int = 0


class Nothing(BaseModel):
    pass


class Person(BaseModel):
    name: str


class Member(Person):
    age: int
    club: str


@pytest.mark.parametrize(
    ("schema", "data", "paths"),
    [
        (Circle | Rect, {"w": "2", "h": "3"}, {"/w", "/h"}),
        (list[Circle | Rect | int], [{"w": 2}, {"radius": "1"}], {"/0/h", "/1/radius"}),
        (Circle | Rect, {"Radius": 2}, {"/radius"}),
        (Tagged | Wait, {"kind": "mvoe", "steps": 3}, {"/kind"}),
        (Person | Member, {"name": "Al", "age": 30}, {"/club"}),
        (Move | Nothing, {"steps": "3"}, {"/steps"}),
        (Move | Nothing, {}, set()),
        (Move | Wait, {"steps": "3", "reason": "fog"}, {"/steps"}),
        (list[Move] | list[dict], [{"steps": "3"}], set()),
        (Person | Member, {"name": "Al"}, set()),
        (Move | dict[str, str], {"steps": "3"}, set()),
        (Move | dict[str, str], {"step": "3"}, set()),
    ],
)
def test_only_the_best_branch_is_reported(given, schema, data, paths):
    assert issues(data, given(schema)).keys() == paths


def test_lax_mode_coerces_under_the_best_branch(given):
    assert dict(validate_and_repair('{"steps": "3"}', given(Move | Wait), strict=False).value) == {"steps": 3}
    assert issues({"steps": "x"}, given(Move | Wait), strict=False).keys() == {"/steps"}


def test_near_misses_tell_the_branch_too(given):
    found = issues({"name": "Al", "Age": 30, "Club": "Ayr"}, given(Person | Member))
    assert {path.lower() for path in found} == {"/age", "/club"}


def test_validators_of_the_best_branch_count_and_run_once_for_a_good_reply():
    runs = []

    class Checked(Move):
        @model_validator(mode="after")
        def forwards(self):
            runs.append(self.steps)
            if self.steps < 0:
                raise ValueError("Only forwards")
            return self

    schema = list[Checked | Wait]
    assert validate_and_repair('[{"steps": 3, "why": "fog"}, {}]', schema).valid
    assert runs == [3]
    assert "Only forwards" in issues([{"steps": -1}], schema)["/0"]
    assert issues([{"steps": -1, "why": "fog"}], schema).keys() == {"/0"}


def test_the_first_branch_does_not_take_anothers_keys():
    schema = Annotated[Wait | Move, Field(union_mode="left_to_right")]
    assert validate_and_repair('{"steps": 3}', schema).value == Move(steps=3)


def test_a_recursive_union_is_not_explored_branch_by_branch():
    def operator(name):
        return {
            "type": "object",
            "properties": {"k": {"const": name}, "of": {"$ref": "#"}},
            "required": ["k"],
        }

    schema = {"anyOf": [operator("all"), operator("not"), {"type": "boolean"}]}
    # Were the work to double with each level, this would never end.
    opening, closing = '{"k": "not", "of": ' * 60, "}" * 60
    assert issues(json.loads(f"{opening}7{closing}"), schema).keys() == {"/of" * 60}
    assert issues(json.loads(f'{opening}{{"k": 1}}{closing}'), schema).keys() == {"/of" * 60 + "/k"}
    assert validate_and_repair(f"{opening}true{closing}", schema).valid


def test_choices_are_looked_up_and_not_searched():
    comparisons = []

    class Counted(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return int(self) == other

    validator = validator_for(list[Literal[tuple(range(300))]])
    data = [Counted(number) for number in range(300)]
    assert not validator.check(json.dumps(data), data, strict=True, context=None).issues
    assert len(comparisons) < 10 * len(data)
