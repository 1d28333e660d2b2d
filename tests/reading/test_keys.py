"""Undeclared keys that were meant as a part of the answer, and those that were not."""

import dataclasses
import json
import random
from typing import Annotated, NotRequired

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from shield_core import validate_and_repair
from shield_core._schema.similarity import NameIndex, differs_by_ending, is_near
from shield_core._validate import validator_for

KINDS = ["model", "dataclass", "typed dict", "json schema"]


def schema_of(kind, layout):
    """A schema whose fields are all optional. In a layout, a dict is an object and a list holds its item."""
    if kind == "json schema":
        return TypeAdapter(schema_of("typed dict", layout)).json_schema()
    if isinstance(layout, list):
        return list[schema_of(kind, layout[0])]
    if not isinstance(layout, dict):
        return layout
    fields = {key: schema_of(kind, inner) for key, inner in layout.items()}
    if kind == "typed dict":
        return TypedDict("Thing", fields, total=False)
    # A key need not be an identifier, so each is an alias.
    named = {
        f"f{n}": Annotated[inner | None, Field(alias=key)] for n, (key, inner) in enumerate(fields.items())
    }
    if kind == "model":
        return create_model("Thing", **{name: (inner, None) for name, inner in named.items()})
    return dataclasses.make_dataclass("Thing", [(name, inner, None) for name, inner in named.items()])


def issues(data, schema, **options):
    error = validate_and_repair(json.dumps(data), schema, **options).error
    assert error is None or error.kind == "schema"
    return {issue.path: issue.message for issue in error.issues} if error else {}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "sent"),
    [
        *[
            ("due_date", key)
            for key in ("dueDate", "Due Date", "DUE-DATE", "duedate", "due_date ", "date_due")
        ],
        *[
            ("due_date", key)
            for key in ("due_dates", "due_dte", "due_daet", "due", "taskDueDate", "ｄｕｅ＿ｄａｔｅ")
        ],
        *[("ids", "ID"), ("city", "cities"), ("status", "statuses"), ("children", "child"), ("qty", "qyt")],
        *[("url", "imageURLs"), ("code", "HTTPCode"), ("line1", "line_1"), ("kind", "Kinder"), ("id", "_id")],
        *[("größe", "GRÖSSE"), ("año", "ano"), ("ışık", "IŞIK"), ("ciudad", "ciudades"), ("τιμή", "ΤΙΜΗ")],
        *[("срок_сдачи", "СрокСдачи"), ("город", "города"), ("تاريخ", "تاريخ_الميلاد"), ("नाम", "पूरा नाम")],
        *[
            ("日期", "截止日期"),
            ("截止日期", "截至日期"),
            ("メール", "ﾒｰﾙ"),
            ("마감일", "마감 일"),
            ("ราคา", "ราคารวม"),
        ],
    ],
)
def test_a_near_miss_names_the_key_that_was_meant(kind, name, sent):
    schema = schema_of(kind, {"rows": [{"x": int, name: str}]})
    found = issues({"rows": [{"x": 1}, {"x": 2, sent: "May"}]}, schema)
    assert f'"{name}"' in found.pop(f"/rows/1/{sent}")
    assert not found
    assert not issues({"rows": [{name: "May", sent: "June"}]}, schema)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "sent"),
    [
        *[("year", "reasoning"), ("id", "ip"), ("id", "valid"), ("age", "message"), ("line1", "line2")],
        *[("count", "country"), ("start_date", "end_date"), ("title", "subtitle"), ("y", "z"), ("name", "")],
        *[("姓名", "签名"), ("开始日期", "结束日期"), ("город", "страна"), ("이름", "나이"), ("🎉", "🔥")],
    ],
)
def test_an_unrelated_key_passes(kind, name, sent):
    assert not issues({"x": 1, sent: "text"}, schema_of(kind, {"x": int, name: int}))


