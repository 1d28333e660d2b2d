"""What each parser makes of files of hard replies: uv run python -m benchmarks.hard_replies [FILE ...]

The default is the files in tests/cases, which show the format. Their expected outcomes are
model-labelled. A peer's value counts only if it then fits the schema.
"""

import json
import logging
import sys
from collections import Counter
from pathlib import Path

import json_repair
import jsonschema
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser
from llama_index.core.output_parsers.utils import extract_json_str

from shield_core import validate_and_repair
from tests.reading.test_cases import FILES


def shield(case):
    verdict = validate_and_repair(case["reply"], case["schema"], finish_reason=case["finish_reason"])
    if not verdict.valid:
        raise ValueError(verdict.error)
    return verdict.value


def langchain(case):
    metadata = {"finish_reason": case["finish_reason"]}
    return JsonOutputParser().invoke(AIMessage(case["reply"], response_metadata=metadata))


PARSERS = {
    "Output Shield": shield,
    "json-repair": lambda case: json_repair.loads(case["reply"]),
    "LangChain": langchain,
    "LlamaIndex": lambda case: json.loads(extract_json_str(case["reply"])),
}


def parsed(parse, case):
    """A list with the parser's value, or an empty one if it gave none that fits the schema."""
    try:
        value = parse(case)
        jsonschema.Draft202012Validator(case["schema"]).validate(value)
    except Exception:  # Every parser fails in its own way.
        return []
    return [value]


def outcome(parse, case):
    for value in parsed(parse, case):
        return "right" if ("value", value) in case["expect"].items() else "wrong"
    return "error"


def main():
    logging.disable()
    for file in [Path(name) for name in sys.argv[1:]] or FILES:
        cases = [json.loads(line) for line in file.read_text("utf-8").split("\n") if line]
        unreadable = sum("value" not in case["expect"] for case in cases)
        print(f"{file.name}: {len(cases)} replies, of which {unreadable} hold no value that can be read")
        for name, parse in PARSERS.items():
            counts = Counter(outcome(parse, case) for case in cases)
            print(
                f"  {name:<14} {counts['right']:3} right {counts['wrong']:3} wrong {counts['error']:3} errors"
            )


if __name__ == "__main__":
    main()
