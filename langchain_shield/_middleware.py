"""The loop for an agent's structured response."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import TAG_NOSTREAM

from langchain_shield._channel import LangChainChannel
from langchain_shield._messages import conversation, input_texts
from langchain_shield._results import message_of
from langchain_shield._target import Target
from shield_core import Options
from shield_core._adapter import (
    Channel,
    Door,
    Model,
    Outcome,
    Request,
    Run,
    call_options,
    drivers,
    explains_options,
    is_enabled,
)


@explains_options
class ShieldMiddleware(AgentMiddleware):
    """Gives `create_agent`'s structured response a bounded repair loop. Calls to real tools are left alone.

    The agent ends with a valid `structured_response`, or raises a `ShieldError`.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__()
        self._is_enabled, self._options = is_enabled(options), {**options, "partials": False}

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        if request.response_format is None or not self._is_enabled:
            return handler(request)
        door, call, channel = self._begin(request, handler)
        return _response(door, drivers.run(call, channel))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        if request.response_format is None or not self._is_enabled:
            return await handler(request)
        door, call, channel = self._begin(request, handler)
        return _response(door, await drivers.arun(call, channel))

    def _begin(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Any]
    ) -> tuple[Door, Run[Outcome], Channel]:
        schema: Any = request.response_format
        if isinstance(schema, AutoStrategy | ToolStrategy | ProviderStrategy):
            schema = schema.schema
        config, target = ensure_config(), Target.of(request.model).with_kwargs(request.model_settings)
        messages: list[BaseMessage] = [*filter(None, [request.system_message]), *request.messages]
        door, options = Door(schema, self._options), call_options({}, config.get("configurable", {}))
        call = door.begin(_describe(target, request), input_texts(messages), options)
        return door, call, _AgentChannel(config, target, messages, request, handler)


def _describe(target: Target, request: ModelRequest) -> Model:
    model = target.describe(runs_tools=True)
    supports = dict(model.supports)
    if isinstance(request.response_format, ProviderStrategy):
        supports["native"] = True
    elif isinstance(request.response_format, ToolStrategy):
        supports |= {"tool": True, "native": False}
    return replace(model, supports=supports, other_tools=bool(request.tools), takes_another_tool=True)


def _response(door: Door, outcome: Outcome) -> ModelResponse:
    message = message_of(outcome)
    if outcome.json is not None and outcome.value is None:
        raise ValueError(
            "The answer is null, which an agent takes for no answer. Put it in a field of a model."
        )
    # An answer that comes beside real calls was given too early. Providers reject a call with no result.
    early = [each["id"] for each in message.tool_calls if door.is_answer_tool(each["name"])]
    results = [ToolMessage("Answer once the other tools have run.", tool_call_id=each) for each in early]
    return ModelResponse(result=[message, *results], structured_response=outcome.value)


@dataclass
class _AgentChannel(LangChainChannel):
    target: Target
    messages: list[BaseMessage]
    original: ModelRequest
    handler: Callable[[ModelRequest], Any]

    def invoke(self, request: Request) -> AIMessage:
        with self._unstreamed():
            return _message_in(self.handler(self._overridden(request)))

    async def ainvoke(self, request: Request) -> AIMessage:
        with self._unstreamed():
            return _message_in(await self.handler(self._overridden(request)))

    def _overridden(self, request: Request) -> ModelRequest:
        messages = conversation(self.messages, request)
        system = messages.pop(0) if messages and isinstance(messages[0], SystemMessage) else None
        changes: dict[str, Any] = {
            "response_format": None,  # The agent's own parse coerces, and accepts a cut reply.
            "model": self.target.model_for(request, streaming=False),
            "model_settings": self.target.kwargs_for(request),
            "system_message": system,
            "messages": messages,
        }
        if request.route == "tool":
            changes["tools"] = [*self.original.tools, request.wire.tool()]
            changes["tool_choice"] = "any" if self.original.tools else request.wire.name
        return self.original.override(**changes)

    @contextmanager
    def _unstreamed(self) -> Iterator[None]:
        """Keep the tokens of failed attempts out of the agent's message stream."""
        token = var_child_runnable_config.set(
            {**self.config, "tags": [*self.config.get("tags", ()), TAG_NOSTREAM]}
        )
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)


def _message_in(response: ModelResponse) -> AIMessage:
    return next(message for message in reversed(response.result) if isinstance(message, AIMessage))