def checked(data, schema, *, for_tool=False):
    validator = validator_for(schema, for_tool=for_tool)
    return validator.check(json.dumps(data), data, strict=not for_tool, context=None)


def suspected(data, schema, **options):
    """The path of each suspicion about a valid value, and whether it needs confirming."""
    result = checked(data, schema, **options)
    assert not result.issues
    return {each.path: each.needs_confirming for each in result.suspicions}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("for_tool", [False, True])
def test_a_synonym_is_suspected_where_its_value_would_be_lost(kind, for_tool):
    schema = schema_of(kind, {"rows": [{"title": str, "due_date": str, "hours": int}]})
    data = {"rows": [{"title": "Tax", "deadline": "May"}]}
    is_lost = for_tool or kind != "json schema"
    assert suspected(data, schema, for_tool=for_tool) == ({("rows", 0, "deadline"): False} if is_lost else {})
    assert not issues(data, schema)
    for suspicion in checked(data, schema, for_tool=for_tool).suspicions:
        assert (suspicion.subject, suspicion.kind) == ("key:deadline", "schema")
        assert 'If it means "due_date", write it so' in suspicion.message
        assert "deadline" not in suspicion.message


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("extra", [{"why": "fog"}, {"why": None}, {"why": [1]}, {"sure": True}, {"p": 0.5}])
def test_a_key_that_no_missing_field_could_take_is_not_suspected(kind, extra):
    schema = schema_of(kind, {"title": str, "hours": int})
    assert not suspected({"title": "Tax", **extra}, schema, for_tool=True)


def test_a_tool_would_convert_a_quoted_number():
    schema, data = schema_of("model", {"query": str, "limit": int}), {"query": "a", "top": "5"}
    assert suspected(data, schema, for_tool=True) == {("top",): False}
    assert not suspected(data, schema)


def task_with(extra):
    task = create_model("Task", __config__=ConfigDict(extra=extra), title=str, due_date=(str, ""))
    return task, task.model_json_schema()


@pytest.mark.parametrize("schema", task_with("allow"))
def test_a_key_that_the_schema_invites_is_not_suspected(schema):
    assert not suspected({"title": "Tax", "deadline": "May"}, schema, for_tool=True)


@pytest.mark.parametrize("schema", task_with("forbid"))
def test_a_forbidden_synonym_is_not_just_to_be_removed(schema):
    result = checked({"title": "Tax", "deadline": "May"}, schema)
    assert ['"due_date"' in issue.message for issue in result.issues] == [True]
    assert not result.suspicions


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_may_stand_by_a_key_that_only_looks_wrong(kind):
    schema = schema_of(kind, {"name": str, "count": int})
    assert suspected({"name": "Al", "counter": 2}, schema) == {("counter",): True}
    assert suspected({"name": "Al", "father": {"name": "Bo"}}, schema) == {("father",): True}
    assert suspected({"verbose": True}, schema, for_tool=True) == {(): True}
    assert [issue.path for issue in checked({"verbose": True}, schema).issues] == [()]


BOX = {"size": {"width": int, "height": int, "lid": {"hinges": int}}, "colour": str, "tags": [{"text": str}]}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("data", "path", "place"),
    [
        ({"size": {"width": 2}, "height": 9}, "/height", "/size/height"),
        ({"colour": "red", "Height": 9}, "/Height", "/size/height"),
        ({"size": {"width": 2}, "size.height": 9}, "/size.height", "/size/height"),
        ({"size": {"lid": {}}, "hinges": 2}, "/hinges", "/size/lid/hinges"),
        ({"size": {"width": 2, "colour": "red"}}, "/size/colour", "/colour"),
        ({"size": {"lid": {"hinges": 2, "colour": "red"}}}, "/size/lid/colour", "/colour"),
        ({"tags": [{"text": "a", "colour": "red"}]}, "/tags/0/colour", "/colour"),
        ({"tags": [{}], "text": "a"}, "/text", "/tags/0/text"),
        ({"size": {}, "look": {"colour": "red", "shine": 1}}, "/look", "/colour"),
        ({"size": {}, "look": {"paint": {"colour": "red"}}}, "/look", "/colour"),
        ({"size": {"width": 2}, "extent": {"height": 9}}, "/extent", "/size/height"),
    ],
)
def test_a_key_at_the_wrong_level_is_told_its_place(kind, data, path, place):
    ((found, message),) = issues(data, schema_of(kind, BOX)).items()
    assert (found, f"belongs at {place}." in message) == (path, True)


