"""Reads the finish reason, usage and log probabilities of any provider's response."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shield_core._parse.chat_tokens import OTHERS_TURN, OWN_TURN, SPECIAL_TOKEN
from shield_core._parse.grammar import pattern
from shield_core._types.messages import Finish, Usage

UNEXPLAINED_BAD_CALL = "tool_use_failed_no_cause"  # Our own finish reason. See `may_be_truncated`.

_CHAT_TOKEN = pattern(f"{SPECIAL_TOKEN}|{OTHERS_TURN}|{OWN_TURN}")
# Words with spaces between them, so a comment cannot stand inside. `Finish` says what each group means.
_SPELLINGS = {
    Finish.STOP: """stop end_turn stop_sequence tool_calls tool_call tool_use function_call
        complete completed eos eos_token""",
    Finish.LIMIT: """length max_tokens max_output_tokens max_completion_tokens max_new_tokens max_length
        token_limit limit incomplete continuation""",
    Finish.CONTEXT_FULL: """context_exceeded model_context_window_exceeded context_length_exceeded
        model_length error_limit""",
    Finish.INTERRUPTED: """error failed abort aborted cancelled canceled timeout time_limit pause_turn
        insufficient_system_resource malformed_function_call malformed_response malformed_model_output
        malformed_tool_use schema_enforcement_failed other image_other unexpected_tool_call
        too_many_tool_calls missing_thought_signature no_image compaction reasoning_deadline_exceeded
        max_messages steered""",
    Finish.INVALID: f"""tool_use_failed json_validate_failed output_parse_failed failed_generation
        {UNEXPLAINED_BAD_CALL}""",
    Finish.REFUSAL: """refusal content_filter content_filtered guardrail_intervened safety recitation
        prohibited_content blocklist spii language image_safety image_prohibited_content image_recitation
        error_toxic sensitive blocked model_armor escalation pup_limited_disabled""",
}
_BY_SPELLING = {
    spelling.replace("_", ""): finish for finish, words in _SPELLINGS.items() for spelling in words.split()
}
FINISH_PATHS = (
    *("incomplete_details.reason", "normalized_finish_reason", "choices.0.finish_reason", "finish_reason"),
    *("stop_reason", "delta.stop_reason", "stopReason", "metadata.stopReason", "done_reason"),
    *("candidates.0.finish_reason", "status"),
)
# In a response's body, a stream's chunk, or the metadata that a framework copies from either.
_LOGPROB_PATHS = (
    "choices.0.logprobs.content",  # OpenAI's chat API
    "logprobs.content",
    "output.*.content.*.logprobs",  # OpenAI's Responses API
    "logprobs",  # Ollama, and a delta of the Responses API
    "candidates.0.logprobs_result.chosen_candidates",  # Gemini
    "logprobs_result.chosen_candidates",
)


def at(body: Any, path: str) -> Any:
    """Follow a dotted path through dicts, lists and an SDK's objects. Return None if it leads nowhere."""
    for step in path.split("."):
        if type(body) is dict:  # Nearly always, and the other tests are slow.
            body = body.get(step)
        elif isinstance(body, list | tuple):
            body = body[0] if body and step == "0" else None
        else:
            body = body.get(step) if isinstance(body, Mapping) else getattr(body, step, None)
        if body is None:
            break
    return body


def first(body: Any, *paths: str) -> Any:
    """Return the first value at any of the paths that is not empty, or None."""
    for path in _possible(body, paths):
        if found := at(body, path):
            return found
    return None


