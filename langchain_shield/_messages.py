"""Building and editing messages so that the provider takes them back.

Providers tie a message to what came before it, by signatures, item ids and stored responses. So a message is
changed by editing a copy, and each edit also takes off whatever it has made stale.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    message_chunk_to_message,
)
from langchain_core.messages.tool import tool_call

from langchain_shield._convert import (
    CALL_BLOCKS,
    FEEDBACK,
    REASONING_BLOCKS,
    Block,
    answer_text,
    answered_call_id,
    blocks_of,
    is_answer_text,
    open_server_calls,
    role_of,
    unwrapped,
)
from langchain_shield._internals import ANSWER_RECEIPT, CALL_ITEM_IDS, FREEFORM_ARGUMENT
from shield_core._adapter import Reply, Request, Route, ToolCall, Turn, vendors

AnyMessage = TypeVar("AnyMessage", bound=BaseMessage)
_BLOCK_FORM_KEYS = ("output_version", "model_provider")


@dataclass
class Conversation:
    """The caller's messages, and the exchanges that one call has had about them."""

    messages: Sequence[BaseMessage]
    binds_thinking: bool = False
    wants_reasoning: bool = False  # On every assistant turn, as DeepSeek does in its thinking mode.
    usual_route: Route | None = None  # The route of every step, if an agent asks for a structured response.
    first_request: Request | None = None
    exchanges: list[tuple[Request, Reply]] = field(default_factory=list)

    def messages_for(self, request: Request) -> list[BaseMessage]:
        self.first_request = self.first_request or request
        sent = list(self.messages)
        if chunk := request.chunk:
            sent = [_edited(each, content=_reworded(each.content, chunk.put_in)) for each in sent]
        if self.binds_thinking and not self.has_usual_prefix(request):
            sent = [without_thinking(each) if isinstance(each, AIMessage) else each for each in sent]
        if request.examples:
            start = next((at for at, each in enumerate(sent) if role_of(each) != "system"), len(sent))
            sent[start:start] = map(self._from_turn, request.examples)
        for index, turn in enumerate(request.turns):
            message = self._from_turn(turn)
            if isinstance(message, AIMessage):
                message = self._with_deferred_results(_without_orphan_results(message, sent), sent)
                if self.binds_thinking and not self._keeps_prefix(request, index):
                    message = without_thinking(message)
            sent.append(message)
        return _with_instructions(sent, request) if request.instructions else sent

    def _from_turn(self, turn: Turn) -> BaseMessage:
        """Convert a turn. One that we wrote has no reasoning, so it gets a blank where some is wanted."""
        message = from_turn(turn)
        if self.wants_reasoning and isinstance(message, AIMessage):
            return _edited(message, additional_kwargs={"reasoning_content": " "} | message.additional_kwargs)
        return message

    def record(self, request: Request, reply: Reply) -> None:
        self.exchanges.append((request, reply))
        if (message := reply.raw) is None:
            return
        # Behind an alias or a router, only the reply names the model.
        name = message.response_metadata.get("model_name")
        self.binds_thinking |= isinstance(name, str) and vendors.binds_thinking(name)
        self.wants_reasoning |= bool(message.additional_kwargs.get("reasoning_content"))

    def asks_for_whole_value(self, request: Request) -> bool:
        """Tell whether the request has the caller's schema, and not that of a part."""
        return request.wire == (self.first_request or request).wire

    def has_usual_prefix(self, request: Request) -> bool:
        """Tell whether the request has the system prompt and the tools that the next turn will have."""
        if self.usual_route is None:
            return not any(request.prefix)
        return request.route == self.usual_route and request.prefix == (self.first_request or request).prefix

    def _keeps_prefix(self, request: Request, index: int) -> bool:
        """Tell whether the reply in a turn still follows just what it answered."""
        turn = request.turns[index]
        raw = (reply := turn.replay or turn.stands_for) and reply.raw
        return any(request.continues(asked, index) for asked, answer in self.exchanges if answer.raw is raw)

    def as_next_turn(self, parts: Sequence[AnyMessage], *, answers_our_turns: bool) -> list[AnyMessage]:
        """Make the messages of the last reply's turn fit to follow the caller's own."""
        turn: list[Any] = list(parts)
        if not self.exchanges:
            return turn
        if self.binds_thinking and (answers_our_turns or not self.has_usual_prefix(self.exchanges[-1][0])):
            turn = [without_thinking(each) if isinstance(each, AIMessage) else each for each in turn]
        if answers_our_turns:
            first = next(index for index, each in enumerate(turn) if isinstance(each, AIMessage))
            turn[first] = self._with_deferred_results(turn[first], self.messages)
        return turn

    def _with_deferred_results(self, message: AIMessage, earlier: Sequence[BaseMessage]) -> AIMessage:
        """Carry over the results of the server calls that `earlier` leaves open. They came only once."""
        missing = _open_calls_at_end(earlier) - set(map(answered_call_id, blocks_of(message)))
        replies = [reply.raw for _, reply in self.exchanges if reply.raw and blocks_of(reply.raw)]
        results = {
            call_id: block
            for reply in replies
            for block in reply.content
            if (call_id := answered_call_id(unwrapped(block))) in missing
        }
        if not results:
            return message
        # The client converts the blocks by these keys, which a turn that we wrote lacks.
        form = {key: value for key, value in replies[0].response_metadata.items() if key in _BLOCK_FORM_KEYS}
        content = [*results.values(), *as_blocks(message.content)]
        return _edited(message, content=content, response_metadata=form | message.response_metadata)


