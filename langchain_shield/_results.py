"""An outcome in the forms that LangChain callers expect: a value, a record, a message or an error."""

from typing import Any, cast

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, message_chunk_to_message
from langchain_core.messages.ai import UsageMetadata

import shield_core
from langchain_shield._messages import from_turn
from shield_core._adapter import (
    Outcome,
)


class _ParserFault(shield_core.ShieldError, OutputParserException):
    observation = None
    send_to_llm = False

    @property
    def llm_output(self) -> str:  # type: ignore[override]
        return self.partial_text


class ShieldRepairError(shield_core.ShieldRepairError, _ParserFault):
    """The core's error, which LangChain's own handlers catch too."""


class ShieldTruncationError(shield_core.ShieldTruncationError, _ParserFault):
    """The core's error, which LangChain's own handlers catch too."""


_AS_PARSER_FAULT: dict[type, type[_ParserFault]] = {
    shield_core.ShieldRepairError: ShieldRepairError,
    shield_core.ShieldTruncationError: ShieldTruncationError,
}


def error_of(outcome: Outcome) -> shield_core.ShieldError | None:
    if (error := outcome.error) is None or type(error) not in _AS_PARSER_FAULT:
        return error
    return _AS_PARSER_FAULT[type(error)](str(error), error.partial_text, error.attempts, error.last_error)


def value_of(outcome: Outcome) -> Any:
    if error := error_of(outcome):
        raise error from None
    return outcome.value


def record_of(outcome: Outcome) -> dict[str, Any]:
    return outcome.record(_last_message(outcome), from_turn) | {"parsing_error": error_of(outcome)}


def message_of(outcome: Outcome) -> AIMessage:
    """A message of clean JSON, or the model's call to a real tool."""
    value_of(outcome)
    last = _last_message(outcome)
    if outcome.json is None:
        return last
    kept = {name: getattr(last, name) for name in ("id", "name", "response_metadata", "usage_metadata")}
    return AIMessage(outcome.json, **kept)


def _last_message(outcome: Outcome) -> AIMessage:
    usage = outcome.attempts.usage
    counts = {name: getattr(usage, name) for name in ("input_tokens", "output_tokens", "total_tokens")}
    summed = None if usage.partial and not usage.total_tokens else cast(UsageMetadata, counts | usage.details)
    reply = outcome.reply
    raw = reply.raw or AIMessage(reply.text, response_metadata={"finish_reason": reply.finish_reason})
    message = cast(AIMessage, message_chunk_to_message(raw))
    return message.model_copy(update={"usage_metadata": summed})
