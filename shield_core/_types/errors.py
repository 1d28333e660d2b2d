"""Defines the errors that a call can raise. Each calls for a different remedy.

ShieldError
├── ShieldRepairError       Change the prompt, the schema or the model.
├── ShieldTruncationError   Raise the output limit, or ask for less.
└── ShieldRefusalError      The same request is unlikely to do better.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

from shield_core._types.messages import Usage
from shield_core._types.results import Attempts, Failure, FailureKind


class ShieldError(Exception):
    """A call ended without a valid value. A provider's own errors pass through, and never become this.

    Attributes:
        partial_text: The last reply, as the model sent it.
        partial_data: The part of the value that the model finished, as plain dicts and lists, or None.
            It holds no half-written item, string or number. It has not been validated.
        attempts: One `Attempt` for each request that the model answered.
        last_error: Why the last reply failed, as a `Failure`.
    """

    partial_data: Any = None  # An error that was pickled by an early release lacks it.

    def __init__(
        self,
        message: str,
        partial_text: str,
        attempts: Attempts,
        last_error: Failure,
        partial_data: Any = None,
    ) -> None:
        # LangChain's versions also inherit `OutputParserException`, whose constructor would append a link.
        Exception.__init__(self, message)
        self.partial_text, self.attempts, self.last_error = partial_text, attempts, last_error
        self.partial_data = partial_data

    @property
    def usage(self) -> Usage:
        """The tokens spent over all attempts."""
        return self.attempts.usage

    def _asdict(self) -> dict[str, Any]:
        """Return the constructor's arguments. LangGraph's checkpointers store these, or else only a repr."""
        names = "partial_text", "attempts", "last_error", "partial_data"
        return {"message": self.args[0]} | {name: getattr(self, name) for name in names}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self._asdict().values()), self.__dict__


class ShieldRepairError(ShieldError):
    """The reply was malformed, ambiguous, too large or invalid, and no retry fixed it."""


class ShieldTruncationError(ShieldError):
    """The reply was truncated, usually by the output limit."""


class ShieldRefusalError(ShieldError):
    """The model refused, or answered with no JSON at all. Its words are in `partial_text`."""


ERROR_FOR: dict[FailureKind, type[ShieldError]] = dict.fromkeys(FailureKind, ShieldRepairError) | {
    FailureKind.TRUNCATED: ShieldTruncationError,
    FailureKind.REFUSAL: ShieldRefusalError,
    FailureKind.NO_JSON: ShieldRefusalError,
}


@dataclass(frozen=True)
class AbortedCall:
    """Records what a call had spent when someone else's exception, such as a provider's, ended it.

    A batch returns only that exception, so `to_row` can learn the cost only if it is attached to it.
    It is attached as plain data, so that the exception can be unpickled without this library.
    """

    attempts: int
    usage: Usage
    is_private: bool

    def attach_to(self, error: BaseException) -> None:
        vars(error)["_output_shield"] = asdict(self)

    @classmethod
    def ended_by(cls, error: object) -> Self | None:
        """Return the record that is attached to an exception, if there is one."""
        stored = getattr(error, "__dict__", {}).get("_output_shield")
        return cls(**stored | {"usage": Usage(**stored["usage"])}) if stored else None
