"""What each parser makes of tests/cases/replies.jsonl: uv run python -m benchmarks.hard_replies

The expected outcomes are model-labelled. A peer's value counts only if it then fits the schema.
"""

import json
from collections import Counter

import json_repair
import jsonschema
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser
from llama_index.core.output_parsers.utils import extract_json_str

from shield_core import validate_and_repair
from tests.reading.test_cases import CASES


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


def outcome(parse, case):
    try:
        value = parse(case)
        jsonschema.validate(value, case["schema"])
    except Exception:  # Every parser fails in its own way.
        return "error"
    return "right" if ("value", value) in case["expect"].items() else "wrong"


for name, parse in PARSERS.items():
    counts = Counter(outcome(parse, case) for case in CASES)
    print(f"{name:<14} {counts['right']:3} right {counts['wrong']:3} wrong {counts['error']:3} errors")
