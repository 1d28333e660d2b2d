"""A schema in whatever form, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shield_core._checks.strays import with_strays
from shield_core._extract.decode import quote
from shield_core._records.verdict import Flaw, Path
from shield_core._schema.outline import Outline
from shield_core._schema.shape import Node, Shape, implied_types, json_type, names_in, types_in


@dataclass(slots=True)
class Validated:
    value: Any = None
    flaws: list[Flaw] = field(default_factory=list)
    coerced_json: str | None = None


class Contract(ABC):
    """Built once for a schema, and shared."""

    json_schema: Node  # As a model or a provider should see it.
    shape: Shape  # The same, with our own marks.
    runs_user_code = False
    has_grounded_fields = False
    left_out: Sequence[Path] = ()  # Fields of a larger schema that this one was cut from. They are no strays.
    defaults_optional_fields = False  # Each field that may be left out has a default, shown or not.

    @abstractmethod
    def validate(self, text: str, data: Any, *, strict: bool, context: Any) -> Validated:
        """Validate one value, given both as clean JSON and as the data that it parses to."""

    @abstractmethod
    def by_meant_branches(
        self, text: str, data: Any, result: Validated, *, strict: bool, context: Any
    ) -> Validated:
        """`result`, unless a union let a part pass under a branch that its keys do not belong to."""

    @abstractmethod
    def stray_keys(self, data: Any, result: Validated) -> list[Flaw]:
        """The undeclared keys that were meant as a part of the answer."""

    def check(self, text: str, data: Any, *, strict: bool, context: Any) -> Validated:
        """Validate, and see to it that no part of the answer was passed over on the way."""
        result = self.validate(text, data, strict=strict, context=context)
        if not result.flaws and self.outline.covers(data):
            return result
        if result.coerced_json:
            data = result.value
        result = self.by_meant_branches(text, data, result, strict=strict, context=context)
        strays = [stray for stray in self.stray_keys(data, result) if stray.path not in self.left_out]
        result.flaws = with_strays(result.flaws, strays)
        return result

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.shape)

    @cached_property
    def public_shape(self) -> Shape:
        return self.shape if self.shape.root is self.json_schema else Shape(self.json_schema)

    @cached_property
    def names(self) -> set[str]:
        """The keys of the top-level object."""
        return names_in(self.shape.top)

    @cached_property
    def types(self) -> set[str]:
        """The JSON types that the top-level value is meant to have. Empty for any."""
        return types_in(self.shape.top) or {kind for node in self.shape.top for kind in implied_types(node)}

    @cached_property
    def title(self) -> str:
        whole = (self.shape.root, self.shape.target(self.shape.root) or {})
        return next((node["title"] for node in whole if isinstance(node.get("title"), str)), "")


def got(path: Path, message: str, value: Any) -> Flaw:
    """A flaw whose fuller wording shows the value that was sent."""
    shown = f"an {json_type(value)}" if isinstance(value, dict | list) else quote(value)
    return Flaw(path, message, f"{message} (got {shown})")


def missing(path: Path) -> Flaw:
    return Flaw(path, "Field required")


def unexpected(path: Path) -> Flaw:
    return Flaw(path, "Unexpected field: remove it", unexpected=True)
