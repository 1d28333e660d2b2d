"""A scripted reply in each provider's wire format, whole and streamed."""

import json
import struct
import uuid
import zlib
from dataclasses import dataclass


@dataclass
class Say:
    """`calls` holds arguments as text. Each goes to the last tool offered, or is a (name, text) pair."""

    text: str = ""
    finish: str | None = "stop"  # Or length, refusal, content_filter, context, or None for no signal.
    calls: tuple = ()
    usage: tuple | None = (7, 3)
    drop_after: int | None = None  # Break the connection after so many stream events.
    endless: bool = False  # Repeat a stream's middle event for some seconds, unless the client hangs up.
    repeats_role: bool = False  # In each chunk of an OpenAI chat stream, as Ollama does.
    commentary: str = ""  # A message before the answer, in the Responses API.
    cached: tuple = (
        0,
        0,
    )  # The input tokens that Anthropic or Bedrock read from their cache, and wrote to it.


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def sse(events, named=False):
    names = [f"event: {event['type']}\n" if named else "" for event in events]
    return [
        f"{name}data: {json.dumps(event)}\n\n".encode() for name, event in zip(names, events, strict=True)
    ]


def openai_chat(say, calls, body):
    reason = {"refusal": "stop", "stop": "tool_calls" if calls else "stop"}.get(say.finish, say.finish)
    key = "refusal" if say.finish == "refusal" else "content"
    usage = say.usage and {
        "prompt_tokens": say.usage[0],
        "completion_tokens": say.usage[1],
        "total_tokens": sum(say.usage),
    }
    head = {"id": "c1", "created": 1, "model": "m", "system_fingerprint": "fp"}
    tool_calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
        for id, name, text in calls
    ]
    if not body.get("stream"):
        message = {"role": "assistant", "content": None, key: say.text, "tool_calls": tool_calls or None}
        choice = {"index": 0, "message": message, "finish_reason": reason, "text": say.text}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant"}, *({key: piece} for piece in pieces(say.text))]
    for index, (id, name, text) in enumerate(calls):
        deltas.append(
            {
                "tool_calls": [
                    {
                        "index": index,
                        "id": id,
                        "type": "function",
                        "function": {"name": name, "arguments": ""},
                    }
                ]
            }
        )
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces(text)
        ]
    if say.repeats_role:
        deltas = [delta | {"role": "assistant"} for delta in deltas]
    choices = [
        {"index": 0, "delta": delta, "text": delta.get("content", ""), "finish_reason": None}
        for delta in deltas
    ]
    choices += [{"index": 0, "delta": {}, "text": "", "finish_reason": reason}] if reason else []
    head["object"] = "chat.completion.chunk"
    events = [head | {"choices": [choice]} for choice in choices]
    if usage and body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    elif usage and reason:  # Groq and Mistral report it unasked.
        is_mistral = body["agent"].startswith("python-httpx")
        events[-1] |= {"usage": usage} if is_mistral else {"x_groq": {"usage": usage}}
    return [*sse(events), b"data: [DONE]\n\n"]


def openai_responses(say, calls, body):
    refuses = say.finish == "refusal"
    part = (
        {"type": "refusal", "refusal": say.text}
        if refuses
        else {"type": "output_text", "text": say.text, "annotations": []}
    )
    message = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": [part],
    }
    output = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": text}
        for id, name, text in calls
    ] or [message]
    if say.commentary:
        aside = message | {"id": "msg_0", "phase": "commentary", "content": [part | {"text": say.commentary}]}
        output = [aside, message | {"phase": "final_answer"}] if say.text else [aside]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(say.finish)
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    response = {
        "id": f"resp_{uuid.uuid4()}",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "output": None if say.text is None else output,
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": reason and {"reason": reason},
        "usage": {
            "input_tokens": say.usage[0],
            "output_tokens": say.usage[1],
            "total_tokens": sum(say.usage),
            **details,
        },
    }
    if not body.get("stream"):
        return response
    started = response | {"output": [], "status": "in_progress", "usage": None, "incomplete_details": None}
    events = [{"type": "response.created", "response": started}]
    for index, item in enumerate(response["output"] or ()):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0, "logprobs": []}
        field = "arguments" if calls else "refusal" if refuses else "text"
        kind = {"arguments": "function_call_arguments", "refusal": "refusal", "text": "output_text"}[field]
        text = item["arguments"] if calls else item["content"][0][field]
        events.append(
            {
                "type": "response.output_item.added",
                **place,
                "item": item | ({"arguments": ""} if calls else {"content": []}),
            }
        )
        events += (
            [] if calls else [{"type": "response.content_part.added", **place, "part": part | {field: ""}}]
        )
        events += [{"type": f"response.{kind}.delta", **place, "delta": piece} for piece in pieces(text)]
        events.append({"type": f"response.{kind}.done", **place, field: text, "name": item.get("name")})
        events.append({"type": "response.output_item.done", **place, "item": item})
    events += [{"type": f"response.{response['status']}", "response": response}] if say.finish else []
    return sse([event | {"sequence_number": number} for number, event in enumerate(events)], named=True)


