"""`ShieldMiddleware`: the retry loop around each of an agent's model calls."""

import warnings
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Unpack, cast

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, OutputToolBinding, ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool

from langchain_shield import _internals
from langchain_shield._convert import FEEDBACK, history_of, to_tool
from langchain_shield._messages import error_result, message_of
from langchain_shield._model import BoundModel
from langchain_shield._results import final_message
from langchain_shield._transport import ModelTransport
from shield_core import Options
from shield_core._adapter import (
    ModelInfo,
    Outcome,
    OutputSpec,
    Request,
    Route,
    begin,
    call_options,
    explains_options,
    is_enabled,
    refuse_grounded,
)

Strategy = ToolStrategy[Any] | ProviderStrategy[Any]

_REQUEST_FIELDS = [each.name for each in fields(ModelRequest)]
_TOO_EARLY = "Answer once the other tools have run."
_NOT_OFFERED = "This tool is not offered. Give your answer through the one that is."
_SUBAGENTS = (
    "ShieldMiddleware does not reach this agent's sub-agents, so their tool calls may run unchecked. "
    "Pass shield(model) to create_deep_agent, and as the model of any sub-agent that has its own."
)


@explains_options
class ShieldMiddleware(AgentMiddleware):
    """Repairs and retries an agent's tool calls and its structured response.

    No tool runs with arguments that are invalid, or that the model did not finish. A call that stays invalid
    becomes its tool's error result, and one that stays truncated or unreadable raises a `ShieldError`.
    With a `response_format`, the agent ends with a valid `structured_response`, or raises.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__()
        self._is_enabled, self._options = is_enabled(options), {**options, "partials": False}

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        if not (step := self._begin(request, handler)):
            return handler(request)
        return step.response(step.transport.run(step.call))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        if not (step := self._begin(request, handler)):
            return await handler(request)
        return step.response(await step.transport.arun(step.call))

    def _begin(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> "_Step | None":
        """Set up the step, or return None if there is nothing to check."""
        if not self._is_enabled:
            return None
        model = BoundModel.of(request.model)
        # Around `shield(model)` one loop runs, with the options of both. The model's cannot turn it off.
        options = {**(model.shield_options or {}), "enabled": True, "check_tools": True, **self._options}
        if (schema := request.response_format) is not None:
            is_strategy = isinstance(schema, AutoStrategy | ToolStrategy | ProviderStrategy)
            spec = OutputSpec.shared(schema.schema if is_strategy else schema, options)
        else:
            spec = OutputSpec.for_tools(options)
            if not spec.settings.check_tools:  # Having no tools is no reason: inner middleware may add some.
                refuse_grounded(map(to_tool, request.tools), "check_tools=False")
                return None
        if model.shield_options is None and _internals.has_subagents(request.tools):
            warnings.warn(_SUBAGENTS, stacklevel=1)
        return _Step(spec, options, model, request, handler)


class _Step:
    """Sets up one model call of an agent, and turns its outcome into the agent's response."""

    def __init__(
        self,
        spec: OutputSpec,
        options: dict[str, Any],
        model: BoundModel,
        request: ModelRequest,
        handler: Callable[[ModelRequest], Any],
    ) -> None:
        config = ensure_config()
        # The agent binds its own tools, in place of any that the model came with.
        if model.kwargs:
            kept = {key: value for key, value in model.kwargs.items() if key not in ("tools", "tool_choice")}
            model = replace(model, kwargs=kept)
        model = model.with_kwargs(request.model_settings).configured(config)
        messages = [*filter(None, [request.system_message]), *_with_one_result_each(request.messages)]
        info = model.describe(messages, runs_tools=True)
        strategy = _stock_strategy(request, info) if spec.wants_value else None
        usual_route = _route_of(strategy) if options.get("route", "auto") == "auto" else options["route"]
        conversation = model.conversation(messages)
        conversation.usual_route = usual_route if spec.wants_value else None
        self._spec, self._strategy, self._tools = spec, strategy, list(map(to_tool, request.tools))
        self.transport = _AgentTransport(
            config,
            model,
            conversation,
            asks_for_usage=bool(options.get("token_budget")),
            own_format=self._stock_format(usual_route),
            original=request,
            handler=handler,
        )
        own_options = call_options({}, config.get("configurable", {}))
        _add_agent_facts(info, request, strategy)
        self.call = begin(spec, info, history_of(messages), own_options, self._tools)
        self.transport.guard_graph_stream(self.call, wants_value=spec.wants_value)

    def _stock_format(self, route: Route | None) -> dict[str, Any]:
        """Return how the agent would ask for its response without us, if the loop can read that form."""
        strategy = self._strategy
        if isinstance(strategy, ProviderStrategy) and route == "native":
            return strategy.to_model_kwargs()
        if isinstance(strategy, ToolStrategy) and route == "tool":
            first, *others = strategy.schema_specs
            if not others and self._spec.is_answer_tool(first.name):
                return {"tools": [convert_to_openai_tool(OutputToolBinding.from_schema_spec(first).tool)]}
        return {}

    def response(self, outcome: Outcome) -> ModelResponse:
        """Return the messages that enter the agent's history, with any structured response."""
        if outcome.json is not None and outcome.value is None:
            raise ValueError(
                "The answer is null, which an agent takes for no answer. Put it in a field of a model."
            )
        transport, conversation = self.transport, self.transport.conversation
        last_request = conversation.exchanges[-1][0]
        keeps_call = "tools" in transport.own_format and transport.uses_own_format(last_request)
        message, raw = final_message(outcome, keeps_answer_call=keeps_call), outcome.reply.raw
        # What inner middleware has added to the result stays.
        result = [message if each is raw else each for each in transport.result] if raw else [message]
        turn = [*map(message_of, outcome.paused), *result]
        place = next(index for index, each in enumerate(turn) if each is message)
        turn = conversation.as_next_turn(turn, answers_our_turns=outcome.answers_our_turns)
        turn[place] = message = transport.recorder.finish(outcome, cast(AIMessage, turn[place]))
        return ModelResponse([*turn, *self._tool_results(outcome, message)], outcome.value)

    def _tool_results(self, outcome: Outcome, message: AIMessage) -> list[ToolMessage]:
        """Answer each call that must not run. The agent runs only those that have no result yet."""
        if outcome.json is not None:
            text = getattr(self._strategy, "tool_message_content", None)
            text = text or f"{_internals.ANSWER_RECEIPT}{outcome.value}"
            return [ToolMessage(text, tool_call_id=c["id"], name=c["name"]) for c in message.tool_calls]
        errors = dict(outcome.checked.errors) if outcome.checked else {}
        calls = outcome.checked.calls if outcome.checked else outcome.reply.calls
        if self._spec.wants_value:
            real_names = {tool.name for tool in self._tools}
            # For a union the agent has a tool for each member, and answers no call to those. We offer one.
            members = {each.name for each in getattr(self._strategy, "schema_specs", ())}
            for call in (each for each in calls if each.name not in real_names):
                if self._spec.is_answer_tool(call.name):
                    errors[call.id] = _TOO_EARLY
                elif call.name in members:
                    errors[call.id] = _NOT_OFFERED
        return [error_result(call, errors[call.id]) for call in calls if call.id in errors]


