"""The output token limit: when it is too small, and what to raise it to."""

import warnings
from collections.abc import Mapping
from typing import Any

from shield_core._checks.contract import Contract
from shield_core._loop.channel import Model
from shield_core._prompt.compact import as_json
from shield_core._prompt.example import example_for
from shield_core._records.exchange import Reply

LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_NESTED = ("options", "extra_body", "model_kwargs", "additional_kwargs")
_CHARACTERS_PER_TOKEN = 4


def raised_limit(model: Model, current: int | None, cut: Reply, ceiling: int | None) -> int | None:
    """Twice the limit that `cut` ran into, within every ceiling. None if that would be no higher."""
    reached = current or model.limit or cut.usage.output_tokens or len(cut.content) // _CHARACTERS_PER_TOKEN
    raised = min(bound for bound in (2 * reached, ceiling, model.highest_limit) if bound is not None)
    return raised if model.limit_can_change and raised > reached else None


def warn_if_too_small(model: Model, contract: Contract) -> None:
    example = example_for(contract)
    smallest = example.data if example else dict.fromkeys(contract.names, "value")
    expected = len(as_json(smallest)) // _CHARACTERS_PER_TOKEN
    if model.limit and 0 < model.limit < 2 * expected:
        warnings.warn(
            f"The output limit of {model.limit} tokens is too small for {contract.title or 'this schema'}: "
            f"even a short value takes about {expected}. Set the limit to twice the size that you expect.",
            stacklevel=4,
        )


def limit_in(*settings: Mapping[str, Any]) -> int | None:
    """The first output limit in a client's settings, under any of its names."""
    for each in settings:
        for name, value in each.items():
            found = limit_in(value) if name in _NESTED and value else value if name in LIMIT_NAMES else None
            if isinstance(found, int) and found > 0:
                return found
    return None


def with_limit(settings: Mapping[str, Any], limit: int) -> dict[str, Any]:
    """The entries of `settings` that hold a limit, changed. Any one left behind might win on the wire."""
    changed: dict[str, Any] = {name: limit for name in LIMIT_NAMES if settings.get(name) is not None}
    for name in _NESTED:
        if inner := with_limit(settings[name], limit) if settings.get(name) else None:
            changed[name] = {**settings[name], **inner}
    return changed
