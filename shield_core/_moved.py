"""Pickles name the module of each class, so a module that has moved stays known by its former name."""

import sys
from importlib import import_module

_NEW_NAMES = {
    "_attempts": "_records.attempts",
    "_bound": "_loop",
    "_bound.probe": "_loop.probe",
    "_errors": "_records.errors",
    "_instruct": "_providers",
    "_instruct.advice": "_providers.advice",
    "_options": "_records.options",
    "_script": "_adapter.script",
    "_usage": "_records.usage",
    "_validate": "_schema",
    "_validate.grounding": "_schema.marks",
    "_verdict": "_records.verdict",
}


def keep_former_names() -> None:
    for former, new in _NEW_NAMES.items():
        sys.modules[f"shield_core.{former}"] = import_module(f"shield_core.{new}")
