"""How much valid JSON comes back as `json.loads` reads it, from a checkout of SchemaStore/schemastore.

uv run python -m benchmarks.valid_documents SCHEMASTORE
"""

import argparse
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import jsonschema_rs

from shield_core import validate_and_repair


def refuse(uri):
    raise LookupError(uri)


def valid_documents(checkout):
    """Each test document that its schema accepts. Schemas that need the network are skipped."""
    for folder in sorted((checkout / "src/test").iterdir()):
        with suppress(OSError, ValueError):
            schema = json.loads((checkout / f"src/schemas/json/{folder.name}.json").read_bytes())
            validator = jsonschema_rs.validator_for(schema, retriever=refuse)
            for path in sorted(folder.glob("*.json")):
                with suppress(ValueError):
                    if validator.is_valid(json.loads(text := path.read_text("utf-8"))):
                        yield path, text, schema


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    counts = Counter(returned=0, altered=0, declined=0)
    for path, text, schema in valid_documents(parser.parse_args().checkout):
        verdict = validate_and_repair(text, schema, finish_reason="stop")
        if verdict.valid:
            counts["returned" if verdict.value == json.loads(text) else "altered"] += 1
        else:
            counts["declined"] += 1
            print(f"{path.parent.name}/{path.name}", *verdict.error.issues[:2], sep="\n    ")
    print(dict(counts), f"{counts['returned'] / counts.total():.1%}")


if __name__ == "__main__":
    main()
