"""Valid values that may stand for something else, and the look-alikes that are left alone."""

import datetime
import json
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from shield_core import validate_and_repair
from shield_core._grounding.source import Source
from shield_core._prompt.example import example_for
from shield_core._validate import validator_for
from shield_core._validate.suspect_values import suspect_values

CODE = "def f():\n    return 1\n\nf()"


def suspicions(value, field, source="From Ann.", example_values=frozenset(), dumps=json.dumps):
    validator, data = validator_for(create_model("Reply", x=field)), {"x": value}
    return suspect_values(validator, dumps(data), data, Source(source), example_values)


def as_go_writes_it(data):
    return json.dumps(data, ensure_ascii=False).replace("<", r"\u003c").replace("&", r"\u0026")


@pytest.mark.parametrize("dumps", [json.dumps, as_go_writes_it])
@pytest.mark.parametrize(
    ("value", "field", "source", "name"),
    [
        ("null", str | None, "It was annulled.", "null"),
        ("null", (str, None), "From Ann.", "null"),
        ("<UNKNOWN>", str | None, "From Ann.", "null"),
        (["<not given>"], list[str | None], "From Ann.", "null"),
        (["hook", "..."], list[str], "A hook and a rope.", "ellipsis"),
        (["…", "hook"], list[str], "A hook and a rope.", "ellipsis"),
        ("make &amp;&amp; make test", str, "Run make && make test", "entities"),
        ("it&#39;s &lt;5", str, "Say it's <5", "entities"),
        (CODE.replace("\n", r"\n") + r"\n", str, f"Save this:\n{CODE}", "escapes"),
        (r"say \"hi\"", str, 'They say "hi".', "escapes"),
        (r"K\u00f6ln", str, "In Köln.", "escapes"),
    ],
)
def test_an_odd_string_is_suspected_unless_the_input_holds_it(value, field, source, name, dumps):
    (suspicion,) = suspicions(value, field, source, dumps=dumps)
    assert suspicion.needs_confirming
    assert suspicion.subject.startswith(f"{name}:")
    assert "send the same again" in suspicion.message
    assert not suspicions(value, field, f"{source} {' '.join(value) if isinstance(value, list) else value}")


@pytest.mark.parametrize(
    ("value", "field"),
    [
        ("null", str),
        ("<UNKNOWN>", str),
        ("null", Literal["null", "zero"] | None),
        ("<auto>", (str | None, "<auto>")),
        *[
            (text, str | None)
            for text in ("N/A", "None", "null set", "<ann@example.com>", "<br/>", "<b>Ann</b>", "<3")
        ],
        ("...", str),
        (["and so on...", "../.."], list[str]),
        ("<p>Fish &amp; chips</p>", str),
        (r'print("a\nb")', str),
        (r"\n", str),
        (r"Done\n", str),
        ("&amp;", str),
    ],
)
def test_a_look_alike_is_left_alone(value, field):
    assert not suspicions(value, field, "From Ann & Bo.\nDone\n")


def test_an_odd_string_fails_where_the_model_cannot_be_asked():
    (issue,) = validate_and_repair('["hook", "..."]', list[str]).error.issues
    assert issue.path == "/1"
    assert validate_and_repair('["hook", "..."]', list[str], source="hook ...").valid


class Parcel(BaseModel):
    width: int
    height: float
    price: Decimal
    share: float = Field(ge=0, le=1)
    year: int = Field(ge=1900)
    debt: int = Field(lt=0)
    dozens: int = Field(gt=0, multiple_of=12)
    pickup: datetime.time
    country: str = Field(pattern="^[A-Z]{2}$")
    stars: int = Field(ge=1, le=5)
    fragile: bool
    size: Literal[738, 1]


def test_a_copy_of_the_example_is_suspected_wherever_its_value_is_rare():
    validator = validator_for(Parcel)
    example = example_for(validator)
    found = suspect_values(validator, json.dumps(example.data), example.data, None, example.rare_values)
    assert {each.path[0] for each in found} == Parcel.model_fields.keys() - {"stars", "fragile", "size"}
    assert not any(each.needs_confirming for each in found)


@pytest.mark.parametrize(
    ("value", "source", "is_suspected"),
    [
        (738, "A parcel.", True),
        (738.0, "A parcel.", True),
        ("64.37", "A parcel.", True),
        ("Köln", "A parcel.", True),
        (738, "A parcel of 738 g.", False),
        ("Köln", "To KÖLN.", False),
        (7380, "A parcel.", False),
        (True, "A parcel.", False),
    ],
)
def test_an_examples_value_passes_if_the_input_has_it(value, source, is_suspected):
    assert bool(suspicions(value, type(value), source, {738, 64.37, "Köln", 1})) == is_suspected


@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize(
    "bounds",
    [
        {"ge": 0, "le": 100},
        {"gt": 0, "lt": 2},
        {"gt": 0, "le": 1},
        {"ge": 0, "lt": 1},
        {"ge": 5, "le": 5},
        {"ge": -90, "le": 90},
        {"gt": 10**6},
        {"le": -3},
        {"multiple_of": 5},
        {"gt": 3, "le": 9, "multiple_of": 2},
    ],
)
def test_any_bounds_get_an_example(kind, bounds):
    assert example_for(validator_for(Annotated[kind, Field(**bounds)]))
