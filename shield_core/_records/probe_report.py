"""Which routes a server really honours."""

from dataclasses import dataclass

from shield_core._records import html

WORKS = "works"


@dataclass(frozen=True)
class ProbeReport:
    """What `probe` found. `findings` has "works" for each route that does, and the reason for each other."""

    model: str
    findings: dict[str, str]

    @property
    def working(self) -> list[str]:
        """The routes that work, best first."""
        return [route for route, finding in self.findings.items() if finding == WORKS]

    def __str__(self) -> str:
        return "\n".join(f"{route:<10} {finding}" for route, finding in self.findings.items())

    def _repr_html_(self) -> str:
        return html.table(("route", self.model), self.findings.items())