def _stock_strategy(request: ModelRequest, model: ModelInfo) -> Strategy | None:
    """Return the strategy that the agent would use, unless the model is declared unfit for it."""
    given = request.response_format
    if isinstance(given, ToolStrategy | ProviderStrategy):
        return given
    schema: Any = given.schema if isinstance(given, AutoStrategy) else given
    is_native = _internals.agent_prefers_native(request.model, request.tools)
    if not is_native and model.supports.get("tool") is False:
        return None
    build: Callable[..., Strategy] = _strategy_for if isinstance(schema, type) else _strategy_for.__wrapped__
    return build(ProviderStrategy if is_native else ToolStrategy, schema)


@lru_cache(256)
def _strategy_for(kind: type[Strategy], schema: Any) -> Strategy:
    return kind(schema)


def _route_of(strategy: Strategy | None) -> Route | None:
    return strategy and ("native" if isinstance(strategy, ProviderStrategy) else "tool")  # type: ignore[return-value]


def _add_agent_facts(model: ModelInfo, request: ModelRequest, strategy: Strategy | None) -> None:
    """Add to a model's description what the agent has decided, and what it can do."""
    if strategy:
        is_native = isinstance(strategy, ProviderStrategy)
        model.supports |= {"native": True} if is_native else {"tool": True, "native": False}
    model.other_tools, model.tool_choice = bool(request.tools), request.tool_choice or model.tool_choice
    model.takes_another_tool = model.reports_tool_errors = True


