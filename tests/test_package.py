"""The public names, which are kept for good, and what each package imports."""

import importlib
import subprocess
import sys

import pytest

from shield_core._records.options import Options, Settings

ERRORS = "ShieldError ShieldRefusalError ShieldRepairError ShieldTruncationError"
FAULTS = "ScriptedReply cut fenced refused tool_call wrong_type"
PUBLIC = {
    "shield_core": f"""{ERRORS} Advice Attempt Attempts Drift Event Failure FailureKind Grounded Issue Options
        Partial ProbeReport Repair RepairStats Tally
        Usage Verdict check_schema format_instructions validate_and_repair""",
    "shield_core.otel": "OpenTelemetryListener",
    "langchain_shield": f"""{ERRORS} RunnableWithRepair ShieldMiddleware ShieldOutputParser
        aprobe probe shield""",
    "langchain_shield.testing": f"{FAULTS} ScriptedChatModel",
    "llamaindex_shield": f"{ERRORS} ShieldEvent ShieldOutputParser ShieldProgram aprobe probe shield",
    "llamaindex_shield.testing": f"{FAULTS} ScriptedLLM",
}
OPTIONS = """max_repairs route strict include_previous_output repair_strategy retry_no_json close_brackets
    max_output_tokens split_calls token_budget instructions schema_style example grounded source context
    session_id partials on_event enabled"""


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(getattr(module, each).__doc__ for each in module.__all__)


def test_options():
    assert list(Options.__annotations__) == list(Settings.__annotations__) == OPTIONS.split()


def run_without(missing, code):
    hide = f"import sys; sys.modules.update(dict.fromkeys({missing.split()}))\n"
    return subprocess.run([sys.executable, "-c", hide + code], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("missing", "package"),
    [
        ("langchain_core langchain llama_index opentelemetry", "shield_core"),
        ("llama_index langchain", "langchain_shield"),
        ("langchain_core langchain", "llamaindex_shield"),
    ],
)
def test_each_package_stands_alone(missing, package):
    assert "Error" not in run_without(missing, f"import {package}")


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("langchain_core", "import langchain_shield", "langchain"),
        ("langchain", "from langchain_shield import ShieldMiddleware", "agents"),
        ("llama_index", "import llamaindex_shield", "llamaindex"),
        ("opentelemetry", "import shield_core.otel", "otel"),
    ],
)
def test_missing_extra_names_the_install_command(missing, code, extra):
    assert f'pip install "output-shield[{extra}]"' in run_without(missing, code)
