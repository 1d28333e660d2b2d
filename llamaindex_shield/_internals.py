"""Everything that leans on private parts of LlamaIndex or its clients.

tests/adapters/test_llamaindex_internals.py names each of those parts, and fails when one changes.
"""

import inspect
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from traceback import walk_stack
from typing import Any, NoReturn

from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.program import FunctionCallingProgram
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata
from pydantic import BaseModel, create_model
from workflows.errors import ContextStateError

from shield_core._adapter import responses

# Prompts


def format_prompt(
    llm: LLM, template: BasePromptTemplate, variables: dict[str, Any]
) -> str | list[ChatMessage]:
    """Fill a template as `predict` does: with the LLM's own system prompt, and any parser's instructions."""
    return (llm._get_messages if llm.metadata.is_chat_model else llm._get_prompt)(template, **variables)


# Clients


def http_client(llm: LLM, name: str) -> Any:
    """Return the httpx client inside the SDK's client, which the LLM has as an attribute or a method."""
    sdk_client = getattr(llm, name, None)
    found = responses.at(sdk_client() if callable(sdk_client) else sdk_client, "_client")
    if found is None:
        _warn_of_change(llm, name, "a stream that is abandoned may stay open")
    return found


def generation_config(llm: Any) -> dict[str, Any]:
    """Return the settings that GoogleGenAI sends, unless a call has a `generation_config` of its own."""
    return {"generation_config": llm._generation_config}


def last_response_id(llm: LLM) -> str | None:
    """Return the stored response that OpenAIResponses will continue from."""
    if not hasattr(llm, "_previous_response_id"):
        _warn_of_change(llm, "_previous_response_id", "a retry may continue from a rejected response")
    return getattr(llm, "_previous_response_id", None)


def set_last_response_id(llm: Any, response_id: str | None) -> None:
    llm._previous_response_id = response_id


def with_stop_reason(llm: Any) -> Any:
    """Copy a BedrockConverse, so that its streams report why they ended."""
    copied = llm.model_copy()
    copied._client = _StopReasonClient(llm._client)
    return copied


