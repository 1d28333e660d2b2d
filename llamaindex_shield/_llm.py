"""`shield(llm)`: an LLM that stands in for another, and checks its tool calls and structured answers."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, lru_cache
from typing import Any, Self, TypeVar, Unpack, cast

from llama_index.core.agent.react.formatter import ReActChatFormatter
from llama_index.core.instrumentation.events.llm import (
    LLMStructuredPredictEndEvent,
    LLMStructuredPredictStartEvent,
)
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, LLMMetadata
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.output_parsers.selection import SelectionOutputParser
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.question_gen.output_parser import SubQuestionOutputParser
from llama_index.core.question_gen.types import SubQuestion, SubQuestionList
from llama_index.core.tools import BaseTool
from pydantic import BaseModel, Field, SerializeAsAny

from llamaindex_shield import _internals
from llamaindex_shield._agent import Step, tool_transport, with_error_results
from llamaindex_shield._convert import to_tool
from llamaindex_shield._program import Kwargs, ShieldProgram
from llamaindex_shield._react import ACTION_INPUT, ShieldReActParser, is_truncated
from llamaindex_shield._transport import LLMTransport, dispatcher, options_for, unshielded
from shield_core import Options
from shield_core._adapter import (
    Outcome,
    OutputSpec,
    Run,
    begin,
    drivers,
    explains_options,
    is_enabled,
    passthrough_options,
    refuse_grounded,
)

T = TypeVar("T")

_OWN_FIELDS = ("llm", "options")
_KEPT_ERRORS = 1000


def _passed_on(name: str) -> Callable[..., Any]:
    def method(self: "ShieldedLLM", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.llm, name)(*args, **kwargs)

    method.__name__ = name
    return method


def _awaited(name: str) -> Callable[..., Any]:
    async def method(self: "ShieldedLLM", *args: Any, **kwargs: Any) -> Any:
        return await getattr(self.llm, name)(*args, **kwargs)

    method.__name__ = name
    return method


@contextmanager
def _as_runtime_error() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:  # A query engine would turn these into "Empty Response".
        raise RuntimeError(str(error)) from error


class _EngineProgram(ShieldProgram[T]):
    """A program that raises `RuntimeError` for a mistake in its set-up, so that no query engine hides it."""

    def _begin(self, llm_kwargs: Kwargs | None, variables: Kwargs) -> tuple[Run[Outcome], LLMTransport]:
        with _as_runtime_error():
            return super()._begin(llm_kwargs, variables)


class ShieldedLLM(FunctionCallingLLM):
    """What `shield(llm)` returns. It has the inner LLM's attributes, and passes for it in `isinstance`."""

    llm: SerializeAsAny[LLM]
    options: Kwargs = Field(default_factory=dict, exclude=True)

    # Standing in for the inner LLM

    def __init__(self, llm: LLM, options: Kwargs | None = None, **_: Any) -> None:
        super().__init__(
            llm=llm, options=options or {}, **{name: getattr(llm, name) for name in LLM.model_fields}
        )

    def _shielded_llm(self) -> LLM:
        return self.llm

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(vars(self).get("llm", self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "llm" not in vars(self):
            raise AttributeError(name)
        return getattr(self.llm, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN_FIELDS:
            self.__setstate__({"__dict__": vars(self) | {name: value}})
        elif hasattr(ShieldedLLM, name):  # A method, as `mock.patch.object` replaces one.
            vars(self)[name] = value
        else:
            setattr(self.llm, name, value)  # Query engines hand their callback manager over in this way.
            if name in LLM.model_fields:
                vars(self)[name] = value

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the wrapper and the inner LLM, which takes any change to its settings."""
        settings = dict(update or {})
        llm, options = (settings.pop(name, getattr(self, name)) for name in _OWN_FIELDS)
        return type(self)(llm.model_copy(update=settings, deep=deep), options)

    def __copy__(self) -> Self:
        return self.model_copy()

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return type(self)(copy.deepcopy(self.llm, memo), self.options)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would go by `__class__`, and LlamaIndex would drop all options if one did not pickle.
        return object.__new__, (type(self),), {"__dict__": {"llm": self.llm, "options": self.options}}

    def __setstate__(self, state: Kwargs) -> None:
        ShieldedLLM.__init__(self, state["__dict__"]["llm"], state["__dict__"].get("options"))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(getattr(self, n) == getattr(other, n) for n in _OWN_FIELDS)

    def __repr__(self) -> str:
        return f"shield({self.llm!r})"

    __str__ = __repr__

    @classmethod
    def class_name(cls) -> str:
        return "ShieldedLLM"

    @property
    def metadata(self) -> LLMMetadata:
        return self.llm.metadata

    complete, acomplete = _passed_on("complete"), _awaited("acomplete")
    stream_complete, astream_complete = _passed_on("stream_complete"), _awaited("astream_complete")
    stream, astream = _passed_on("stream"), _awaited("astream")
    to_payload = _passed_on("to_payload")
    _prepare_chat_with_tools = _passed_on("_prepare_chat_with_tools")  # The base class requires it.

    # Agents

    @cached_property
    def _tool_spec(self) -> OutputSpec:
        return OutputSpec.for_text(self.options)

    @cached_property
    def _react_spec(self) -> OutputSpec:
        return OutputSpec.for_text(self.options, is_truncated)

    @cached_property
    def _tool_errors(self) -> deque[str]:
        return deque(maxlen=_KEPT_ERRORS)

    @property
    def _checks_tools(self) -> bool:
        return self._tool_spec.settings.check_tools

    def _refuse_unused_options(self, caller: _internals.CallingAgent | None) -> None:
        """Raise for `grounded` or `check`, unless the agent ends with a structured answer for them."""
        has_any = self.options.get("grounded") or self.options.get("check")
        if has_any and not (caller and caller.gives_value):
            OutputSpec.for_tools(self.options)  # It raises, and says where those options apply.

    def _tool_step(self, tools: Sequence[BaseTool], args: tuple[Any, ...], kwargs: Kwargs) -> Step | None:
        """Set up the loop for `chat_with_tools`, or return None for a call that has nothing to check."""
        caller = _internals.calling_agent(self)
        if tools or caller:
            with _as_runtime_error() if any(map(_internals.is_for_program, tools or ())) else nullcontext():
                self._refuse_unused_options(caller)
        if not (tools and self._checks_tools):
            refuse_grounded(map(to_tool, tools or ()), "check_tools=False")
            return None
        return Step(self._tool_spec, tool_transport(self.llm, tools, *args, **kwargs), tools, caller)

    def _react_step(self, messages: Sequence[ChatMessage], kwargs: Kwargs) -> Step | None:
        """Set up the loop for a `chat` whose prompt asks for ReAct's format. Any other passes through."""
        if caller := _internals.calling_agent(self):
            self._refuse_unused_options(caller)
            if not isinstance(getattr(caller.agent, "output_parser", None), ShieldReActParser):
                obstacle = "a ReActAgent that has no ShieldReActParser(tools) as its output_parser"
                refuse_grounded(map(to_tool, caller.tools), obstacle)
        is_react = caller or any(ACTION_INPUT in (message.content or "") for message in messages)
        if not (is_react and self._checks_tools) or kwargs.get("tools"):
            return None
        return Step(self._react_spec, LLMTransport(self.llm, list(messages), kwargs), caller=caller)

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        step = self._react_step(messages, kwargs)
        return step.run() if step else self.llm.chat(messages, **kwargs)

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        step = self._react_step(messages, kwargs)
        return await (step.arun() if step else self.llm.achat(messages, **kwargs))

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        step = self._react_step(messages, kwargs)
        return step.stream() if step else self.llm.stream_chat(messages, **kwargs)

    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        step = self._react_step(messages, kwargs)
        return step.astream() if step else await self.llm.astream_chat(messages, **kwargs)

    def chat_with_tools(self, tools: Any, *args: Any, **kwargs: Any) -> Any:
        step = self._tool_step(tools, args, kwargs)
        return step.run() if step else self._inner.chat_with_tools(tools, *args, **kwargs)

    async def achat_with_tools(self, tools: Any, *args: Any, **kwargs: Any) -> Any:
        step = self._tool_step(tools, args, kwargs)
        return await (step.arun() if step else self._inner.achat_with_tools(tools, *args, **kwargs))

    def stream_chat_with_tools(self, tools: Any, *args: Any, **kwargs: Any) -> Any:
        step = self._tool_step(tools, args, kwargs)
        return step.stream() if step else self._inner.stream_chat_with_tools(tools, *args, **kwargs)

    async def astream_chat_with_tools(self, tools: Any, *args: Any, **kwargs: Any) -> Any:
        step = self._tool_step(tools, args, kwargs)
        return step.astream() if step else await self._inner.astream_chat_with_tools(tools, *args, **kwargs)

    def get_tool_calls_from_response(
        self, response: ChatResponse, *args: Any, **kwargs: Any
    ) -> list[ToolSelection]:
        return with_error_results(
            self._inner.get_tool_calls_from_response(response, *args, **kwargs), response
        )

    @property
    def _inner(self) -> FunctionCallingLLM:
        return cast(FunctionCallingLLM, self.llm)

    def _predictor(self, name: str, tools: Sequence[BaseTool], kwargs: Kwargs) -> Any:
        """Return the version of `predict_and_call` whose tool calls we check."""
        if not self._checks_tools:
            self._refuse_unused_options(None)
            refuse_grounded(map(to_tool, tools or ()), "check_tools=False")
            return getattr(self.llm, name)
        if isinstance(self.llm, FunctionCallingLLM) and self.metadata.is_function_calling_model:
            return getattr(super(), name)
        kwargs.setdefault("output_parser", ShieldReActParser(tools))
        kwargs.setdefault("react_chat_formatter", ReActChatFormatter.from_defaults())
        return getattr(super(FunctionCallingLLM, self), name)

    def predict_and_call(self, tools: Any, *args: Any, **kwargs: Any) -> Any:
        return self._predictor("predict_and_call", tools, kwargs)(tools, *args, **kwargs)

    async def apredict_and_call(self, tools: Any, *args: Any, **kwargs: Any) -> Any:
        return await self._predictor("apredict_and_call", tools, kwargs)(tools, *args, **kwargs)

    # Structured answers

    def predict(self, prompt: BasePromptTemplate, **variables: Any) -> str:
        """Return the LLM's text. For a stock selector or question generator, that is validated JSON."""
        if begun := self._begin_for_parser(prompt, variables):
            return _as_json(drivers.run(*begun))
        return str(self.llm.predict(prompt, **variables))

    async def apredict(self, prompt: BasePromptTemplate, **variables: Any) -> str:
        if begun := self._begin_for_parser(prompt, variables):
            return _as_json(await drivers.arun(*begun))
        return str(await self.llm.apredict(prompt, **variables))

    def _begin_for_parser(
        self, prompt: BasePromptTemplate, variables: Kwargs
    ) -> tuple[Run[Outcome], LLMTransport] | None:
        parser, choices = type(prompt.output_parser), variables.get("num_choices")
        if parser not in (SelectionOutputParser, SubQuestionOutputParser):  # A subclass may expect anything.
            return None
        spec = self._parser_specs(parser, choices if isinstance(choices, int) else None)
        transport = LLMTransport(self.llm, _internals.format_prompt(self.llm, prompt, variables))
        return begin(spec, transport.describe()), transport

    @cached_property
    def _parser_specs(self) -> Callable[[type, int | None], OutputSpec]:
        """Builds the spec for a stock parser and its number of choices, and keeps it."""
        # The stock prompt has asked for JSON, and the stock parser coerces.
        options = {
            "retry_no_json": True,
            "strict": False,
            **passthrough_options(self.options),
            "route": "text",
        }
        return lru_cache(32)(lambda parser, choices: OutputSpec(_schema_behind(parser, choices), options))

    @cached_property
    def _programs(self) -> Callable[[Any], ShieldProgram[Any]]:
        """Builds the program for a schema, which lacks only its prompt, and keeps it."""
        llm, options, no_prompt = self.llm, self.options, cast(BasePromptTemplate, None)
        return lru_cache(32)(lambda output_cls: _EngineProgram(output_cls, no_prompt, llm, **options))

    def _program(self, output_cls: type[T], prompt: BasePromptTemplate) -> ShieldProgram[T]:
        with _as_runtime_error():
            if not isinstance(output_cls, type):  # A JSON Schema is not hashable, and may change.
                return _EngineProgram(output_cls, prompt, self.llm, **self.options)
            program = copy.copy(self._programs(output_cls))
        program.prompt = prompt
        return program

    def structured_predict(
        self,
        output_cls: type[T],
        prompt: BasePromptTemplate,
        llm_kwargs: Kwargs | None = None,
        **variables: Any,
    ) -> T:
        """Return a validated value, or raise a `ShieldError`, which query engines do not swallow."""
        _announce_start(output_cls, prompt, variables)
        return _announced(self._program(output_cls, prompt)(llm_kwargs, **variables))

    async def astructured_predict(
        self,
        output_cls: type[T],
        prompt: BasePromptTemplate,
        llm_kwargs: Kwargs | None = None,
        **variables: Any,
    ) -> T:
        _announce_start(output_cls, prompt, variables)
        return _announced(await self._program(output_cls, prompt).acall(llm_kwargs, **variables))

    def stream_structured_predict(
        self, output_cls: Any, prompt: BasePromptTemplate, llm_kwargs: Kwargs | None = None, **variables: Any
    ) -> Any:
        return self._program(output_cls, prompt).stream_call(llm_kwargs, **variables)

    async def astream_structured_predict(
        self, output_cls: Any, prompt: BasePromptTemplate, llm_kwargs: Kwargs | None = None, **variables: Any
    ) -> Any:
        return await self._program(output_cls, prompt).astream_call(llm_kwargs, **variables)

    def as_structured_llm(self, output_cls: type[BaseModel], **kwargs: Any) -> StructuredLLM:
        """Return an LLM that gives `output_cls`. Its streams show no partial values, which are not of it."""
        buffered = ShieldedLLM(self.llm, self.options | {"partials": False})
        return StructuredLLM(llm=buffered, output_cls=output_cls, **kwargs)


def _schema_behind(parser: type, choices: int | None) -> Any:
    """Return what the parser of a stock selector or question generator expects."""
    if parser is SubQuestionOutputParser:
        return SubQuestionList | list[SubQuestion]
    # Choices count from 1. The selector would take 0 for the last one.
    choice = {"type": "integer", "minimum": 1}
    if choices is not None:
        choice["maximum"] = choices
    fields = {"choice": choice, "reason": {"type": "string"}}
    answer = {"type": "object", "properties": fields, "required": list(fields)}
    return {"title": "selection", "anyOf": [{"type": "array", "items": answer}, answer]}


def _as_json(outcome: Outcome) -> str:
    outcome.unwrap()
    # The stock parser looks for a fence, even in a string.
    return (outcome.json or "").replace("`", "\\u0060")


def _announce_start(output_cls: Any, prompt: BasePromptTemplate, variables: Kwargs) -> None:
    dispatcher.event(
        LLMStructuredPredictStartEvent(output_cls=output_cls, template=prompt, template_args=variables)
    )


def _announced(value: T) -> T:
    dispatcher.event(LLMStructuredPredictEndEvent(output=value))
    return value


@explains_options
def shield(llm: LLM, **options: Unpack[Options]) -> ShieldedLLM:
    """Wrap an LLM, so that its structured output and its tool calls are repaired and retried.

    That covers `structured_predict`, `as_structured_llm`, `output_cls` and `chat_with_tools`, and with it
    an agent: no tool runs with truncated or invalid arguments.
    """
    if not is_enabled(options):
        return cast(ShieldedLLM, unshielded(llm))  # It has the same methods, with looser types.
    own = options_for(llm, options)
    return ShieldedLLM(shielded_within(unshielded(llm), own), own)


def shielded_within(llm: LLM, options: Kwargs) -> LLM:
    """Shield the LLM inside a `StructuredLLM`, whose own parser would pass a truncated reply off as whole."""
    if not isinstance(llm, StructuredLLM) or unshielded(llm.llm) is not llm.llm:
        return llm
    inner = shielded_within(llm.llm, options)
    return llm.model_copy(update={"llm": ShieldedLLM(inner, options | {"partials": False})})
