"""Where in a response the vendors put things. Bodies are SDK objects or dicts, and are read alike."""

from collections.abc import Mapping
from typing import Any

from shield_core._providers.finish import most_telling
from shield_core._records.usage import Usage

FINISH_PATHS = (
    *("incomplete_details.reason", "normalized_finish_reason", "choices.0.finish_reason", "finish_reason"),
    *(
        "stop_reason",
        "delta.stop_reason",
        "stopReason",
        "metadata.stopReason",
        "done_reason",
        "candidates.0.finish_reason",
        "status",
    ),
)


def at(body: Any, path: str) -> Any:
    """Follow a dotted path. None if it leads nowhere."""
    for step in path.split("."):
        if isinstance(body, list | tuple):
            body = body[0] if body and step == "0" else None
        else:
            body = body.get(step) if isinstance(body, Mapping) else getattr(body, step, None)
        if body is None:
            break
    return body


def first(body: Any, *paths: str) -> Any:
    """What the first of these paths leads to that is not empty, or None."""
    return next(filter(None, (at(body, path) for path in paths)), None)


def finish_reason_in(*bodies: Any) -> str | None:
    if any(at(body, "prompt_feedback.block_reason") for body in bodies):  # Gemini then gives no reason.
        return "refusal"
    reasons = [(path, at(body, path)) for body in bodies for path in FINISH_PATHS]
    # Gemini's "other" means trouble. LangChain's means only that it does not know the provider's word.
    return most_telling(
        *(each for path, each in reasons if (path, each) != ("normalized_finish_reason", "other"))
    )


def usage_in(counts: Any) -> Usage:
    return Usage.reported(counts if isinstance(counts, Mapping) else getattr(counts, "model_dump", dict)())


def is_commentary(part: Any) -> bool:
    """In the Responses API a model may think aloud before its answer, even in the answer's form."""
    return first(part, "phase", "extras.phase") not in (None, "final_answer")