@pytest.mark.parametrize("kind", KINDS)
def test_a_key_that_is_also_in_its_place_passes(kind):
    data = {"size": {"height": 9, "colour": "red"}, "colour": "red", "height": 9, "look": {"colour": "red"}}
    assert not issues(data, schema_of(kind, BOX))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("inner", [{"name": "rye"}, '{"name": "rye"}'])
def test_a_call_is_known_by_its_structure_in_any_language(kind, inner):
    assert issues({"name": "add", "eingabe": inner}, schema_of(kind, {"name": str})).keys() == {"/eingabe"}


class Vehicle(BaseModel):
    id: int
    kind: str = Field("car", alias="class")
    owner: str = Field("", validation_alias=AliasChoices("keeper", "holder"))
    town: str = Field("", validation_alias=AliasPath("places", 0))


class ByName(Vehicle, validate_by_name=True):
    pass


@dataclasses.dataclass
class VehicleRecord:
    id: int
    kind: Annotated[str, Field(alias="class")] = "car"


class VehicleRow(TypedDict):
    id: int
    kind: NotRequired[Annotated[str, Field(alias="class")]]


@pytest.mark.parametrize(
    ("schema", "name", "wanted"),
    [
        *[(schema, "kind", '"class"') for schema in (Vehicle, VehicleRecord, VehicleRow)],
        (Vehicle, "owner", '"keeper"'),
        (Vehicle, "town", "/places/0"),
    ],
)
def test_a_name_in_place_of_its_alias(schema, name, wanted):
    assert wanted in issues({"id": 1, name: "bus"}, schema)[f"/{name}"]
    assert getattr(validate_and_repair(json.dumps({"id": 1, name: "bus"}), ByName).value, name) == "bus"


def test_a_field_that_the_json_schema_hides_is_no_unknown_key():
    memo = create_model("Memo", note=(SkipJsonSchema[str], ""), notes=(list[str], []))
    assert validate_and_repair('{"note": "a"}', memo).value.note == "a"


def test_any_alias_fills_its_field():
    assert not issues({"id": 1, "holder": "Al", "keepers": 2, "places": ["Ayr"], "town": "Ayr"}, Vehicle)


@pytest.mark.parametrize("extra", ["allow", "forbid"])
def test_a_near_miss_is_neither_kept_aside_nor_to_be_removed(extra):
    task = create_model("Task", __config__=ConfigDict(extra=extra), title=str, due_date=(str, ""))
    for schema in (task, task.model_json_schema()):
        assert '"due_date"' in issues({"title": "Tax", "dueDate": "May"}, schema)["/dueDate"]


def test_a_validator_may_rename_keys_and_runs_once():
    runs = []

    class Task(BaseModel):
        due_date: str = ""
        owner: str = ""

        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            runs.append(data)
            return {key.replace("dueDate", "due_date"): value for key, value in data.items()}

    assert validate_and_repair('[{"dueDate": "May", "why": 1}]', list[Task]).value[0].due_date == "May"
    assert len(runs) == 1
    assert not suspected({"dueDate": "May"}, Task)
    assert issues({"dueDate": "May", "Owner": "Al"}, Task).keys() == {"/Owner"}


def test_a_validator_of_one_field_excuses_no_key():
    class Task(BaseModel):
        title: str = ""

        @field_validator("title", mode="before")
        @classmethod
        def trim(cls, title):
            return title.strip()

    assert issues([{"Title": "Tax"}, {"subject": "Tax"}], list[Task]).keys() == {"/0/Title", "/1"}


