"""Every example in the docs runs, and so do the quickstart and the notebooks."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from scripts import write_reference
from shield_core import FailureKind, Options, validate_and_repair
from tests.support.clients import GOOD

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
READING = (ROOT / "docs/reading.md").read_text("utf-8").replace("⍽", "\u00a0")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples(page, server, monkeypatch):
    server.script(GOOD)
    for name, value in {"OPENAI_API_KEY": "key", "OPENAI_API_BASE": server.url}.items():
        monkeypatch.setenv(name, value)
    exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": __name__})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#\s]*)#?([^)\s]*)\)", _prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)$", _prose_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def _prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def test_reference_is_current():
    assert write_reference.PAGE.read_text("utf-8") == write_reference.reference()


def test_table_of_options():
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/options.md").read_text("utf-8"), re.MULTILINE)
    assert rows == list(Options.__annotations__)


def test_table_of_repair_codes():
    rows = re.findall(r"^\| `(\w+)` \| `(.+)` \| `(.+)` \|$", READING, re.MULTILINE)
    assert len(rows) > 20
    for code, reply, value in rows:
        schema = {"type": "array"} if value[0] == "[" else {"type": "object", "properties": {"a_b": {}}}
        verdict = validate_and_repair(reply.replace("⏎", "\n"), schema, finish_reason="stop")
        assert (verdict.value, [repair.code for repair in verdict.repairs]) == (json.loads(value), [code])


@pytest.mark.parametrize("kind", FailureKind)
def test_table_of_failures(kind):
    (example,) = re.findall(rf"^\| `{kind}` \| (.+?) \| `Shield", READING, re.MULTILINE)
    reply = "[" * 201 if kind == "too_large" else example.strip("`").replace("⏎", "\n")
    reason = example.split("`")[1] if kind == "refusal" else "stop"
    assert validate_and_repair(reply, list[int], finish_reason=reason).error.kind == kind


def quickstart(*args):
    return subprocess.check_output([sys.executable, ROOT / "examples/quickstart.py", *args], text=True)


def test_quickstart_replays_recordings():
    output = quickstart()
    assert "recorded from" in output
    for outcome in ("repaired locally", "failed: schema", "ShieldTruncationError"):
        assert output.count(outcome) >= 2, outcome


@pytest.mark.parametrize("provider", ["openai", "anthropic", "ollama"])
def test_quickstart_calls_a_model(server, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    server.script('{"level": "info", "service": "Ada", "status": 200, "route": "/"}')
    output = quickstart("--model", f"{provider}:claude-sonnet-4-5", "--base-url", server.url, "Ada {x}")
    assert output.count("=> LogLine(level='info'") == len(server.sent) == 2
    assert all("Ada {x}" in body.text for body in server.sent)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name)
def test_notebook(path):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=300).execute(cwd=path.parent)
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("text/html" in data for data in shown)
