"""Write the pickles that every later release must open: make_pickles.py FOLDER

Run it with the release of that format on the path. It uses public names only.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import langchain_shield
import llamaindex_shield
from langchain_shield.testing import ScriptedChatModel, cut, refused
from llamaindex_shield.testing import ScriptedLLM
from shield_core import Grounded, Partial, RepairStats, check_schema, validate_and_repair

SCHEMA = {
    "title": "Bill",
    "type": "object",
    "properties": {"date": {"type": "string"}, "totals": {"type": "array", "items": {"type": "integer"}}},
    "required": ["date", "totals"],
}
GOOD = '{"date": "May", "totals": [12, 50]}'
BAD = '{"date": "May", "totals": ["lots"],}'


def samples() -> dict[str, Any]:
    events: list[Any] = []
    stats = RepairStats()

    def langchain(*replies: Any) -> Any:
        model = ScriptedChatModel(replies)
        extract = langchain_shield.RunnableWithRepair(
            model, SCHEMA, include_raw=True, max_repairs=1, on_event=[events.append, stats], session_id="s1"
        )
        return extract.invoke("Read the bill.")

    def llamaindex(*replies: Any) -> Any:
        llm = ScriptedLLM(replies)
        return llamaindex_shield.ShieldProgram.from_defaults(SCHEMA, "x", llm=llm, include_raw=True)()

    stream = langchain_shield.RunnableWithRepair(ScriptedChatModel([GOOD]), SCHEMA, partials=True).stream("x")
    return {
        "errors": [
            langchain(BAD, BAD)["parsing_error"],
            langchain(cut(GOOD), cut(GOOD))["parsing_error"],
            langchain(refused())["parsing_error"],
            llamaindex(BAD, BAD, BAD)["parsing_error"],
        ],
        "attempts": langchain(BAD, GOOD)["attempts"],
        "verdicts": [validate_and_repair(f"Sure: {GOOD}", SCHEMA), validate_and_repair(BAD, SCHEMA)],
        "events": events,
        "snapshots": [Partial({"totals": [12]}, 1), *list(stream)[:-1]],
        "others": [
            stats.total,
            *check_schema(SCHEMA),
            Grounded(),
            cut(GOOD),
            langchain_shield.probe(ScriptedChatModel(["Eight.", "[]"])),
        ],
        "parsers": [
            each.ShieldOutputParser(SCHEMA, strict=False) for each in (langchain_shield, llamaindex_shield)
        ],
    }


if __name__ == "__main__":
    for name, sample in samples().items():
        Path(sys.argv[1], f"{name}.pickle").write_bytes(pickle.dumps(sample))