def _stop_reason(say, calls, refusal):
    stop = "tool_use" if calls else "end_turn"
    return {"stop": stop, "length": "max_tokens", "context": "model_context_window_exceeded", None: None}.get(
        say.finish, refusal
    )


def _parsed(arguments):
    """Providers that send an object send what they could parse."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def anthropic(say, calls, body):
    reason = _stop_reason(say, calls, "refusal")
    usage = {"input_tokens": say.usage[0], "output_tokens": say.usage[1]}
    usage |= {"cache_read_input_tokens": say.cached[0], "cache_creation_input_tokens": say.cached[1]}
    blocks = [
        {"type": "tool_use", "id": id, "name": name, "input": _parsed(text)} for id, name, text in calls
    ]
    blocks = blocks or [{"type": "text", "text": say.text}]
    message = {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": blocks,
        "stop_reason": reason,
        "usage": usage,
    }
    if not body.get("stream"):
        return message
    start = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 0}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        events.append(
            {
                "type": "content_block_start",
                "index": index,
                "content_block": block | ({"input": {}} if calls else {"text": ""}),
            }
        )
        for piece in pieces(calls[index][2] if calls else say.text):
            delta = (
                {"type": "input_json_delta", "partial_json": piece}
                if calls
                else {"type": "text_delta", "text": piece}
            )
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    if reason:
        events += [
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ]
    return sse(events, named=True)


def gemini(say, calls, body):
    spellings = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY", "content_filter": "SAFETY"}
    reason = spellings.get(say.finish, say.finish)
    usage = {
        "promptTokenCount": say.usage[0],
        "candidatesTokenCount": say.usage[1],
        "totalTokenCount": sum(say.usage),
    }
    parts = [{"functionCall": {"name": name, "args": _parsed(text)}} for _, name, text in calls]

    def event(parts, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}]}

    if not body.get("stream"):
        return event(parts or [{"text": say.text}], finishReason=reason) | {"usageMetadata": usage}
    last = event(parts or [{"text": ""}], finishReason=reason) | {"usageMetadata": usage}
    return sse([*(event([{"text": piece}]) for piece in pieces(say.text)), last])


def _aws_event(kind, payload):
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(k)]) + k.encode() + b"\x07" + struct.pack(">H", len(v)) + v.encode()
        for k, v in fields.items()
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


def bedrock(say, calls, body):
    stop = {"stopReason": _stop_reason(say, calls, "guardrail_intervened")}
    usage = {
        "inputTokens": say.usage[0],
        "outputTokens": say.usage[1],
        "totalTokens": sum(say.usage + say.cached),
    }
    usage |= {"cacheReadInputTokens": say.cached[0], "cacheWriteInputTokens": say.cached[1]}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    if not body.get("stream"):
        blocks = [
            {"toolUse": {"toolUseId": id, "name": name, "input": _parsed(text)}} for id, name, text in calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": blocks or [{"text": say.text}]}},
            **stop,
            **metadata,
        }
    events = [("messageStart", {"role": "assistant"})]
    events += [
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": piece}})
        for piece in pieces(say.text)
    ]
    for index, (id, name, text) in enumerate(calls):
        place = {"contentBlockIndex": index}
        events.append(("contentBlockStart", place | {"start": {"toolUse": {"toolUseId": id, "name": name}}}))
        events += [
            ("contentBlockDelta", place | {"delta": {"toolUse": {"input": piece}}}) for piece in pieces(text)
        ]
    events += [("contentBlockStop", {"contentBlockIndex": 0}), ("messageStop", stop), ("metadata", metadata)]
    return [_aws_event(*event) for event in events]


def ollama(say, calls, body):
    def event(content, **more):
        return {
            "model": "m",
            "created_at": "2026-01-01T00:00:00Z",
            "message": {"role": "assistant", "content": content, **more},
            "done": False,
        }

    tool_calls = [{"function": {"name": name, "arguments": _parsed(text)}} for _, name, text in calls]
    ending = {
        "done": True,
        "done_reason": say.finish,
        "prompt_eval_count": say.usage[0],
        "eval_count": say.usage[1],
    }
    if not body.get("stream"):
        return event(say.text, tool_calls=tool_calls) | ending
    events = [*map(event, pieces(say.text)), *([event("", tool_calls=tool_calls)] if calls else [])]
    return [
        json.dumps(each).encode() + b"\n" for each in events + ([event("") | ending] if say.finish else [])
    ]


BY_PATH = {
    "/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic,
    "enerateContent": gemini,
    "/converse": bedrock,
    "/api/chat": ollama,
}
