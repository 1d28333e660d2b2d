"""Decides what an agent's reply is: tool calls, plain text, or a turn that does nothing.

Text does not become an action by itself. `Toolbox._read_written` alone turns text into a call.
"""

import json
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Self

from shield_core._grounding.source import Source
from shield_core._parse.quoted_calls import holds_call
from shield_core._parse.written_calls import (
    WrittenCalls,
    find_written_calls,
    has_open_reasoning,
    has_words,
    offered_name,
)
from shield_core._providers.client_settings import allowed_tools, requires_call
from shield_core._providers.responses import announces_tool_calls, is_paused
from shield_core._read.reader import unfinished
from shield_core._read.result import ParseResult
from shield_core._read.tool_arguments import CheckedCall, Tool, check_call
from shield_core._schema.index import types_in
from shield_core._types.issues import RawIssue, Suspicion
from shield_core._types.messages import Finish, History, Message, Reply, ToolCall
from shield_core._types.options import Settings
from shield_core._types.results import FailureKind, Repair
from shield_core._validate.validator import Validator

_UNKNOWN = Tool("")
_MAX_SILENT_TOKENS = 16  # An empty reply that used more had reasoning, which some clients drop.

_BROKEN_CALL = "A tool call could not be read."
_EMPTY = "The reply holds no tool call and no answer."
_NO_CALL = "This step needs a tool call. If no tool fits, send the same reply again."
_WRITTEN = (
    "A tool call is written as text{fault}. If you mean it, make the call, or send it alone with no other "
    "words. If you only show it, put words around it, or send the same reply again."
)
_ALREADY_MADE = (
    "You have already made this very call. If it must run once more, make the call, or send it again alone. "
    "If you only show it, put words around it."
)


@dataclass(slots=True)
class ToolCallsResult(ParseResult):
    """Tool calls or plain text to return to the agent. Its failure is that of its worst call."""

    calls: Sequence[CheckedCall] = ()
    text: str = ""  # Without any calls that were written into it.
    validator: Validator | None = field(default=None, repr=False)  # Of the call that the failure is about.

    @classmethod
    def of(cls, calls: Sequence[CheckedCall], text: str) -> Self:
        worst, if_confirmed = min(calls, key=_rank), None
        if any(each.result.if_confirmed for each in calls):
            confirmed = [replace(each, result=each.result.if_confirmed or each.result) for each in calls]
            if_confirmed = cls.of(confirmed, text)
        return cls(
            repairs=[repair for each in calls for repair in each.result.repairs],
            kind=worst.result.kind,
            issues=worst.result.issues,
            suspicions=[suspicion for each in calls for suspicion in each.result.suspicions],
            if_confirmed=if_confirmed,
            calls=calls,
            text=text,
            validator=worst.validator,
        )

    @classmethod
    def of_failure(cls, failed: ParseResult) -> Self:
        return cls(kind=failed.kind, issues=failed.issues)

    def issues_of(self, checked: CheckedCall) -> list[RawIssue]:
        """Return one call's errors, and those of its suspicions that are being acted on."""
        return [*checked.result.issues, *(each for each in checked.result.suspicions if each in self.issues)]

    @property
    def shared_issues(self) -> list[RawIssue]:
        """The issues with the reply as a whole, such as a call that is missing."""
        own = [issue for each in self.calls for issue in self.issues_of(each)]
        return [issue for issue in self.issues if issue not in own]

    @property
    def all_issues(self) -> tuple[RawIssue, ...]:
        return *(issue for each in self.calls for issue in self.issues_of(each)), *self.shared_issues


def _rank(checked: CheckedCall) -> tuple[bool, ...]:
    """Return a key that sorts the worst call first."""
    result = checked.result
    return not result.kind, result.json is not None, bool(checked.rejected_by_tool), not result.suspicions


