"""One step of an agent: a chat call that runs the loop, and whose response can enter the agent's history."""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass, replace
from typing import Any

from llama_index.core.llms import LLM, ChatMessage, ChatResponse
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.tools import BaseTool
from llama_index.core.workflow import Event

from llamaindex_shield import _internals
from llamaindex_shield._convert import call_blocks, grounded_tools, history_of, to_tool, with_total_usage
from llamaindex_shield._messages import holds_calls, response_of, selections, with_calls, with_text
from llamaindex_shield._transport import LLMTransport
from shield_core._adapter import (
    CheckedToolCalls,
    Finish,
    Outcome,
    OutputSpec,
    Reply,
    Request,
    Run,
    ToolCall,
    begin,
    drivers,
    responses,
)

# Keys in a response's `additional_kwargs`, which never enter the history.
_ERRORS = "shield_errors"  # For each call, its error result or None.
_TEXT_REPLACED = "shield_text_replaced"  # The text that takes the place of what a stream has shown.


@dataclass
class ToolTransport(LLMTransport):
    """Sends requests through `chat_with_tools`."""

    def _chat(self, llm: LLM, prefix: str, messages: list[ChatMessage], kwargs: dict[str, Any]) -> Any:
        return getattr(llm, f"{prefix}chat_with_tools")(chat_history=messages, **kwargs)

    def to_reply(self, output: Any) -> Reply:
        reply = super().to_reply(output)
        # Unless parallel calls are allowed, a client keeps only the first one's block. The others are void.
        kept = len(call_blocks(output.message))
        if 0 < kept < len(reply.calls) and not self.kwargs.get("allow_parallel_tool_calls"):
            return replace(reply, calls=reply.calls[:kept])
        return reply

    def on_reply(self, request: Request, reply: Reply) -> Reply:
        if reply.raw is None and responses.classify(reply.finish_reason) is Finish.LIMIT:
            # GoogleGenAI 0.12 raises for a truncated reply. Its calls are lost, so its words are no answer.
            reply = replace(reply, text="")
        elif isinstance(reply.raw, ChatResponse) and not reply.calls:
            found = selections(self.llm, reply.raw)  # An unlisted client may keep its calls anywhere.
            calls = (ToolCall.of(each.tool_id, each.tool_name, each.tool_kwargs) for each in found)
            reply = replace(reply, calls=tuple(calls))
        return super().on_reply(request, reply)


def tool_transport(
    llm: LLM,
    /,
    tools: Sequence[BaseTool],
    user_msg: str | ChatMessage | None = None,
    chat_history: Sequence[ChatMessage] | None = None,
    *flags: bool,
    **kwargs: Any,
) -> ToolTransport:
    """Build a transport from the arguments of `chat_with_tools`."""
    messages = list(chat_history or ())
    if user_msg:
        messages.append(ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg)
    kwargs |= dict(zip(("verbose", "allow_parallel_tool_calls", "tool_required"), flags, strict=False))
    return ToolTransport(llm, messages, kwargs | {"tools": tools})


