"""Every kind of schema, and strictness."""

import dataclasses
import datetime
import enum
import json
import uuid
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator, model_validator
from typing_extensions import TypedDict

from shield_core import format_instructions, validate_and_repair
from shield_core._validate import validator_for
from shield_core._validate.derived import list_validator

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"


class Cat(BaseModel):
    kind: Literal["cat"]
    cat: int


class Dog(BaseModel):
    kind: Literal["dog"]
    name: str = Field(alias="dogName")


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Box(BaseModel, Generic[T]):
    content: T


@dataclasses.dataclass
class Point:
    x: float


class Row(TypedDict):
    id: int


class Prepared(BaseModel):
    day: datetime.date
    count: int
    colour: Colour = Colour.RED
    pair: tuple[int, uuid.UUID] | None = None

    @model_validator(mode="before")
    @classmethod
    def tidy(cls, data):
        return {key.strip(): value for key, value in data.items()}


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
ID = "12345678-1234-4234-8234-123456789012"


def issues(reply, schema, **options):
    error = validate_and_repair(reply, schema, **options).error
    assert error.kind == "schema"
    return {issue.path: issue.message for issue in error.issues}


@pytest.mark.parametrize(
    ("schema", "reply", "value"),
    [
        (Pet, '{"kind": "dog", "dogName": "Rex"}', Dog(kind="dog", dogName="Rex")),
        (Tree, '{"label": "a", "children": [{"label": "b"}]}', Tree(label="a", children=[Tree(label="b")])),
        (
            Box[datetime.date],
            '{"content": "2026-01-31"}',
            Box[datetime.date](content=datetime.date(2026, 1, 31)),
        ),
        (list[Point], '[{"x": 1}]', [Point(1.0)]),
        (Row, '{"id": 1873400211987654321}', {"id": 1873400211987654321}),
        (int | None, "null", None),
        (Colour, '"red"', Colour.RED),
        (uuid.UUID, f'"{ID}"', uuid.UUID(ID)),
        (
            list[Decimal],
            '[0.1, "2.50", 12345678901234567.89]',
            [Decimal("0.1"), Decimal("2.5"), Decimal("12345678901234567.89")],
        ),
        (
            Box[Decimal],
            '{"result": {"content": 0.12345678901234567891}}',
            Box[Decimal](content=Decimal("0.12345678901234567891")),
        ),
        (dict[int, bool], '{"1": true}', {1: True}),
        (
            Prepared,
            f'{{"day": "2026-01-31", "count": 4, "colour": "red", "pair": [1, "{ID}"]}}',
            Prepared(day="2026-01-31", count=4, pair=(1, ID)),
        ),
    ],
)
def test_python_types(schema, reply, value):
    assert validate_and_repair(reply, schema).value == value
    verdict = validate_and_repair(f"```json\n{reply}\n```", schema)
    assert (verdict.valid, verdict.value) == (True, value)
    assert "Schema:" in format_instructions(schema)


@pytest.mark.parametrize(
    ("schema", "reply", "paths"),
    [
        (Row, '{"id": "1873400211987654321"}', {"/id"}),
        (Row, '{"id": true}', {"/id"}),
        (Prepared, '{"day": "2026-01-31", "count": "42"}', {"/count"}),
        (Prepared, f'{{"day": "2026-01-31", "count": 1, "pair": ["1", "{ID}"]}}', {"/pair/0"}),
        (Prepared, '{"day": 0, "count": 1}', {"/day"}),
        (Prepared, "[1, 2]", {""}),
        (Box[datetime.datetime], '{"content": "20260131"}', {"/content"}),
        (Box[Literal[1, 2]], '{"content": true}', {"/content"}),
        (list[Pet], '[{"kind": "cat", "cat": "x"}, {"kind": "dog"}]', {"/0/cat", "/1/dogName"}),
        (dict[str, int], '{"a/b~": "x", "007": "y"}', {"/a~1b~0", "/007"}),
        ({"additionalProperties": {"type": "integer"}}, '{"a/b~": "x", "007": "y"}', {"/a~1b~0", "/007"}),
        (
            {"properties": {"a": {}}, "required": ["a"], "additionalProperties": False},
            '{"b": 1}',
            {"/a", "/b"},
        ),
        (
            {"items": {"oneOf": [Cat.model_json_schema(), Dog.model_json_schema()]}},
            '[{"kind": "dog"}]',
            {"/0/dogName"},
        ),
        ({"format": "date"}, '"31 January"', {""}),
    ],
)
def test_each_issue_has_its_path(schema, reply, paths):
    assert issues(reply, schema).keys() == paths


