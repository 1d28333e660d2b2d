"""What speaks for each value of an answer."""

from dataclasses import dataclass

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Evidence:
    """What speaks for one scalar of the answer. It does not hold the scalar.

    Attributes:
        spans: Each `(start, end)` at which the value occurs in the source. Empty for null and booleans.
        probability: How likely the model was to write the value, from 0 to 1. None if the client
            returned no log probabilities, or if it is not certain which tokens are the value's.
    """

    spans: tuple[Span, ...] = ()
    probability: float | None = None

    def __post_init__(self) -> None:
        # A checkpointer hands tuples back as lists.
        object.__setattr__(self, "spans", tuple((start, end) for start, end in self.spans))
