"""Structured output that is right, or says why it is not. This package needs no framework."""

from shield_core._api import format_instructions, validate_and_repair
from shield_core._parse.streaming import Partial
from shield_core._pickles import keep_names_stable
from shield_core._providers.lint import Advice, check_schema
from shield_core._report.events import Event
from shield_core._report.rows import to_row
from shield_core._report.scores import Evaluation, Mistake, Score, evaluate
from shield_core._report.stats import Drift, RepairStats, Tally
from shield_core._schema.annotations import Grounded
from shield_core._types.errors import (
    ShieldError,
    ShieldRefusalError,
    ShieldRepairError,
    ShieldTruncationError,
)
from shield_core._types.messages import Usage
from shield_core._types.options import Options
from shield_core._types.results import (
    Attempt,
    Attempts,
    Evidence,
    Failure,
    FailureKind,
    Issue,
    Item,
    ProbeReport,
    Repair,
    Verdict,
)

__all__ = [
    "Advice",
    "Attempt",
    "Attempts",
    "Drift",
    "Evaluation",
    "Event",
    "Evidence",
    "Failure",
    "FailureKind",
    "Grounded",
    "Issue",
    "Item",
    "Mistake",
    "Options",
    "Partial",
    "ProbeReport",
    "Repair",
    "RepairStats",
    "Score",
    "ShieldError",
    "ShieldRefusalError",
    "ShieldRepairError",
    "ShieldTruncationError",
    "Tally",
    "Usage",
    "Verdict",
    "check_schema",
    "evaluate",
    "format_instructions",
    "to_row",
    "validate_and_repair",
]

keep_names_stable(__name__)
