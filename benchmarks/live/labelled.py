"""Requests that people wrote and labelled. They are not ours to ship, so they are read from a path.

SNIPS (Coucke et al., 2018, CC0 1.0) and the hotels of NLU++ (Casanueva et al., 2022, CC BY 4.0).
Each line of the file holds a task's `id`, `prompt`, `schema` and `answer`. See docs/benchmarks.md.
"""

import json
from collections import defaultdict

from pydantic import ConfigDict, Field, create_model

from benchmarks.live.tasks import Task

HALVES = {"labelled-tuning": 0, "labelled-held-out": 1}
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool}


def labelled(path, half):
    """The tasks of each schema go to the two halves in turn, in the order of the file."""
    by_title = defaultdict(list)
    for line in path.read_text("utf-8").splitlines():
        task = json.loads(line)
        by_title[task["schema"]["title"]].append(task)
    for tasks in by_title.values():
        model = _as_model(tasks[0]["schema"])
        for task in tasks[HALVES[half] :: 2]:
            yield Task(task["id"], task["prompt"], model, task["answer"], is_labelled=True)


def _as_model(schema):
    """A flat schema of nullable fields as a Pydantic model, which is the form that every contender takes."""
    fields = {}
    for name, field in schema["properties"].items():
        (kind,) = set(field["type"]) - {"null"}
        fields[name] = _TYPES[kind] | None, Field(description=field["description"])
    return create_model(schema["title"], __config__=ConfigDict(extra="forbid"), **fields)