@pytest.mark.parametrize("schema", [Row, {"properties": {"id": {"type": "integer"}}}])
def test_strict_false_coerces_exactly(schema):
    assert validate_and_repair('{"id": "1873400211987654321"}', schema, strict=False).value == {
        "id": 1873400211987654321
    }
    assert "/id" in issues('{"id": "4.5"}', schema, strict=False)


def test_keys_that_a_model_would_silently_drop():
    class Address(BaseModel):
        city: str | None = Field(None, validation_alias=AliasChoices("city", "town"))

    assert issues('{"content": {"place": "Oslo"}}', Box[Address]).keys() == {"/content"}
    assert validate_and_repair('{"content": {"town": "Oslo"}}', Box[Address]).value.content.city == "Oslo"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (
            {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True},
            2,
            1,
        ),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"items": [{"type": "integer"}], "additionalItems": False}, [1], [1, 2]),
        (
            {
                "$schema": "http://json-schema.org/draft-07/schema#",
                "if": {"minimum": 5},
                "then": {"const": 7},
            },
            7,
            6,
        ),
        ({"prefixItems": [{"$ref": "#n"}], "$defs": {"n": {"$anchor": "n", "type": "null"}}}, [None], [0]),
        ({"type": "array", "items": {"$ref": "#"}}, [[[]]], [[1]]),
        ({"type": "function", "function": {"name": "f", "parameters": {"required": ["a"]}}}, {"a": 1}, {}),
        ({"name": "f", "input_schema": {"required": ["a"]}}, {"a": 1}, {}),
    ],
)
def test_json_schema_drafts(schema, good, bad):
    assert validate_and_repair(json.dumps(good), schema).value == good
    assert issues(json.dumps(bad), schema)


def test_no_ref_is_fetched(server, tmp_path):
    (tmp_path / "s.json").write_text("{}")
    for address in (f"{server.url}/s.json", (tmp_path / "s.json").as_uri()):
        with pytest.raises(ValueError, match=r"fetches no \$ref"):
            validate_and_repair("1", {"$ref": address})


def test_whether_a_field_that_is_left_out_gets_a_default():
    class Loose(TypedDict, total=False):
        id: int

    schemas = (Tree, Row, Box[Loose], Tree.model_json_schema())
    assert [validator_for(schema).defaults_optional_fields for schema in schemas] == [
        True,
        True,
        False,
        False,
    ]


def test_changed_dict_is_a_new_schema():
    schema = {"type": "integer"}
    assert validate_and_repair("1", schema).valid
    schema["type"] = "string"
    assert not validate_and_repair("1", schema).valid


def test_validators_get_context_and_their_errors_are_text():
    class Order(BaseModel):
        model_config = ConfigDict(extra="forbid")
        sku: str

        @field_validator("sku")
        @classmethod
        def known(cls, sku, info):
            if sku not in info.context:
                raise ValueError(f"没有 {sku} {{0}}")
            return sku

    assert validate_and_repair('{"sku": "茶"}', Order, context={"茶"}).valid
    error = validate_and_repair('{"sku": "米"}', Order, context={"茶"}).error
    assert "没有 米 {0}" in json.dumps(dataclasses.asdict(error), ensure_ascii=False)
    with pytest.raises(TypeError, match="NoneType"):  # The caller's own bug is not the model's to fix.
        validate_and_repair('{"sku": "茶"}', Order)


