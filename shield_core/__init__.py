"""Structured output that is right, or says why it is not. This package needs no framework."""

from shield_core._api import format_instructions, validate_and_repair
from shield_core._extract.partials import Partial
from shield_core._moved import keep_former_names
from shield_core._providers.advice import Advice, check_schema
from shield_core._records.attempts import Attempt, Attempts
from shield_core._records.errors import (
    ShieldError,
    ShieldRefusalError,
    ShieldRepairError,
    ShieldTruncationError,
)
from shield_core._records.evidence import Evidence
from shield_core._records.item import Item
from shield_core._records.options import Options
from shield_core._records.probe_report import ProbeReport
from shield_core._records.usage import Usage
from shield_core._records.verdict import Failure, FailureKind, Issue, Repair, Verdict
from shield_core._schema.marks import Grounded
from shield_core._watch.events import Event
from shield_core._watch.stats import Drift, RepairStats, Tally

keep_former_names()

__all__ = [
    "Advice",
    "Attempt",
    "Attempts",
    "Drift",
    "Event",
    "Evidence",
    "Failure",
    "FailureKind",
    "Grounded",
    "Issue",
    "Item",
    "Options",
    "Partial",
    "ProbeReport",
    "Repair",
    "RepairStats",
    "ShieldError",
    "ShieldRefusalError",
    "ShieldRepairError",
    "ShieldTruncationError",
    "Tally",
    "Usage",
    "Verdict",
    "check_schema",
    "format_instructions",
    "validate_and_repair",
]
