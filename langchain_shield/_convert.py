"""Converting LangChain's messages, replies and tools into the core's."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from inspect import isfunction, ismethod
from typing import Any

from langchain_core import tools
from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from shield_core import Usage
from shield_core._adapter import Message, Reply, Tool, ToolCall, logprobs_in, responses

Block = dict[str, Any]

# The key that marks our own turns in `response_metadata`, which no client sends.
FEEDBACK = "shield_feedback"
REASONING_BLOCKS = ("reasoning", "thinking", "redacted_thinking", "reasoning_content")
CALL_BLOCKS = (
    *("tool_use", "input_json_delta", "function_call", "custom_tool_call"),
    *("tool_call", "tool_call_chunk", "invalid_tool_call"),
)

_ROLES = {"human": "user", "ai": "assistant", "developer": "system", "function": "tool"}
_MEDIA_TYPES = {
    *("image", "image_url", "input_image", "audio", "input_audio", "video", "media"),
    *("file", "input_file", "text-plain", "base64", "url"),
}
_MEDIA_KEYS = {"base64", "bytes", "file_id", "file_data", "file_uri", "inline_data", "s3Location"}
_LABEL_KEYS = {
    *("type", "id", "index", "status", "call_id", "tool_use_id", "toolUseId", "source_type", "mime_type"),
    *("media_type", "format", "cache_control", "cachePoint", "annotations", "citations", "extras"),
}
_MEDIA_OUTPUTS = ("audio", "images")  # In `additional_kwargs`.
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use", "server_tool_call", "server_tool_call_chunk")


# Messages


def to_messages(given: LanguageModelInput | BaseMessage) -> list[BaseMessage]:
    if isinstance(given, PromptValue):
        return given.to_messages()
    if isinstance(given, str | BaseMessage):
        return convert_to_messages([given])
    if isinstance(given, Sequence):
        return convert_to_messages(given)
    raise TypeError(
        f"Expected a string, messages or a prompt value, not {type(given).__name__}. "
        "To pass variables, pipe a prompt template into this step."
    )


def role_of(message: BaseMessage) -> Any:
    """Return "system", "user", "assistant" or "tool", whichever class or spelling the message has."""
    role = vars(message).get("role") or message.type.removesuffix("MessageChunk").lower()
    role = _ROLES.get(role, role)
    return role if role in ("system", "assistant", "tool") else "user"


def history_of(messages: Sequence[BaseMessage]) -> Iterator[Message]:
    for message in messages:
        if isinstance(message, AIMessage):
            yield Message("assistant", [str(message.text)], calls=tuple(_calls(message)))
            continue
        parts = list(_read_content(message.content))
        yield Message(
            role_of(message),
            [part for part in parts if part],
            has_media=None in parts,
            is_error=vars(message).get("status") == "error",
            is_feedback=FEEDBACK in message.response_metadata,
        )


def _read_content(content: Any) -> Iterator[str | None]:
    """Yield all the text in a block of any kind, and None for each part that is not text."""
    if isinstance(content, list):
        for block in content:
            yield from _read_content(block)
    elif not isinstance(content, dict):
        if content is not None and not isinstance(content, bool):
            yield str(content) if isinstance(content, str | int | float) else None
    elif "json" in content:
        text = json.dumps(content["json"], ensure_ascii=False, default=str)
        yield text
        # Escapes hide a string that has a quote or a line break.
        yield from (part for part in _read_content(content["json"]) if part and part not in text)
    elif "text" not in content and (str(content.get("type")) in _MEDIA_TYPES or _MEDIA_KEYS & content.keys()):
        yield None
    else:
        yield from _read_content([value for key, value in content.items() if key not in _LABEL_KEYS])


def unwrapped(block: Any) -> Block:
    """Return a block as the provider wrote it. LangChain wraps those that have no standard form."""
    if isinstance(block, str):
        return {"type": "text", "text": block}
    return block.get("value", block) if block.get("type") == "non_standard" else block  # type: ignore[no-any-return]


def blocks_of(message: BaseMessage) -> list[Block]:
    return [] if isinstance(message.content, str) else list(map(unwrapped, message.content))


def answered_call_id(block: Block) -> str | None:
    """Return the id of the call whose result this is, if it is the result of a provider's own tool."""
    return block.get("tool_use_id") or block.get("tool_call_id")


def open_server_calls(message: BaseMessage) -> set[str]:
    """Return the ids of the provider's own calls whose results will open its next reply."""
    blocks = blocks_of(message)
    calls = {block.get("id") for block in blocks if block.get("type") in _SERVER_CALLS}
    return set(filter(None, calls - set(map(answered_call_id, blocks))))


# Replies


