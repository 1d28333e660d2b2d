"""The promises about reading, each as a check on one random case. scripts/fuzz.py runs many."""

import json
from typing import Any

from pydantic import BaseModel

from shield_core import validate_and_repair
from shield_core._extract.partials import PartialReader
from tests.support import generate


def identical(left, right):
    return json.dumps(left) == json.dumps(right)


def valid_json_comes_back_untouched(rng):
    data = generate.value(rng)
    text = generate.dumps(rng, data)
    verdict = validate_and_repair(text)
    assert verdict.valid and identical(verdict.value, data) and verdict.repairs == [], text


def punctuation_faults_and_surroundings_are_repaired(rng):
    data = generate.container(rng)
    text = generate.surrounded(
        rng, rng.choice([generate.loosely, generate.dumps, lambda _, data: repr(data)])(rng, data)
    )
    verdict = validate_and_repair(text)
    assert verdict.valid and identical(verdict.value, data), text
    assert identical(json.loads(verdict.text), data), text


def no_prefix_gives_a_value(rng):
    text = rng.choice([generate.loosely, generate.dumps])(rng, generate.container(rng))
    lead = rng.choice(["", "```json\n", "Here it is: "])
    for end in rng.sample(range(len(text)), min(len(text), 12)):
        assert not validate_and_repair(lead + text[:end]).valid, lead + text[:end]


def a_lost_mark_never_changes_content(rng):
    data = generate.record(rng)
    text = generate.without_one_mark(rng, generate.dumps(rng, data))
    verdict = validate_and_repair(text, finish_reason=rng.choice(["stop", None]))
    assert not verdict.valid or identical(generate.scalars(verdict.value), generate.scalars(data)), text


def a_lost_mark_never_changes_structure_unless_brackets_are_closed(rng):
    data = generate.record(rng)
    text = generate.without_one_mark(rng, generate.dumps(rng, data))
    verdict = validate_and_repair(text, finish_reason="stop", close_brackets="never")
    assert not verdict.valid or identical(verdict.value, data), text


class _Model(BaseModel):
    k0: Any
    k1: list[int] | dict[str, float] | None = None


_SCHEMAS = [
    None,
    _Model,
    list[str],
    {"properties": {"k0": {"type": "string"}}, "additionalProperties": {"enum": [1]}},
]


def no_text_raises(rng):
    text = generate.noise(rng)
    options = {"strict": rng.random() < 0.8, "include_previous_output": rng.random() < 0.8}
    verdict = validate_and_repair(
        text, rng.choice(_SCHEMAS), finish_reason=rng.choice(["stop", None]), **options
    )
    assert verdict.valid or "".join(map(str, verdict.error.issues)).encode(), text
    verdict._repr_html_().encode()
    assert all(isinstance(each.data, dict | list) for each in PartialReader(0, set(), set()).feed(text)), text


def chunk_boundaries_do_not_change_snapshots(rng):
    data = {"k": generate.container(rng), "z": generate.value(rng)}
    lead = rng.choice(["", "```json\n", '<think>\n{"k": "draft"}</think>\n', "See [1], or {x}. Result: "])
    text = lead + generate.dumps(rng, data)
    cuts = sorted(rng.sample(range(len(text)), rng.randint(0, len(text))))
    reader, seen = PartialReader(0, {"object"}, {"k"}), []
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        seen += [
            (snapshot, json.dumps(snapshot.data) if rng.random() < 0.5 else None)
            for snapshot in reader.feed(text[start:end])
        ]
    assert identical(seen[-1][0].data, data), text
    assert all(then in (None, json.dumps(snapshot.data)) for snapshot, then in seen), text
    for snapshot, _ in seen:
        *finished, last = generate.scalars(snapshot.data)
        *expected, whole = generate.scalars(data)[: len(finished) + 1]
        assert finished == expected and (
            whole.startswith(last) if isinstance(last, str) else whole == last
        ), text


ALL = [
    valid_json_comes_back_untouched,
    punctuation_faults_and_surroundings_are_repaired,
    no_prefix_gives_a_value,
    a_lost_mark_never_changes_content,
    a_lost_mark_never_changes_structure_unless_brackets_are_closed,
    no_text_raises,
    chunk_boundaries_do_not_change_snapshots,
]
