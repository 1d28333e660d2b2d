"""What one call may spend after its first request."""

from typing import Literal

from shield_core._records.options import Settings
from shield_core._records.usage import Usage

Allowance = Literal["max_repairs", "split_calls"]


class Budget:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.left: dict[Allowance, int] = {
            "max_repairs": settings.max_repairs,
            "split_calls": settings.split_calls,
        }

    def objection(self, allowance: Allowance, spent: Usage) -> str | None:
        """Why no further request may be paid for from `allowance`, if there is a reason."""
        tokens = self._settings.token_budget
        if not self.left[allowance]:
            return f"{allowance}={getattr(self._settings, allowance)} allows no further call."
        if tokens is not None and spent.partial:
            return "The model reported no usage, so token_budget cannot be kept."
        if tokens is not None and spent.total_tokens >= tokens:
            return f"token_budget={tokens} is spent."
        return None