def test_async_validator_is_rejected():
    class Order(BaseModel):
        sku: str

        @field_validator("sku")
        @classmethod
        async def known(cls, sku):
            return sku

    with pytest.raises(TypeError, match="known is async"):
        format_instructions(Order)


@pytest.mark.parametrize(
    ("schema", "options", "error", "words"),
    [
        ({"type": "text"}, {}, ValueError, "not valid at /type"),
        ('{"type": "object"}', {}, TypeError, "not a str"),
        (type("Opaque", (), {}), {}, TypeError, "cannot be used as a schema"),
        *[(lazy, {}, TypeError, r"Use list\[") for lazy in (Iterable[Row], Box[Iterable[int]])],
        (Point(1.0), {}, TypeError, "schema"),
        (Row, {"max_repair": 1}, TypeError, "Did you mean 'max_repairs'"),
        (Row, {"examples": []}, TypeError, "Did you mean 'few_shot'"),
        (Row, {"max_repairs": -1}, ValueError, "max_repairs"),
        (Row, {"route": "tools"}, ValueError, "json_mode"),
        (Row, {"example": {"id": "x"}}, ValueError, "example does not fit"),
    ],
)
def test_faulty_schema_or_option(schema, options, error, words):
    with pytest.raises(error, match=words):
        validate_and_repair("{}", schema, **options)


@pytest.mark.parametrize(
    ("schema", "name"),
    [
        (Cat, "Cat"),
        (Tree, "Tree"),
        (list[Cat], "list[Cat]"),
        (Cat | None, "Cat | None"),
        (list[Pet], "list[Cat | Dog]"),
        (dict[str, set[datetime.date]], "dict[str, set[date]]"),
        (tuple[int, Colour], "tuple[int, Colour]"),
        (Literal["a", "b", "c", "d"], "Literal['a', 'b', 'c', ...]"),
        ({"title": "Part", "type": "array"}, "Part"),
        ({"properties": {"name": {}, "qty": {}}}, "{name, qty}"),
        ({"items": {"$ref": "#"}}, "list[list[list[Any]]]"),
        (None, "Any"),
    ],
)
def test_every_schema_has_a_name(schema, name):
    assert validator_for(schema).name == name


def accepts(value, field, **options):
    schema = {"properties": {"x": field}, "$defs": {"Text": {"type": "string"}}}
    validator, data = validator_for(schema, **options), {"x": value}
    return not validator.check(json.dumps(data), data, strict=False, context=None).issues


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ({"type": "string", "format": "date-time"}, "2027-01-05T09:00:00"),
        ({"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}]}, "https://example.com/Köln"),
        ({"type": "string", "nullable": True}, None),
        ({"type": "string", "enum": ["a"], "nullable": True}, None),
        ({"$ref": "#/$defs/Text", "nullable": True}, None),
        ({"type": "array", "items": {"oneOf": [{"type": "string"}], "nullable": True}}, [None]),
    ],
)
def test_a_tools_schema_is_no_stricter_than_the_tool(field, value):
    assert accepts(value, field, for_tool=True)
    assert not accepts(value, field)
    assert not accepts({}, field, for_tool=True)


class Shelter(BaseModel):
    cats: list[Cat]
    mascot: Cat
    branches: list["Shelter"] = []


def test_a_list_is_validated_alone_although_its_class_is_used_elsewhere():
    before = repr(Shelter.__pydantic_core_schema__)
    validator = list_validator(validator_for(Shelter), ("cats",))
    data = {"cats": [{"kind": "cat", "cat": 1}]}
    result = validator.check(json.dumps(data), data, strict=True, context=None)
    assert result.value == {"cats": [Cat(kind="cat", cat=1)]}
    assert repr(Shelter.__pydantic_core_schema__) == before
