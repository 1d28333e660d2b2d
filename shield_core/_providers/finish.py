"""Finish reasons, in every provider's spelling."""

from shield_core._records.exchange import Finish

_SPELLINGS = {
    Finish.STOP: """stop end_turn stop_sequence tool_calls tool_call tool_use function_call
        complete completed eos eos_token""",
    Finish.LIMIT: """length max_tokens max_output_tokens max_completion_tokens max_new_tokens max_length
        token_limit limit incomplete""",
    Finish.CONTEXT_FULL: """context_exceeded model_context_window_exceeded context_length_exceeded
        model_length error_limit""",
    Finish.INTERRUPTED: """error failed abort aborted cancelled canceled timeout time_limit pause_turn
        insufficient_system_resource malformed_function_call malformed_response malformed_model_output
        malformed_tool_use schema_enforcement_failed other image_other unexpected_tool_call
        too_many_tool_calls missing_thought_signature""",
    Finish.INVALID: "tool_use_failed json_validate_failed output_parse_failed failed_generation",
    Finish.REFUSAL: """refusal content_filter content_filtered guardrail_intervened safety recitation
        prohibited_content blocklist spii language image_safety image_prohibited_content image_recitation
        error_toxic sensitive blocked""",
}
_BY_SPELLING = {
    spelling.replace("_", ""): finish for finish, words in _SPELLINGS.items() for spelling in words.split()
}


def classify(reason: object) -> Finish:
    """Classify a string or an SDK's enum member, such as `FinishReason.MAX_TOKENS`."""
    if reason is None:
        return Finish.UNKNOWN
    spelling = str(getattr(reason, "name", reason)).rpartition(".")[2]
    letters = "".join(filter(str.isalpha, spelling.lower()))
    once = letters[: (letters + letters).find(letters, 1)]  # Merged stream chunks give "lengthlength".
    stem = once.removeprefix("finishreason").removeprefix("stopreason").removesuffix("reached")
    return _BY_SPELLING.get(stem) or _BY_SPELLING.get(stem.removesuffix("exceeded"), Finish.UNKNOWN)


def most_telling(*reasons: object) -> str | None:
    """Of the reasons that one reply carries, the first that reports trouble, or else the first known one."""
    rank = {Finish.STOP: 1, Finish.UNKNOWN: 2}
    best = min(filter(None, reasons), key=lambda reason: rank.get(classify(reason), 0), default=None)
    return None if best is None else str(getattr(best, "name", best))