class Step:
    """Runs the loop for one chat call, and gives responses as the LLM would."""

    def __init__(
        self,
        spec: OutputSpec,
        transport: LLMTransport,
        tools: Sequence[BaseTool] = (),
        caller: _internals.CallingAgent | None = None,
    ) -> None:
        self._spec, self._transport, self._tools, self._caller = spec, transport, tools, caller

    def _begin(self) -> Run[Outcome]:
        model = self._transport.describe()
        # Only an agent turns an exception into a tool's result. Any other caller might run the call.
        model.reports_tool_errors = bool(self._caller) and all(
            map(_internals.refuses_error_argument, map(type, self._tools))
        )
        history = history_of(self._transport.prompt, self._caller.known_errors if self._caller else ())
        return begin(self._spec, model, history, tools=list(map(to_tool, self._tools)))

    async def _abegin(self) -> Run[Outcome]:
        if self._caller and grounded_tools(list(map(to_tool, self._caller.tools))):
            await self._caller.note_errors()  # An error may quote a value that the model made up.
        return self._begin()

    def run(self) -> ChatResponse:
        return self._response(drivers.run(self._begin(), self._transport))

    async def arun(self) -> ChatResponse:
        return self._response(await drivers.arun(await self._abegin(), self._transport))

    def stream(self) -> Generator[ChatResponse, None, None]:
        with closing(drivers.stream(self._begin(), self._transport)) as steps:
            for step in steps:
                yield from self._chunks(step)

    async def astream(self) -> AsyncGenerator[ChatResponse, None]:
        async with aclosing(drivers.astream(await self._abegin(), self._transport)) as steps:
            async for step in steps:
                for chunk in self._chunks(step):
                    yield chunk

    def _chunks(self, step: Any) -> list[ChatResponse]:
        """Return the chunks to show. An agent acts on a stream's last one, and only that has the calls."""
        if not isinstance(step, Outcome):
            return [step.raw]
        response, checked = self._response(step), step.checked
        assert checked
        if checked.held is not None and not checked.calls:
            return [delta.raw for delta in checked.held]
        shown = "".join(delta.text for delta in checked.shown)
        if not checked.text.startswith(shown.rstrip()):
            response = _with_kwargs(response, {_TEXT_REPLACED: checked.text})
            if self._caller:
                self._caller.publish(Event(type="shield.text_replaced", text=checked.text))
        return [response.model_copy(update={"delta": checked.unshown_text})]

    def _response(self, outcome: Outcome) -> ChatResponse:
        self._transport.continue_from(outcome)
        outcome.unwrap()
        response, checked = response_of(outcome.reply), outcome.checked
        assert checked
        message = self._with_checked_calls(response, outcome.reply, checked)
        if outcome.answers_our_turns:
            message = self._transport.without_bound_thinking(message)
        if message is not response.message:
            response = response.model_copy(update={"message": message})
        if checked.errors:
            response = self._with_errors(response, checked)
        if len(outcome.attempts) > 1:
            response = with_total_usage(response, outcome.attempts.usage)
        return response

    def _with_errors(self, response: ChatResponse, checked: CheckedToolCalls) -> ChatResponse:
        """Note the errors on the response. `with_error_results` adds them when the agent reads its calls."""
        failed = {call.name for call in checked.calls if call.id in checked.errors}
        for tool in self._tools:
            if tool.metadata.name in failed:
                _internals.report_errors_through(tool)
        return _with_kwargs(response, {_ERRORS: [checked.errors.get(call.id) for call in checked.calls]})

    def _with_checked_calls(
        self, response: ChatResponse, reply: Reply, checked: CheckedToolCalls
    ) -> ChatMessage:
        """Return a message from which the client reads the calls that were checked, and no others."""
        llm, calls = self._transport.llm, checked.calls
        # A client may have put streamed calls together wrongly, even if the model's own were good.
        if not calls or (not checked.is_repaired and holds_calls(llm, response, calls)):
            return response.message
        if checked.text != reply.text:  # The calls were written into it.
            response = response.model_copy(update={"message": with_text(response.message, checked.text)})
        if message := with_calls(llm, response, calls):
            return message
        client = type(llm).__name__
        raise RuntimeError(f"A repaired tool call cannot be handed back to {client}. Set check_tools=False.")


def _with_kwargs(response: ChatResponse, kwargs: dict[str, Any]) -> ChatResponse:
    return response.model_copy(update={"additional_kwargs": response.additional_kwargs | kwargs})


def with_error_results(calls: list[ToolSelection], response: ChatResponse) -> list[ToolSelection]:
    """Give each invalid call the argument that makes its tool raise the error, and not run."""
    if not (errors := response.additional_kwargs.get(_ERRORS)):
        return calls
    return [
        call.model_copy(update={"tool_kwargs": call.tool_kwargs | {_internals.ERROR_ARGUMENT: error}})
        if error
        else call
        for call, error in zip(calls, errors, strict=True)
    ]
