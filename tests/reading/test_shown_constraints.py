"""What the prompt shows as a constraint is enforced, even if only a type's JSON Schema has it."""

import dataclasses
import datetime
import json
from decimal import Decimal
from typing import Annotated, Any

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    create_model,
)

from shield_core import format_instructions
from shield_core._validate import validator_for
from tests.reading.test_keys import checked, issues

MOODS = ["glad", "sad"]


def shown(kind, **extra):
    return Annotated[kind, Field(json_schema_extra=extra)]


Mood = shown(str, enum=MOODS)


class Code(str):
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return handler(str)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema, handler):
        return handler(schema) | {"maxLength": 2}


class Contact(BaseModel):
    model_config = ConfigDict(
        json_schema_extra=lambda schema: schema["properties"]["by"].update(enum=["fax"])
    )
    by: str


@dataclasses.dataclass
class Entry:
    mood: Mood


@pytest.mark.parametrize(
    ("field", "good", "bad", "path"),
    [
        (Mood, "glad", "furious", ""),
        (Mood | None, None, "furious", ""),
        (shown(str | None, enum=MOODS), None, "furious", ""),
        (Mood | shown(str, const="other") | int, "other", "furious", ""),
        (shown(list[str], enum=MOODS), MOODS, ["sad", "furious"], "/1"),
        (shown(list[str] | None, enum=MOODS), [], ["furious"], "/0"),
        (dict[str, list[Entry]], {"a": [{"mood": "sad"}]}, {"a": [{"mood": "furious"}]}, "/a/0/mood"),
        (shown(int, minimum=1, maximum=5), 5, 6, ""),
        (shown(Decimal, maximum=5), "4.50", "5.50", ""),
        (shown(str, pattern="^[A-Z]+$"), "AB", "ab", ""),
        (shown(str, format="date"), "2026-01-31", "31 January", ""),
        (shown(list[int], uniqueItems=True), [1, 2], [1, 1], ""),
        (Annotated[str, WithJsonSchema({"type": "string", "enum": MOODS})], "sad", "furious", ""),
        (Annotated[Any, WithJsonSchema({"type": "integer"})], 1, "1", ""),
        (Annotated[dict, WithJsonSchema({"type": "object", "required": ["a"]})], {"a": 1}, {}, "/a"),
        (Annotated[Mood, BeforeValidator(str.lower)], "GLAD", "FURIOUS", ""),
        (Annotated[Mood, AfterValidator(str.upper)], "glad", "furious", ""),
        (Code, "de", "deu", ""),
        (Contact, {"by": "fax"}, {"by": "post"}, "/by"),
    ],
)
def test_a_shown_constraint_is_enforced(field, good, bad, path):
    schema = create_model("Reply", x=field)
    assert not issues({"x": good}, schema)
    assert issues({"x": bad}, schema).keys() == {f"/x{path}"}


@pytest.mark.filterwarnings("ignore:Using extra keyword arguments")
def test_an_enum_on_a_list_is_shown_on_its_items():
    schema = create_model("Reply", moods=(list[str], Field(enum=MOODS)))
    assert 'moods: list of ("glad" or "sad")' in format_instructions(schema)
    assert not checked({"moods": ["sad"]}, schema.model_json_schema(), for_tool=True).issues


def test_a_constraint_follows_its_field_to_an_alias_and_is_reported_beside_other_issues():
    schema = create_model(
        "Reply", n=int, mood=(Mood, Field(validation_alias=AliasChoices("mood", "feeling")))
    )
    assert not issues({"n": 1, "feeling": "sad"}, schema)
    found = issues({"n": "1", "feeling": "furious"}, schema)
    assert found.keys() == {"/n", "/feeling"}
    assert '["glad","sad"]' in found["/feeling"].replace(" ", "")


def test_lax_mode_is_checked_after_conversion():
    schema = create_model("Reply", a=shown(int, enum=[1, 2]), b=shown(int, maximum=5))
    assert not issues({"a": "2", "b": "5"}, schema, strict=False)
    assert issues({"a": "3", "b": "6"}, schema, strict=False).keys() == {"/a", "/b"}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ((Mood, ""), ""),
        (Annotated[str, BeforeValidator(str.strip), Field(max_length=2)], " de "),
        (datetime.datetime, "2026-01-31T09:00:00"),
        (Annotated[int, WithJsonSchema({"type": "string"})], 5),
        (Annotated[complex, PlainValidator(complex), WithJsonSchema({"type": "string"})], 5),
        (shown(int, enum=["1", "2"]), 1),
        (shown(str, pattern="(", minLength="many"), "a"),
    ],
)
def test_what_pydantic_decides_is_left_to_it(field, value):
    assert not issues({"x": value, "mood": "sad"}, create_model("Reply", x=field, mood=Mood))


def test_a_tool_is_known_not_to_reject_what_is_only_shown():
    schema, data = (
        create_model("Reply", mood=Mood, day=shown(str, format="date")),
        {"mood": "furious", "day": "May"},
    )
    assert [issue.path for issue in checked(data, schema, for_tool=True).issues] == [("mood",)]
    assert not validator_for(schema).validate(json.dumps(data), data, strict=False, context=None).issues