def to_reply(output: object) -> Reply:
    if isinstance(output, str):
        return Reply(output, raw=AIMessage(output))
    if not isinstance(output, BaseMessage):
        raise TypeError(
            f"The model gave a {type(output).__name__}, not a message, so its raw reply and finish reason "
            "cannot be checked. Pass the chat model itself, or its with_structured_output() runnable."
        )
    metadata = output.response_metadata
    is_plain = isinstance(output.content, str) and not any(output.additional_kwargs.values())  # As most are.
    refusal = "" if is_plain else _refusal(output)
    return Reply(
        text=refusal or answer_text(output),
        finish_reason="refusal" if refusal else responses.finish_reason_in(metadata),
        calls=tuple(_calls(output)) if isinstance(output, AIMessage) else (),
        # With a response format, ChatOpenAI 1.8 drops the usage of a stream whose chunks repeat the role.
        usage=Usage.reported(vars(output).get("usage_metadata") or metadata.get("token_usage")),
        raw=output,
        logprobs=logprobs_in(metadata) if metadata.get("logprobs") or "logprobs_result" in metadata else (),
        has_open_server_call=not is_plain and bool(open_server_calls(output)),
        has_other_output=not is_plain and _has_other_output(output),
    )


def _has_other_output(message: BaseMessage) -> bool:
    """Tell whether a reply holds more than text, reasoning and calls, such as an image or a search."""
    extras = message.additional_kwargs
    blocks = [*blocks_of(message), *extras.get("tool_outputs", ())]
    usual = ("text", *REASONING_BLOCKS, *CALL_BLOCKS)
    return any(block.get("type") not in usual for block in blocks) or any(map(extras.get, _MEDIA_OUTPUTS))


def is_answer_text(block: Any) -> bool:
    return isinstance(block, str) or (block.get("type") == "text" and not responses.is_commentary(block))


def answer_text(message: BaseMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    return "".join(unwrapped(block).get("text") or "" for block in message.content if is_answer_text(block))


def _refusal(message: BaseMessage) -> str:
    blocks = (block for block in blocks_of(message) if block.get("type") == "refusal")
    texts = (block.get("refusal") or block.get("text") or "" for block in blocks)
    return str(message.additional_kwargs.get("refusal") or "".join(texts))


def _calls(message: AIMessage) -> Iterator[ToolCall]:
    """Yield the calls as the model wrote them, where that survives: LangChain closes truncated arguments."""
    chunks = vars(message).get("tool_call_chunks")
    if not (calls := chunks or [*message.tool_calls, *message.invalid_tool_calls]):
        return
    blocks = [*blocks_of(message), *message.additional_kwargs.get("tool_outputs", ())]
    freeform = {each.get("call_id"): each for each in blocks if each.get("type") == "custom_tool_call"}
    written = {block.get("call_id"): block["arguments"] for block in blocks if "arguments" in block}
    for raw in message.additional_kwargs.get("tool_calls") or ():
        written[responses.at(raw, "id")] = responses.at(raw, "function.arguments")
    if chunks or len({call["id"] for call in calls}) < len(calls):  # Then an id does not name one call.
        written = {}
    for call in calls:
        if block := freeform.get(call["id"]):
            yield ToolCall(call["id"], call["name"], block.get("input") or "", is_freeform=True)
        else:
            arguments = written.get(call["id"]) or call["args"]
            yield ToolCall.of(call["id"], call["name"], "" if arguments is None else arguments)


# Tools


def to_tool(given: Any) -> Tool:
    """Describe anything that `bind_tools` takes. Only a `BaseTool` with a model validates for itself."""
    if isinstance(given, tools.BaseTool):
        if isinstance(given.args_schema, dict):
            return Tool(given.name, {**given.args_schema, "title": given.name})
        if isinstance(given, tools.Tool) and not given.args_schema:  # It takes one text, under any key.
            return Tool(given.name)
        return _PydanticTool(given.name, given, rejects_invalid=True)
    if isinstance(given, type) or isfunction(given) or ismethod(given):
        return _from_code(given)
    return _from_definition(given)


class _PydanticTool(Tool):
    """Holds a `BaseTool` as its schema, and looks into it only if it is called. An agent may have dozens."""

    @cached_property
    def validator(self) -> Any:
        given = self.schema
        tool = _from_models(self.name, given.args_schema, given.tool_call_schema)
        return (tool or Tool(self.name, _from_definition(given).schema)).validator


@lru_cache(256)
def _from_models(name: str, own: Any, sent: Any) -> Tool | None:
    """Describe a tool by its own model, if that has no injected arguments. The sent one lacks validators."""
    has_injected = getattr(own, "model_fields", {}).keys() != getattr(sent, "model_fields", {}).keys()
    chosen = sent if has_injected or own is None else own
    return Tool(name, chosen) if issubclass(chosen, BaseModel) else None  # It may be of Pydantic 1.


@lru_cache(256)
def _from_code(given: Any) -> Tool:
    """Describe a class or a function by a model where it has one, since JSON Schema loses `Grounded()`."""
    tool = _from_definition(given)
    if not isinstance(given, type):
        return Tool(tool.name, tools.create_schema_from_function(tool.name, given, include_injected=False))
    return Tool(tool.name, given) if issubclass(given, BaseModel) or is_grounded(given) else tool


def is_grounded(schema: Any) -> bool:
    """Tell whether a schema has a `Grounded()` field."""
    return Tool("", schema).validator.has_grounded_fields


def _from_definition(given: Any) -> Tool:
    try:
        converted = convert_to_openai_tool(given)
    except ValueError:  # A provider's own form. Its calls are read, and not validated.
        converted = {}
    definition = converted.get("function", converted)  # The Responses API's form is flat.
    name, schema = definition.get("name", ""), definition.get("parameters")
    return Tool(name, schema and {**schema, "title": name})
