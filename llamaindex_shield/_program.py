"""`ShieldProgram`: a model call with repairs and retries, as a LlamaIndex program."""

import copy
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any, Generic, Literal, TypeVar, Unpack, overload

from llama_index.core import Settings
from llama_index.core.llms import LLM, CompletionResponse
from llama_index.core.prompts import BasePromptTemplate, PromptTemplate
from llama_index.core.types import BasePydanticProgram

from llamaindex_shield import _internals
from llamaindex_shield._convert import history_of, with_total_usage
from llamaindex_shield._transport import LLMTransport, options_for, transport_for, unshielded
from shield_core import Options
from shield_core._adapter import (
    PER_CALL,
    Outcome,
    OutputSpec,
    Run,
    begin,
    call_options,
    drivers,
    explains_options,
    migrate_parser,
)

T = TypeVar("T")
# What also holds for the requests of a `StructuredLLM`. The program's other options are about its own value.
_LIMITS = ("max_repairs", "token_budget", "max_output_tokens", "strict", "include_previous_output")
Schema = TypeVar("Schema")
Kwargs = dict[str, Any]


@explains_options
class ShieldProgram(BasePydanticProgram[Any], Generic[T]):
    """Calls a model until its reply is a valid value, within `max_repairs`. Build one with `from_defaults`.

    Call it with the template's variables. `context`, `session_id` and `source` may be given for one call too:
    in `llm_kwargs`, or directly unless the template has a variable of that name.
    """

    def __init__(
        self,
        output_cls: Any,
        prompt: BasePromptTemplate,
        llm: LLM,
        *,
        include_raw: bool = False,
        **options: Unpack[Options],
    ) -> None:
        from llamaindex_shield._llm import shielded_within  # Late, because that module imports this one.

        own = options_for(llm, options)
        self.prompt, self._llm, self._include_raw = prompt, unshielded(llm), include_raw
        self._spec = OutputSpec(output_cls, own, transport_for(llm, "").describe())
        if self._spec.is_enabled:
            self._llm = shielded_within(self._llm, {name: own[name] for name in _LIMITS if name in own})

    def __setstate__(self, state: dict[str, Any]) -> None:
        migrate_parser(state)
        vars(self).update(state)

    @overload
    @classmethod
    def from_defaults(
        cls,
        output_cls: object = None,
        prompt_template_str: str | None = None,
        prompt: BasePromptTemplate | None = None,
        llm: LLM | None = None,
        *,
        include_raw: Literal[True],
        verbose: bool = False,
        **options: Unpack[Options],
    ) -> "ShieldProgram[Kwargs]": ...
    @overload
    @classmethod
    def from_defaults(
        cls,
        output_cls: type[Schema],
        prompt_template_str: str | None = None,
        prompt: BasePromptTemplate | None = None,
        llm: LLM | None = None,
        *,
        include_raw: Literal[False] = False,
        verbose: bool = False,
        **options: Unpack[Options],
    ) -> "ShieldProgram[Schema]": ...
    @overload
    @classmethod
    def from_defaults(
        cls,
        output_cls: object = None,
        prompt_template_str: str | None = None,
        prompt: BasePromptTemplate | None = None,
        llm: LLM | None = None,
        *,
        include_raw: bool = False,
        verbose: bool = False,
        **options: Unpack[Options],
    ) -> "ShieldProgram[Any]": ...
    @classmethod
    @explains_options
    def from_defaults(
        cls,
        output_cls: object = None,
        prompt_template_str: str | None = None,
        prompt: BasePromptTemplate | None = None,
        llm: LLM | None = None,
        *,
        include_raw: bool = False,
        verbose: bool = False,
        **options: Unpack[Options],
    ) -> "ShieldProgram[Any]":
        """Build a program.

        Args:
            output_cls: A Pydantic model, any other type that Pydantic takes, a JSON Schema dict, or None.
            llm: By default `Settings.llm`.
            include_raw: Do not raise for a bad reply. Return a dict of `raw`, `parsed`, `parsing_error`,
                `attempts`, `messages` and `evidence`.
            verbose: Taken, as the stock programs take it. It changes nothing: use `on_event`.
        """
        if (prompt is None) == (prompt_template_str is None):
            raise ValueError("Give either prompt or prompt_template_str.")
        prompt = PromptTemplate(prompt_template_str or "") if prompt is None else prompt
        return cls(output_cls, prompt, llm or Settings.llm, include_raw=include_raw, **options)

    @property
    def output_cls(self) -> Any:
        """The schema."""
        return self._spec.schema

    def _check_spelling(self, variables: Kwargs) -> None:
        """Raise for a misspelt variable. LlamaIndex would send `{text}`, and the model would invent a value.

        With no spare argument the braces may be meant, and mappings may fill them in any way.
        """
        prompt = self.prompt
        if prompt.template_var_mappings or prompt.function_mappings:
            return
        unfilled = set(filter(str.isidentifier, prompt.template_vars)) - {*variables, *prompt.kwargs}
        if unfilled and (spare := variables.keys() - {*prompt.template_vars, *PER_CALL}):
            raise TypeError(
                f"The template has no variable {min(spare)!r}, and {min(unfilled)!r} has no value."
            )

    def _begin(self, llm_kwargs: Kwargs | None, variables: Kwargs) -> tuple[Run[Outcome], LLMTransport]:
        if isinstance(llm_kwargs, str):
            raise TypeError(f"Pass the template's variables by name: {', '.join(self.prompt.template_vars)}.")
        self._check_spelling(variables)
        llm, kwargs = self._llm, dict(llm_kwargs or {})
        spare = {name: value for name, value in variables.items() if name not in self.prompt.template_vars}
        options = call_options(spare, {}) | call_options(kwargs, {})
        template = copy.copy(self.prompt)
        if template.output_parser:  # A stock program that shares this prompt has left its parser on it.
            template.output_parser = None
        transport = LLMTransport(llm, _internals.format_prompt(llm, template, variables), kwargs)
        return begin(self._spec, transport.describe(), history_of(transport.prompt), options), transport

    def _present(self, step: Any, transport: LLMTransport) -> Any:
        """Return a preview as it is, and the outcome as a value or a record."""
        return present(step, transport, include_raw=self._include_raw) if isinstance(step, Outcome) else step

    def __call__(self, llm_kwargs: Kwargs | None = None, **variables: Any) -> T:
        """Return the validated value, or raise a `ShieldError`."""
        call, transport = self._begin(llm_kwargs, variables)
        result: T = self._present(drivers.run(call, transport), transport)
        return result

    async def acall(self, llm_kwargs: Kwargs | None = None, **variables: Any) -> T:
        """The async version of calling the program."""
        call, transport = self._begin(llm_kwargs, variables)
        result: T = self._present(await drivers.arun(call, transport), transport)
        return result

    def stream_call(self, llm_kwargs: Kwargs | None = None, **variables: Any) -> Generator[Any, None, None]:
        """Yield the validated result once. With `partials`, each `Partial` or `Item` comes first."""
        call, transport = self._begin(llm_kwargs, variables)
        with closing(drivers.stream(call, transport)) as steps:
            yield from (self._present(step, transport) for step in steps)

    async def astream_call(
        self, llm_kwargs: Kwargs | None = None, **variables: Any
    ) -> AsyncGenerator[Any, None]:
        """The async version of `stream_call`. As everywhere in LlamaIndex, await it and then iterate."""

        async def results() -> AsyncGenerator[Any, None]:
            call, transport = self._begin(llm_kwargs, variables)
            async with aclosing(drivers.astream(call, transport)) as steps:
                async for step in steps:
                    yield self._present(step, transport)

        return results()


def present(outcome: Outcome, transport: LLMTransport, *, include_raw: bool) -> Any:
    """Return a call's value, or its record."""
    transport.continue_from(outcome)
    if not include_raw:
        return outcome.unwrap()
    raw = outcome.reply.raw or CompletionResponse(text=outcome.reply.text)  # An oversized stream has none.
    return outcome.record(with_total_usage(raw, outcome.attempts.usage), transport.to_recorded_message)
