"""Holds all that stays the same from one call to the next: a schema and its options."""

import json
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import PydanticSerializationError, to_json

from shield_core._grounding.source import Source
from shield_core._prompt.example import Example, example_for
from shield_core._prompt.few_shot import NO_FEW_SHOT, FewShot
from shield_core._prompt.instructions import (
    NO_EXAMPLE,
    OPENING,
    as_json,
    instructions_for,
    without_instructions,
)
from shield_core._providers.client_settings import CHARACTERS_PER_TOKEN
from shield_core._providers.schemas import wire_schema
from shield_core._read.context import ValidationContext
from shield_core._read.result import ParseResult
from shield_core._report.events import warn
from shield_core._types.issues import RawIssue
from shield_core._types.options import Route, Settings, settings_from
from shield_core._types.paths import pointer
from shield_core._types.results import Failure, Issue
from shield_core._validate import validator_for
from shield_core._validate.validator import Validator

if TYPE_CHECKING:
    from shield_core._providers.vendors import ModelInfo

_WITHOUT_EXAMPLE = Example(NO_EXAMPLE, frozenset(), frozenset())


@dataclass(frozen=True, eq=False, init=False)
class OutputSpec:
    """Holds a schema and its options. An entry point builds one, and begins each of its calls from it."""

    schema: Any
    settings: Settings
    validator: Validator
    example: Example
    _instructions: dict[tuple[str | None, bool], str] = field(repr=False)
    few_shot: FewShot = NO_FEW_SHOT  # Empty if a function chooses the examples for each call.
    wants_value: bool = True  # False if the reply goes to the caller as it is: as tool calls, or as text.
    is_truncated: Callable[[str], bool] | None = None  # For plain text: whether it is useless unfinished.

    def __init__(self, schema: Any, options: Mapping[str, Any], model: "ModelInfo | None" = None) -> None:
        """Check the schema and the options, so that a mistake raises before any request is made."""
        settings, validator = settings_from(options), validator_for(schema)
        vars(self).update(schema=schema, settings=settings, validator=validator, _instructions={})
        vars(self).update(example=self._chosen_example())
        if not (settings.few_shot is None or callable(settings.few_shot)):
            vars(self).update(few_shot=FewShot.of(settings.few_shot, self.example_data))
        if model:
            self.check_model(model)

    @staticmethod
    def shared(schema: Any, options: Mapping[str, Any]) -> "OutputSpec":
        """Return a spec for an entry point that learns its schema at each call. Most are built only once."""
        if _is_plain(options):
            return _cached(validator_for(schema), **options)
        return OutputSpec(schema, options)

    @staticmethod
    def for_tools(options: Mapping[str, Any]) -> "OutputSpec":
        """Return the spec of an agent's step that asks for no value, so that only its calls are checked."""
        for name in ("grounded", "check"):
            if options.get(name) and options.get("enabled", True):
                raise ValueError(
                    f"{name} applies to a structured answer, and this step of the agent can give none. "
                    "Give the agent a response format, and in LangChain a ShieldMiddleware. To ground a "
                    "tool's argument, annotate that parameter with Grounded(). To check it, give the tool "
                    "a validator."
                )
        return _cached(None, **options) if _is_plain(options) else OutputSpec.for_text(options)

    @classmethod
    def for_text(cls, options: Mapping[str, Any], is_truncated: Callable[[str], bool] | None = None) -> Self:
        """Return the spec of a plain reply. It is retried if the limit ended it and `is_truncated` agrees."""
        spec = cls(None, passthrough_options(options))
        vars(spec).update(wants_value=False, is_truncated=is_truncated)
        return spec

    def check_model(self, model: "ModelInfo") -> None:
        """Raise if the model lacks the route that is asked for, and warn if its output limit is too small."""
        from shield_core._loop.routes import usable_routes  # Slow to import, and only a model needs it.

        if not self.is_enabled:
            return
        usable_routes(model, self.validator, self.settings.route)
        if model.limit and model.limit < 2 * (expected := self._fewest_tokens):
            warn(
                f"The output limit of {model.limit} tokens is too small for {self.title or 'this schema'}: "
                f"even a short value takes about {expected}. Set the limit to twice the size that you expect."
            )

    @cached_property
    def _fewest_tokens(self) -> int:
        example = example_for(self.validator)
        smallest = example.data if example else dict.fromkeys(self.validator.names, "value")
        return len(as_json(smallest)) // CHARACTERS_PER_TOKEN

    def for_part(self, validator: Validator, **changes: Any) -> Self:
        """Return the spec for a part of the value. Its examples are those of the call that it belongs to."""
        return type(self)(validator, self.options | {"few_shot": None} | changes)

    def context_within(self, whole: ValidationContext, source: Source | None) -> ValidationContext:
        """Return the whole value's context, changed to validate this part against its own source."""
        return replace(
            whole,
            validator=self.validator,
            source=source,
            placeholders=whole.placeholders | self.example.placeholders,
            example_values=whole.example_values | self.example.rare_values,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.schema, self.options)  # Compiled validators do not pickle.

    @property
    def options(self) -> dict[str, Any]:
        return dict(vars(self.settings))

    @property
    def title(self) -> str:
        return self.validator.title

    @property
    def value_type(self) -> Any:
        return Any if self.schema is None or isinstance(self.schema, dict) else self.schema

    @property
    def is_enabled(self) -> bool:
        return self.settings.enabled

    @property
    def is_private(self) -> bool:
        """Whether no reply may be quoted, to the model or in an error."""
        return not self.settings.include_previous_output

    @property
    def grounds(self) -> bool:
        return self.settings.grounded or self.validator.has_grounded_fields

    @property
    def adds_instructions(self) -> bool:
        return self.settings.enabled and self.settings.instructions

    def is_answer_tool(self, name: str, tools: Container[str] = (), route: Route = "tool") -> bool:
        """Tell whether a call is to the tool that takes the answer, and to none of the caller's `tools`."""
        own = wire_schema(self.validator).name
        # Models do not always keep a name's letter case. That only counts if our tool was offered.
        return name not in tools and (name == own or (route == "tool" and name.casefold() == own.casefold()))

    def instructions(self, wrapper: str | None = None, *, with_example: bool = True) -> str:
        """Return the text that asks for a value, under the key `wrapper` if there is one."""
        if (wrapper, with_example) not in self._instructions:
            example = self.example.data if with_example else NO_EXAMPLE
            text = instructions_for(self.validator.public_index, self.settings.schema_style, example, wrapper)
            self._instructions[wrapper, with_example] = text
        return self._instructions[wrapper, with_example]

    def context(self, source: str | None = None, user_context: Any = None) -> ValidationContext:
        """Return what a call's replies are validated with. The arguments override `source` and `context`."""
        settings = self.settings
        source = settings.source if source is None else source
        if source and OPENING in source:  # Our own instructions are no evidence for a value.
            own = self.instructions()
            source = without_instructions(source.replace(own, " " * len(own)))
        if self.grounds and not (source and source.strip()):
            raise ValueError(
                "Grounded values need an input to be checked against. Pass its text as `source`."
            )
        return ValidationContext(
            self.validator,
            strict=settings.strict,
            placeholders=self.example.placeholders,
            example_values=self.example.rare_values,
            context=settings.context if user_context is None else user_context,
            source=Source(source) if source else None,
            grounds=self.grounds,
            grounds_everything=settings.grounded,
            close_brackets=settings.close_brackets,
        )

    def worded(self, issue: RawIssue, validator: Validator | None = None) -> Issue:
        """Word an issue for the caller or the model. It quotes the reply unless `is_private`."""
        if self.is_private:
            return Issue(
                pointer((validator or self.validator).schema_index.masked(issue.path)), issue.message
            )
        return Issue(pointer(issue.path), issue.quoting or issue.message)

    def failure(self, result: ParseResult, validator: Validator | None = None) -> Failure | None:
        issues = (self.worded(issue, validator) for issue in result.issues)
        return Failure(result.kind, tuple(issues)) if result.kind else None

    def example_data(self, value: Any, name: str) -> Any:
        """Return a value that the model is to be shown as JSON data. Raise if it does not fit the schema."""
        try:
            text = to_json(value, by_alias=True, round_trip=True).decode()
        except PydanticSerializationError:
            raise ValueError(f"{name} cannot be written as JSON.") from None
        data = json.loads(text)
        result = self.validator.check(text, data, strict=self.settings.strict, context=self.settings.context)
        if result.issues:
            raise ValueError(f"{name} does not fit the schema. {self.worded(result.issues[0])}")
        return data

    def _chosen_example(self) -> Example:
        settings = self.settings
        if settings.example is None or isinstance(settings.example, bool):
            generated = None if settings.example is False else example_for(self.validator)
            return generated or _WITHOUT_EXAMPLE
        return replace(_WITHOUT_EXAMPLE, data=self.example_data(settings.example, "The example"))


def _is_plain(options: Mapping[str, Any]) -> bool:
    """Tell whether the options may be cached. The caller's functions and objects must not be kept alive."""
    return all(isinstance(value, int | str) for value in options.values())


@lru_cache(64, typed=True)
def _cached(validator: Validator | None, /, **options: Any) -> OutputSpec:
    return OutputSpec(validator, options) if validator else OutputSpec.for_text(options)


def passthrough_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options for a request that goes out as it is, and is not about the caller's value."""
    unprompted = {"route": "auto", "instructions": False, "example": False, "partials": False}
    return {**options, **unprompted, "grounded": False, "check": None, "few_shot": None, "split_calls": 0}
