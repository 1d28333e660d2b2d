"""Local repair and validation as an output parser."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.output_parsers import BaseOutputParser
from langchain_core.outputs import ChatGeneration, Generation
from langchain_core.runnables import RunnableConfig, ensure_config
from pydantic import PrivateAttr

from langchain_shield._channel import LangChainChannel
from langchain_shield._results import value_of
from langchain_shield._runs import astreamed_run, per_call_options, streamed_run
from shield_core._loop import drivers
from shield_core._loop.channel import Request
from shield_core._loop.loop import Call
from shield_core._loop.setup import PARSER_MODEL
from shield_core._prompt.brief import Brief
from shield_core._read.reader import Reader
from shield_core._records.options import Options, settings_from

T = TypeVar("T")
Schema = TypeVar("Schema")


@dataclass
class _Handed(LangChainChannel):
    """A reply, or its chunks, that has already been asked for."""

    output: Any

    def invoke(self, request: Request) -> Any:
        return self.output

    chunks = achunks = invoke


class ShieldOutputParser(BaseOutputParser[T]):
    """Repairs and validates a reply. It never calls a model: for re-asks use `RunnableWithRepair`.

    Put it directly after the model, where it can read the finish reason off the message.
    """

    _reader: Reader = PrivateAttr()

    @overload
    def __init__(
        self: "ShieldOutputParser[Schema]", schema: type[Schema], **options: Unpack[Options]
    ) -> None: ...
    @overload
    def __init__(
        self: "ShieldOutputParser[Any]", schema: object = None, **options: Unpack[Options]
    ) -> None: ...
    def __init__(self, schema: object = None, **options: Unpack[Options]) -> None:
        super().__init__()
        self._reader = Reader(schema, settings_from(options))

    @property
    def _type(self) -> str:
        return "output_shield"

    @property
    def OutputType(self) -> Any:
        schema = self._reader.schema
        return Any if schema is None or isinstance(schema, dict) else schema

    def get_format_instructions(self) -> str:
        """The text that asks for the schema. It holds braces, so give it to a template as a variable."""
        return Brief(self._reader).instructions()

    def _begin(self, output: Any, config: RunnableConfig) -> tuple[Call, _Handed]:
        return Call(self._reader, PARSER_MODEL, **per_call_options(config)), _Handed(config, output)

    def _parse(self, output: Any) -> Any:
        if not self._reader.settings.enabled:
            return output
        return value_of(drivers.run(*self._begin(output, ensure_config())))

    def parse(self, text: str) -> T:
        """Read bare text, whose finish reason is unknown."""
        value: T = self._parse(text)
        return value

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> T:
        first = result[0]
        output: BaseMessage | str = first.message if isinstance(first, ChatGeneration) else first.text
        if first.generation_info and isinstance(output, str):
            output = AIMessage(output, response_metadata=first.generation_info)
        value: T = self._parse(output)
        return value

    def transform(
        self, input: Iterator[str | BaseMessage], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        if not self._reader.settings.enabled:
            return input
        # The chunks bypass LangChain's own bookkeeping, which would keep and add up every one.
        return streamed_run(self, "", config, partial(self._begin, input), value_of)

    def atransform(
        self, input: AsyncIterator[str | BaseMessage], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        if not self._reader.settings.enabled:
            return input
        return astreamed_run(self, "", config, partial(self._begin, input), value_of)
