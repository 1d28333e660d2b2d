"""Where in a response the vendors put things. Bodies are SDK objects or dicts, and are read alike."""

from collections.abc import Mapping
from typing import Any

from shield_core._providers.finish import most_telling
from shield_core._records.exchange import Reply
from shield_core._records.usage import Usage

FINISH_PATHS = (
    *("incomplete_details.reason", "normalized_finish_reason", "choices.0.finish_reason", "finish_reason"),
    *(
        "stop_reason",
        "delta.stop_reason",
        "stopReason",
        "done_reason",
        "candidates.0.finish_reason",
        "status",
    ),
)
_RAISED_FOR = {"LengthFinishReasonError": "length", "ContentFilterFinishReasonError": "content_filter"}


def at(body: Any, path: str) -> Any:
    """Follow a dotted path. None if it leads nowhere."""
    for step in path.split("."):
        if isinstance(body, list):
            body = body[0] if body and step == "0" else None
        else:
            body = body.get(step) if isinstance(body, Mapping) else getattr(body, step, None)
        if body is None:
            break
    return body


def finish_reason_in(*bodies: Any) -> str | None:
    if any(at(body, "prompt_feedback.block_reason") for body in bodies):  # Gemini then gives no reason.
        return "refusal"
    return most_telling(*(at(body, path) for body in bodies for path in FINISH_PATHS))


def usage_in(counts: Any) -> Usage:
    return Usage.reported(counts if isinstance(counts, Mapping) else getattr(counts, "model_dump", dict)())


def reply_in(error: Exception) -> Reply | None:
    """With a response format set, OpenAI's SDK raises for a cut or filtered reply. Recover the reply."""
    if not (reason := _RAISED_FOR.get(type(error).__name__)):
        return None
    text = at(error, "completion.choices.0.message.content") or ""
    return Reply(text, reason, usage=usage_in(at(error, "completion.usage")))
