"""What a stream yields with `partials="items"`."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Item:
    """An element of an outermost list, which is whole and valid. The final value is the authority.

    Attributes:
        path: A JSON Pointer. It comes again only if a later attempt changes its value.
        value: The element, as its own type.
        attempt: The model call that gave it, counted from 0.
    """

    path: str
    value: Any
    attempt: int = 0