def alternating(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Put an assistant turn between the tool result that closes a structured answer and the user's turn."""
    follows_answer = False
    for message in messages:
        if follows_answer and role_of(message) == "user":
            yield AIMessage("Done.")
        yield message
        follows_answer = isinstance(message, ToolMessage) and message.text.startswith(ANSWER_RECEIPT)


def _open_calls_at_end(messages: Sequence[BaseMessage]) -> set[str]:
    last = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    return open_server_calls(last) if last else set()


def _without_orphan_results(message: AIMessage, earlier: Sequence[BaseMessage]) -> AIMessage:
    """Drop the results of server calls that were made in a turn which is not sent again."""
    known = {None, *_open_calls_at_end(earlier), *(block.get("id") for block in blocks_of(message))}
    return _without_blocks(message, lambda block: answered_call_id(block) not in known)


def _reworded(content: Any, reword: Callable[[str], str]) -> Any:
    if isinstance(content, dict):
        return {key: value if key == "type" else _reworded(value, reword) for key, value in content.items()}
    if isinstance(content, list):
        return [_reworded(block, reword) for block in content]
    return reword(content) if isinstance(content, str) else content


def _with_instructions(messages: list[BaseMessage], request: Request) -> list[BaseMessage]:
    for index, message in enumerate(messages):
        if role_of(message) == "system":
            content = _joined(message.content, request.instructions)
        elif role_of(message) == "user" and not request.has_system_role:
            content = _joined(request.instructions, message.content)
        else:
            continue
        return [*messages[:index], _edited(message, content=content), *messages[index + 1 :]]
    return [SystemMessage(request.instructions), *messages]


def _joined(*contents: Any) -> Any:
    are_strings = all(isinstance(each, str) for each in contents)
    return "\n\n".join(contents) if are_strings else list(chain(*map(as_blocks, contents)))


def as_blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return list(content)


# The loop's turns


def from_turn(turn: Turn) -> BaseMessage:
    if turn.replay:
        return with_calls(message_of(turn.replay), turn.replay.calls)
    if turn.stands_for:
        message = with_calls(message_of(turn.stands_for), [])
        open_calls = open_server_calls(message)  # The provider would run them, and answer after our feedback.
        return detached(with_text(_without_blocks(message, lambda b: b.get("id") in open_calls), turn.text))
    if turn.answers:
        return error_result(turn.answers, turn.text)
    if turn.role == "assistant":
        return AIMessage(turn.text)
    return HumanMessage(turn.text, response_metadata={FEEDBACK: True})


def error_result(call: ToolCall, text: str) -> ToolMessage:
    content: Any = [{"type": "custom_tool_call_output", "output": text}] if call.is_freeform else text
    metadata = {FEEDBACK: True}
    return ToolMessage(
        content, tool_call_id=call.id, name=call.name, status="error", response_metadata=metadata
    )


def message_of(reply: Reply) -> AIMessage:
    """Return a reply's own message, or a stand-in if the reply arrived as an error."""
    if reply.raw is None:
        return AIMessage(reply.text, response_metadata={"finish_reason": reply.finish_reason})
    return message_chunk_to_message(reply.raw)  # type: ignore[return-value]


# Edits


def with_text(message: AIMessage, text: str) -> AIMessage:
    """Replace the text of the answer, and keep the other blocks and the form of the content."""
    if text == answer_text(message):
        return message
    if isinstance(message.content, str):
        is_blocks = message.response_metadata.get("output_version") == "v1"
        return _not_stored(_edited(message, content=as_blocks(text) if is_blocks else text))
    blocks = message.content
    texts = [index for index, block in enumerate(blocks) if is_answer_text(block)]
    if not texts:
        return detached(_edited(message, content=[*blocks, *as_blocks(text)]))
    # Citations and log probabilities point into the old text, and later thinking is signed over it.
    kept = _omit(unwrapped(blocks[texts[-1]]), "annotations", "citations", "logprobs")
    content = blocks[: texts[0]]
    for index, block in enumerate(blocks[texts[0] :], texts[0]):
        if index == texts[-1] and text:
            content.append(kept | {"text": text})
        elif index not in texts and unwrapped(block).get("type") not in REASONING_BLOCKS:
            content.append(block)
    edited = _edited(message, content=content)
    return _not_stored(edited) if len(content) == len(blocks) else detached(edited)


def with_calls(message: AIMessage, calls: Sequence[ToolCall]) -> AIMessage:
    """Replace the tool calls, in each place from which a client may send them again."""
    if holds_calls(message, calls):
        return message
    content = message.content
    edited = _edited(
        message,
        content=content if isinstance(content, str) else list(_with_call_blocks(content, calls)),
        tool_calls=[tool_call(name=call.name, args=_arguments(call), id=call.id or None) for call in calls],
        invalid_tool_calls=[],
        additional_kwargs=_omit(message.additional_kwargs, "tool_calls", "function_call"),
    )
    old_ids = sorted(call["id"] or "" for call in (*message.tool_calls, *message.invalid_tool_calls))
    return edited if old_ids == sorted(call.id for call in calls) else detached(edited)


def _with_call_blocks(blocks: list[Any], calls: Sequence[ToolCall]) -> Iterator[Any]:
    """Pair each call's block with its call by id. Calls that were given new ids take the others, in order."""
    ids = [
        fields.get("call_id") or fields.get("id") or "" if fields.get("type") in CALL_BLOCKS else None
        for fields in map(unwrapped, blocks)
    ]
    by_id = {call.id: call for call in calls if call.id in ids}
    renamed = (call for call in calls if call.id not in ids)
    for block, call_id in zip(blocks, ids, strict=True):
        if call_id is None:
            yield block
        elif call := by_id.pop(call_id, None) or next(renamed, None):
            yield _with_call(block, call)


def holds_calls(message: AIMessage, calls: Sequence[ToolCall]) -> bool:
    """Tell whether a tool node would run just these calls."""
    held = [(call["id"] or "", call["name"], repr(call["args"])) for call in message.tool_calls]
    # By repr, because 1, 1.0 and True are equal in Python.
    return not message.invalid_tool_calls and held == [(c.id, c.name, repr(_arguments(c))) for c in calls]


def _arguments(call: ToolCall) -> Any:
    return {FREEFORM_ARGUMENT: call.arguments} if call.is_freeform else json.loads(call.arguments or "{}")


def _with_call(block: Block, call: ToolCall) -> Block:
    if call.is_freeform:  # Its text is never changed.
        return block
    id_key = "call_id" if "call_id" in block else "id"
    kept = _omit(block, "partial_json", "error") | {"name": call.name, id_key: call.id}
    if "arguments" in block:  # The Responses API.
        return kept | {"arguments": call.arguments}
    if "args" in block:  # LangChain's standard blocks.
        return kept | {"type": "tool_call", "args": _arguments(call)}
    return kept | {"input": _arguments(call)}


def without_thinking(message: AIMessage) -> AIMessage:
    """Take off Claude's signed thinking, wherever the client keeps it."""
    kwargs = _omit(message.additional_kwargs, "thinking_blocks", "reasoning_details")
    message = _without_blocks(message, lambda block: block.get("type") in REASONING_BLOCKS)
    return _edited(message, additional_kwargs=kwargs)


def detached(message: AIMessage) -> AIMessage:
    """Remove a message's ties to a response of OpenAI's, whose items can only be sent back all together."""
    kwargs = _omit(message.additional_kwargs, CALL_ITEM_IDS)
    if isinstance(kwargs.get("reasoning"), dict):  # The form of output_version="v0".
        del kwargs["reasoning"]
    message = _without_blocks(message, lambda block: str(block.get("id")).startswith("rs_"))
    content = message.content if isinstance(message.content, str) else list(map(_without_id, message.content))
    return _not_stored(_edited(message, content=content, additional_kwargs=kwargs))


def _without_id(block: Any) -> Any:
    if isinstance(block, str):
        return block
    if "item_id" in block.get("extras", ()):
        return block | {"extras": _omit(block["extras"], "item_id")}
    return _omit(block, "id") if block.get("type") in ("text", "function_call") else block


def _not_stored(message: AIMessage) -> AIMessage:
    """Drop the id by which the next request would continue from the server's copy of the message."""
    if not is_stored(message):
        return message
    return _edited(message, response_metadata=_omit(message.response_metadata, "id"))


def is_stored(message: AIMessage) -> bool:
    return str(message.response_metadata.get("id")).startswith("resp_")


def _without_blocks(message: AIMessage, is_unwanted: Callable[[Block], bool]) -> AIMessage:
    if isinstance(message.content, str):
        return message
    return _edited(message, content=[each for each in message.content if not is_unwanted(unwrapped(each))])


def _edited(message: AnyMessage, **changes: Any) -> AnyMessage:
    return message.model_copy(update=changes)


def _omit(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