class Toolbox:
    """Checks the replies of one step of an agent against the tools that it offers."""

    def __init__(
        self, tools: Iterable[Tool], settings: Settings, history: History, tool_choice: object = None
    ) -> None:
        allowed = allowed_tools(tool_choice)
        self.tools = {tool.name: tool for tool in tools if tool.name}
        self._allowed = self.tools.keys() if allowed is None else self.tools.keys() & allowed
        self._requires_call = bool(self._allowed) and requires_call(tool_choice, self.tools)
        self._settings, self._history = settings, history
        self._source = Source(lambda: "\n".join(filter(None, (history.source, settings.source))))

    def read_reply(self, reply: Reply, finish: Finish) -> ToolCallsResult:
        """Return the reply's calls, each checked, or else its plain text."""
        if reply.calls:
            return ToolCallsResult.of([self._check(call, finish) for call in reply.calls], reply.text)
        if reply.raw is None and (failed := unfinished(finish)):  # The client raised, so there is no message.
            return ToolCallsResult.of_failure(failed)
        if finish is Finish.REFUSAL or is_paused(reply.finish_reason):
            return ToolCallsResult(text=reply.text)
        written = find_written_calls(reply.text, self.tools, self._types_of)
        if failed := unfinished(finish):
            is_usable = has_words(reply.text) and not written.is_last
            return ToolCallsResult(text=reply.text) if is_usable else ToolCallsResult.of_failure(failed)
        result = self._read_written(reply, written) if written.calls else self._read_words(reply)
        if finish is Finish.INVALID and not result.calls:  # The provider sent an error, which is no answer.
            error = ToolCallsResult.of_failure(ParseResult.failure(FailureKind.SYNTAX, _BROKEN_CALL))
            return replace(error, suspicions=result.suspicions, if_confirmed=result.if_confirmed)
        return result

    def names_written_in(self, text: str) -> list[str]:
        """Return the tools that a text calls, so that such a text is not taken for a structured answer."""
        return [call.name for call in find_written_calls(text, self.tools, self._types_of).calls if call.name]

    def _read_written(self, reply: Reply, written: WrittenCalls) -> ToolCallsResult:
        """Take the text as calls if it holds nothing else, they are allowed, and no message holds them."""
        calls = [
            self._check(ToolCall("", name, arguments), Finish.STOP, is_written=True)
            for name, arguments in written.calls
            if arguments and name in self.tools
        ]
        calls = [each for each in calls if each.result.json is not None]
        is_readable = len(calls) == len(written.calls)
        fault = "" if is_readable else ", and cannot be read as it stands"
        shown = Suspicion((), _WRITTEN.format(fault=fault), subject="written call")
        holders = [(each, self._roles_holding(each)) for each in calls]
        is_quoted = any(roles - {"assistant"} for _, roles in holders)
        repeats = [
            Suspicion((), _ALREADY_MADE, subject=f"repeated call:{each.call.name}{_canonical(each)}")
            for each, roles in holders
            if roles == {"assistant"}
        ]
        is_allowed = all(name in self._allowed for name, _ in written.calls)
        if is_quoted or not (written.is_alone and is_readable and is_allowed):
            return ToolCallsResult(text=reply.text, suspicions=[shown, *repeats])
        as_calls = ToolCallsResult.of(calls, written.reasoning)
        if not repeats:
            return as_calls
        # An agent may poll. The calls' own suspicions come along, so that none passes unasked.
        suspicions = [*repeats, *as_calls.suspicions]
        return ToolCallsResult(
            text=reply.text, suspicions=suspicions, if_confirmed=as_calls.if_confirmed or as_calls
        )

    def _roles_holding(self, checked: CheckedCall) -> set[str]:
        """Return the roles of the earlier messages that hold this call, as it was written or repaired."""
        forms = [checked.result.data]
        with suppress(ValueError):
            forms += [form for form in [json.loads(checked.call.arguments)] if form not in forms]
        return {
            message.role
            for message in self._history.messages
            for text in _texts_of(message)
            if any(holds_call(text, checked.call.name, form) for form in forms)
        }

    def _read_words(self, reply: Reply) -> ToolCallsResult:
        """Pass the text on, unless the turn does nothing: it has no call, and no words but reasoning."""
        if reply.has_other_output or reply.has_open_server_call:
            return ToolCallsResult(text=reply.text)
        if has_words(reply.text):
            suspicions = [Suspicion((), _NO_CALL, subject="no call")] if self._requires_call else []
            return ToolCallsResult(text=reply.text, suspicions=suspicions)
        # Silence straight after a tool's result is a common way to finish.
        follows_result = any(message.role == "tool" for message in self._history.messages[-1:])
        may_be_finished = follows_result or has_open_reasoning(reply.text)
        if announces_tool_calls(reply.finish_reason) or self._requires_call or not may_be_finished:
            return ToolCallsResult.of_failure(ParseResult.failure(FailureKind.SYNTAX, _EMPTY))
        has_reasoned = reply.text.strip() or reply.usage.output_tokens > _MAX_SILENT_TOKENS
        suspicions = [Suspicion((), _EMPTY, subject="empty turn")] if has_reasoned else []
        return ToolCallsResult(text=reply.text, suspicions=suspicions)

    def _check(self, call: ToolCall, finish: Finish, *, is_written: bool = False) -> CheckedCall:
        name = offered_name(call.name, self.tools)
        # Some servers report "tool_calls" for a truncated call, so no finish reason proves one whole.
        close_brackets = "always" if self._settings.close_brackets == "always" else "never"
        named = call if name == call.name else replace(call, name=name)
        checked = check_call(named, self.tools.get(name, _UNKNOWN), finish, self._source, close_brackets)
        if is_written or name != call.name:
            checked.result.repairs.append(Repair("tool_call", 0))
        return checked

    def _types_of(self, name: str, key: str) -> Set[str]:
        schema_index = self.tools.get(name, _UNKNOWN).validator.schema_index
        return types_in(schema_index.nodes_under(schema_index.top, key))


def _texts_of(message: Message) -> list[str]:
    """Return a message's texts, and its real calls as if they were written."""
    return [*message.texts, *(call.name + (call.arguments.strip() or "{}") for call in message.calls)]


def _canonical(checked: CheckedCall) -> str:
    return json.dumps(checked.result.data, sort_keys=True)