def _with_one_result_each(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Drop our error result of a call that a reviewer has then rejected too. Providers take only one."""
    kept: list[BaseMessage] = []
    answered: set[str] = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            answered.clear()
        elif message.tool_call_id in answered and FEEDBACK in message.response_metadata:
            continue
        else:
            answered.add(message.tool_call_id)
        kept.append(message)
    return kept[::-1]


@dataclass(kw_only=True)
class _AgentTransport(ModelTransport):
    """Sends requests through the agent's handler, and so through any inner middleware."""

    original: ModelRequest
    handler: Callable[[ModelRequest], Any]
    result: Sequence[BaseMessage] = field(default=(), init=False)  # Of the last request that gave one.

    def invoke(self, request: Request) -> AIMessage:
        with _internals.using_config(self.recorder.attach(self.config)):
            return self._message_in(self.handler(self._model_request(request)))

    async def ainvoke(self, request: Request) -> AIMessage:
        with _internals.using_config(self.recorder.attach(self.config)):
            return self._message_in(await self.handler(self._model_request(request)))

    def _message_in(self, response: ModelResponse) -> AIMessage:
        self.result = response.result
        return next(message for message in reversed(self.result) if isinstance(message, AIMessage))

    def _model_request(self, request: Request) -> ModelRequest:
        """Turn the loop's request into the agent's own kind, for its handler."""
        original, messages = self.original, self.conversation.messages_for(request)
        has_system = original.system_message or (
            request.instructions and isinstance(messages[0], SystemMessage)
        )
        model, tools, tool_choice = self.model, original.tools, original.tool_choice
        is_stock = self.own_format and self.uses_own_format(request)
        if request.route == "tool":
            tools = [*tools, *(self.own_format["tools"] if is_stock else [request.wire.tool()])]
            tool_choice = "any" if is_stock or original.tools else request.wire.name
        elif is_stock:
            model = replace(model, kwargs=self.own_format | model.kwargs)
            if not tools:  # The agent binds even no tools beside a format, and clients convert it there.
                bound: Any = model.model
                model = replace(model, kwargs=BoundModel.of(bound.bind_tools([], **model.kwargs)).kwargs)
        else:
            model = model.on_route(request)
        model = self.set_up(model, request)
        changes: dict[str, Any] = {
            "response_format": None,  # The agent's own parser coerces, and accepts a truncated reply.
            "model": model.model,
            "model_settings": model.kwargs,
            "system_message": messages.pop(0) if has_system else None,
            "messages": messages,
            "tools": tools,
            "tool_choice": tool_choice,
        }
        given = {name: getattr(original, name) for name in _REQUEST_FIELDS}
        return _Request(**given | changes).setting_up(
            lambda chosen: chosen if chosen is model.model else self._set_up_other(chosen, request)
        )

    def _set_up_other(self, runnable: Any, request: Request) -> Any:
        """Set up the model that an inner middleware has chosen. Its limit grows as ours has."""
        other = BoundModel.of(runnable)
        if request.limit and other.limit and self.model.limit and other.limit > self.model.limit:
            grown = other.limit * request.limit // self.model.limit
            request = replace(request, limit=min(grown, other.describe().highest_limit or grown))
        return self.set_up(other, request).runnable()


class _Request(ModelRequest):
    """A request that gives our limit and cache to any model that a router or a fallback swaps in."""

    _set_up: Callable[[Any], Any] | None = None

    def setting_up(self, set_up: Callable[[Any], Any] | None) -> "_Request":
        object.__setattr__(self, "_set_up", set_up)
        return self

    def override(self, **overrides: Any) -> ModelRequest:
        if self._set_up and "model" in overrides:
            overrides["model"] = self._set_up(overrides["model"])
        changed: Any = super().override(**overrides)
        return changed.setting_up(self._set_up)  # type: ignore[no-any-return]