class _StopReasonClient:
    """Wraps a boto client. BedrockConverse 0.15 drops the event with the stop reason, but not the next."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def converse_stream(self, **kwargs: Any) -> dict[str, Any]:
        response = self._client.converse_stream(**kwargs)
        return {**response, "stream": self._events(response["stream"])}

    def _events(self, stream: Any) -> Iterator[dict[str, Any]]:
        stop: dict[str, Any] = {}
        for event in stream:
            stop = event.get("messageStop", stop)
            yield {"metadata": event["metadata"] | stop} if "metadata" in event else event


def _warn_of_change(llm: LLM, name: str, effect: str) -> None:
    message = f"Output Shield cannot find {name} in this release of {type(llm).__name__}, so {effect}."
    warnings.warn(message, RuntimeWarning, stacklevel=2)


# What an unlisted client would send


def tool_kwargs(llm: Any, function: dict[str, Any]) -> dict[str, Any]:
    """Return what a client passes to `chat` to force a call to this function."""
    metadata = ToolMetadata(function["description"], function["name"], _class_for(function["parameters"]))
    tool = FunctionTool(lambda: None, metadata)
    kwargs = llm._prepare_chat_with_tools([tool], chat_history=[], tool_required=True)
    return {name: value for name, value in kwargs.items() if name != "messages"}


def structured_kwargs(llm: LLM, schema: dict[str, Any]) -> dict[str, Any]:
    """Return what a client's own `structured_predict` passes to `chat`. Nothing is sent."""
    predict, passed = inspect.unwrap(type(llm).structured_predict), dict[str, Any]()
    if predict is inspect.unwrap(LLM.structured_predict):
        return passed

    def chat(messages: object, **kwargs: Any) -> NoReturn:
        passed.update(kwargs)
        raise _Stop

    try:
        predict(llm.model_copy(update={"chat": chat}), _class_for(schema), _EmptyPrompt())
    except _Stop:
        pass
    except Exception as error:
        message = (
            f"Output Shield cannot tell how {type(llm).__name__} asks for structured output "
            f"({type(error).__name__}), so the native route is not used."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return passed


def _class_for(schema: dict[str, Any]) -> type[BaseModel]:
    """Return a class that has this JSON Schema, since clients take only classes."""

    class WithSchema(BaseModel):
        @classmethod
        def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
            return schema

    return create_model(schema["title"], __base__=WithSchema)


class _Stop(BaseException):
    """Ends a client's method before it sends. It is no `Exception`, so that the client does not retry."""


class _EmptyPrompt:
    """Stands for a prompt and its one message. A client that bypasses `chat` is stopped as it reads them."""

    output_parser = None

    def format_messages(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [self]

    def __getattr__(self, name: str) -> NoReturn:
        raise _Stop


def is_for_program(tool: BaseTool) -> bool:
    """Tell whether a tool is a FunctionCallingProgram's, which a query engine may be running."""
    function = tool.real_fn if isinstance(tool, FunctionTool) else None
    return getattr(function, "__module__", "") == FunctionCallingProgram.__module__


# Agents. They tell an LLM or a parser nothing of themselves, so their step is looked up on the stack.

TOOL_ERROR = "Encountered error: "  # How `call_tool` opens the result of a tool that has raised.
PARSER_ERROR = "Error while parsing the output:"  # How ReActAgent opens the message with a parser's error.

_TAKE_STEP = tuple(inspect.unwrap(agent.take_step).__code__ for agent in (FunctionAgent, ReActAgent))
_MAX_DEPTH = 16  # Of the frames between us and the workflow, instrumentation's included.


@dataclass(frozen=True)
class CallingAgent:
    """The FunctionAgent or ReActAgent in whose step we are running."""

    variables: dict[str, Any]  # The local ones of its `take_step`.
    gives_value: bool  # It, or its AgentWorkflow, asks for a structured answer after the last step.

    @property
    def agent(self) -> Any:
        return self.variables["self"]

    @property
    def tools(self) -> Sequence[BaseTool]:
        return list(self.variables["tools"])

    def react_history(self) -> list[ChatMessage]:
        """Return what a ReActAgent has been given and has observed, without the examples of its prompt."""
        system = [self.agent.formatter.context, self.variables["system_prompt"]]
        observations = (getattr(step, "observation", "") for step in self.variables["current_reasoning"])
        return [
            *(ChatMessage(text, role="system") for text in system if text),
            *(ChatMessage(text, role="tool") for text in observations if text),
            *self.variables["llm_input"],
        ]

    @property
    def known_errors(self) -> deque[str]:
        """The texts of the latest failed tool calls, which a shielded LLM keeps from one run to the next."""
        return getattr(self.agent.llm, "_tool_errors", deque())

    async def note_errors(self) -> None:
        """Add this run's failed tool calls to `known_errors`. Their messages do not say that they failed."""
        for result in await self.variables["ctx"].store.get("current_tool_calls", default=[]):
            if result.tool_output.is_error and result.tool_output.content not in self.known_errors:
                self.known_errors.append(result.tool_output.content)

    def publish(self, event: Any) -> None:
        """Add an event to the agent's stream. There is none if `take_step` is called outside a workflow."""
        with suppress(ContextStateError):
            self.variables["ctx"].write_event_to_stream(event)


def calling_agent(part: object) -> CallingAgent | None:
    """Return the agent that is calling `part`, which is its LLM or its output parser."""
    frames = (frame for frame, _ in islice(walk_stack(inspect.currentframe()), _MAX_DEPTH))
    step = next((frame for frame in frames if frame.f_code in _TAKE_STEP), None)
    if step is None:
        return None
    agent = step.f_locals["self"]
    if part is not agent.llm and part is not getattr(agent, "output_parser", None):
        return None
    workflow = next(
        (each.f_locals["self"] for each in frames if each.f_code.co_name == "run_agent_step"), agent
    )
    gives_value = any(each.output_cls or each.structured_output_fn for each in (agent, workflow))
    return CallingAgent(dict(step.f_locals), gives_value)


# An agent runs `tool.acall(**arguments)`, and makes any exception the tool's error result. No method can
# take a second `self`, so a call with this argument never runs, even on a tool that we have not prepared.
ERROR_ARGUMENT = "self"


@cache
def refuses_error_argument(tool_class: Any) -> bool:
    parameter = inspect.signature(tool_class.acall).parameters.get(ERROR_ARGUMENT)
    return parameter is not None and parameter.kind is parameter.POSITIONAL_OR_KEYWORD


def report_errors_through(tool: Any) -> None:
    """Make a tool raise the text of `ERROR_ARGUMENT`, not Python's own words. Other calls still run."""
    if "acall" not in vars(tool):
        vars(tool)["acall"] = partial(_call_or_raise, tool)


async def _call_or_raise(tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    if ERROR_ARGUMENT in kwargs:
        raise ValueError(kwargs[ERROR_ARGUMENT])
    acall: Callable[..., Any] = type(tool).acall.__get__(tool)
    return await acall(*args, **kwargs)