@pytest.mark.parametrize(
    ("extra", "sent", "passes"),
    [
        ({"additionalProperties": True}, "Labels", False),
        ({"additionalProperties": True}, "@label", True),
        ({"additionalProperties": {"type": "string"}}, "label_de", True),
        ({"patternProperties": {"^x-": {}}}, "x-label", True),
        ({"patternProperties": {"^x-": {}}}, "Label", False),
        ({"allOf": [{"properties": {f"option{n}": {} for n in range(20)}}]}, "label_de", True),
        ({"allOf": [{"properties": {f"option{n}": {} for n in range(20)}}]}, "lable", False),
        ({"if": {"properties": {"id": {"const": 2}}}, "then": {"properties": {"tags": {}}}}, "tag", True),
        ({"if": {"properties": {"id": {"const": 1}}}, "then": {"properties": {"tags": {}}}}, "tag", False),
    ],
)
def test_a_json_schema_that_expects_other_keys(extra, sent, passes):
    schema = {"properties": {"id": {}, "label": {}}, **extra}
    assert (not issues({"id": 1, sent: "a"}, schema)) == passes


def test_the_issue_can_keep_the_reply_private():
    data = {"secret": {"size": {"width": 2}, "height": 9}}
    found = issues(data, dict[str, schema_of("model", BOX)], include_previous_output=False)
    assert "/*/size/height" in found["/*/height"]


PHRASES = [
    *(["due", "date"], ["first", "name"], ["price"], ["срок", "сдачи"], ["größe"], ["τιμή", "μονάδας"]),
    *(["截止", "日期"], ["마감", "날짜"], ["जन्म", "तिथि"], ["שם", "משפחה"], ["número", "teléfono"]),
]


def restyled(rng, words):
    words = list(words)
    change = rng.randrange(5)
    if change == 0:
        words[-1] += "s"
    elif change == 1:
        words.insert(rng.choice([0, len(words)]), "info")
    elif change == 2:
        place = rng.randrange(len(words[-1]))
        words[-1] = words[-1][:place] + words[-1][place + 1 :]
    cased = map(rng.choice([str.lower, str.upper, str.title]), words)
    return rng.choice(["_", "-", " ", "."] if change == 1 else ["_", "-", " ", ".", ""]).join(cased)


@pytest.mark.parametrize("kind", KINDS)
def test_a_restyled_key_gives_the_right_value_or_a_failure(kind):
    rng = random.Random(kind)
    for _ in range(25):
        target, neighbour = rng.sample(PHRASES, 2)
        name, other = "_".join(target), "_".join(neighbour)
        holders = rng.choices(["list", "object"], k=rng.randrange(4))

        def nested(inner, holders=holders):
            for holder in holders:
                inner = [inner] if holder == "list" else {"part": inner}
            return inner

        schema = schema_of(kind, nested({name: int, other: int}))
        right = validate_and_repair(json.dumps(nested({name: 7, other: 1})), schema)
        assert right.valid
        for key in (restyled(rng, target) for _ in range(12)):
            verdict = validate_and_repair(json.dumps(nested({key: 7, other: 1})), schema)
            assert not verdict.valid or verdict.value == right.value, (name, key)


def test_the_index_of_names_misses_no_similar_name():
    rng = random.Random(0)
    names = ("id", "qty", "count", "city", *("_".join(words) for words in PHRASES))
    keys = ["ids", "qyt", "county", "cities", *(restyled(rng, rng.choice(PHRASES)) for _ in range(300))]
    index = NameIndex(names)
    pairs = [
        (key, name) for key in keys for name in names if is_near(key, name) or differs_by_ending(key, name)
    ]
    assert len(pairs) > 250
    assert all(name in index.candidates(key) for key, name in pairs)
    assert sum(len(index.candidates(key)) for key in keys) < 2 * len(pairs)