def _possible(body: Any, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Drop the paths whose first key a dict lacks. That is most of them, and following each is slow."""
    return _starting_with(tuple(body), paths) if type(body) is dict else paths


@lru_cache(256)
def _starting_with(keys: tuple[object, ...], paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(path for path in paths if path.partition(".")[0] in keys)


def _all_at(body: Any, path: str) -> list[Any]:
    """Follow a dotted path in which `*` stands for each item of a list."""
    head, star, rest = path.partition(".*.")
    found = at(body, head)
    if not star:
        return [found]
    return [each for item in found for each in _all_at(item, rest)] if isinstance(found, list) else []


def classify(reason: object) -> Finish:
    """Classify a string or an SDK's enum member, such as `FinishReason.MAX_TOKENS`."""
    return _BY_SPELLING.get(_spelling(reason), Finish.UNKNOWN)


def _spelling(reason: object) -> str:
    """Reduce a finish reason to its key in `_BY_SPELLING`."""
    return _stem(str(getattr(reason, "name", reason)))


@lru_cache(256)
def _stem(name: str) -> str:
    letters = "".join(filter(str.isalpha, name.rpartition(".")[2].lower()))
    once = letters[: (letters + letters).find(letters, 1)]  # Merged stream chunks give "lengthlength".
    stem = once.removeprefix("finishreason").removeprefix("stopreason").removesuffix("reached")
    return stem if stem in _BY_SPELLING else stem.removesuffix("exceeded")


def finish_of(reason: object, stop_sequences: Iterable[str] = (), *, has_calls: bool = False) -> Finish:
    """Classify a finish reason, but give STOP only if the model surely chose to end the reply.

    Open brackets are closed after a STOP. Some servers report any reply with a call as `tool_calls`, even a
    truncated one. Most report a stop sequence as a plain `stop`, and any stop sequence but a chat token
    could have stood inside the JSON.
    """
    finish = classify(reason)
    if finish is not Finish.STOP:
        return finish
    is_call = has_calls or announces_tool_calls(reason)
    may_be_stopped = _spelling(reason) == "stopsequence" or not all(map(_CHAT_TOKEN.search, stop_sequences))
    return Finish.UNKNOWN if is_call or may_be_stopped else Finish.STOP


def announces_tool_calls(finish_reason: object) -> bool:
    """Tell whether the provider says that the reply holds tool calls."""
    return _spelling(finish_reason) in ("toolcalls", "toolcall", "tooluse", "functioncall")


def is_paused(finish_reason: object) -> bool:
    """Tell whether the provider paused the turn, and continues it if the reply is sent back unchanged."""
    return _spelling(finish_reason) in ("pauseturn", "compaction")


def may_be_truncated(finish_reason: object) -> bool:
    """Tell whether the provider rejected a tool call without saying if the output limit was the cause."""
    return finish_reason == UNEXPLAINED_BAD_CALL


def most_telling(*reasons: object) -> str | None:
    """Return the first of a reply's finish reasons that reports trouble, or else the first known one."""
    names = [str(getattr(reason, "name", reason)) for reason in reasons if reason]
    return min(names, key=_rank, default=None)


@lru_cache(256)
def _rank(reason: str) -> int:
    return {Finish.STOP: 1, Finish.UNKNOWN: 2}.get(classify(reason), 0)


def finish_reason_in(*bodies: Any) -> str | None:
    """Return the finish reason in the bodies, chunks or metadata of one reply."""
    reasons: list[object] = []
    for body in bodies:
        if at(body, "prompt_feedback.block_reason"):  # Gemini then gives no reason.
            return "refusal"
        for path in _possible(body, FINISH_PATHS):
            reason = at(body, path)
            # LangChain writes "other" for any finish reason that it does not know.
            if (path, reason) != ("normalized_finish_reason", "other"):
                reasons.append(reason)
        if _has_unknown_gemini_reason(body):
            reasons.append("other")
    return most_telling(*reasons)


def _has_unknown_gemini_reason(body: Any) -> bool:
    """Gemini's only word for success is STOP, so a word that it adds later reports trouble."""
    is_from_langchain = at(body, "model_provider") == "google_genai"
    reason = at(body, "finish_reason" if is_from_langchain else "candidates.0.finish_reason")
    return bool(reason) and classify(reason) is Finish.UNKNOWN and _spelling(reason) != "unspecified"


def usage_in(counts: Any) -> Usage:
    """Read token counts from a dict or an SDK's object."""
    return Usage.reported(counts if isinstance(counts, Mapping) else getattr(counts, "model_dump", dict)())


def is_commentary(part: Any) -> bool:
    """Tell whether a message of the Responses API is a remark before the answer. It may look like one."""
    return first(part, "phase", "extras.phase") not in (None, "final_answer")


@dataclass(frozen=True, slots=True)
class Token:
    """One token of a reply, in the same form for every provider."""

    text: bytes
    logprob: float  # NaN if the provider gave none.


def logprobs_in(body: Any) -> list[Any]:
    """Return the log probabilities in a dict or an SDK's object, as one entry for each token."""
    if at(body, "type") == "response.output_text.done":  # It repeats those of the deltas.
        return []
    for path in _LOGPROB_PATHS:
        lists = [found for found in _all_at(body, path) if isinstance(found, list)]
        if any(lists):
            return [entry for entries in lists for entry in entries]
    return []


def as_tokens(entries: Iterable[Any]) -> list[Token]:
    return [Token(_text(entry), _logprob(entry)) for entry in entries]


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text(entry: Any) -> bytes:
    """Return a token's bytes. One that is only a part of a character has no usable text."""
    try:
        return bytes(list(at(entry, "bytes"))) or utf8(at(entry, "token"))
    except (TypeError, ValueError, AttributeError):
        return utf8(str(at(entry, "token") or ""))


def _logprob(entry: Any) -> float:
    given = (at(entry, name) for name in ("logprob", "log_probability"))
    return next((number for number in given if isinstance(number, int | float)), math.nan)
