"""Local repair and validation as an output parser."""

from typing import Any, Generic, TypeVar, Unpack, get_origin, overload

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.output_parsers import PydanticOutputParser

from llamaindex_shield import _events
from llamaindex_shield._messages import with_instructions
from shield_core._loop import drivers
from shield_core._loop.loop import Call
from shield_core._loop.setup import PARSER_MODEL
from shield_core._prompt.brief import Brief
from shield_core._read.reader import Reader
from shield_core._records.exchange import Reply
from shield_core._records.options import Options, settings_from

T = TypeVar("T")
Schema = TypeVar("Schema")


class ShieldOutputParser(PydanticOutputParser[Any], Generic[T]):
    """Repairs and validates a reply, as the parser of a stock program.

    A parser sees no finish reason and cannot ask again, so it never closes an open bracket on trust.
    `ShieldProgram` has the whole loop.
    """

    @overload
    def __init__(
        self: "ShieldOutputParser[Schema]", output_cls: type[Schema], **options: Unpack[Options]
    ) -> None: ...
    @overload
    def __init__(
        self: "ShieldOutputParser[Any]", output_cls: object = None, **options: Unpack[Options]
    ) -> None: ...
    def __init__(self, output_cls: Any = None, **options: Unpack[Options]) -> None:
        self._reader = Reader(output_cls, settings_from(options))
        # The stock program calls isinstance with this, which only a plain class survives.
        is_plain_class = (
            isinstance(output_cls, type) and not get_origin(output_cls) and not issubclass(output_cls, dict)
        )
        super().__init__(output_cls if is_plain_class and self._reader.settings.enabled else object)

    def get_format_string(self, escape_json: bool = True) -> str:
        """The text that asks for the schema. Braces are never doubled, since it is added after templating."""
        return Brief(self._reader).instructions()

    @property
    def _instructs(self) -> bool:
        return self._reader.settings.enabled and self._reader.settings.instructions

    def format(self, query: str) -> str:
        return f"{query}\n\n{self.get_format_string()}" if self._instructs else query

    def format_messages(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        return with_instructions(messages, self.get_format_string()) if self._instructs else messages

    def parse(self, text: str) -> T:
        """Return the validated value, or raise a `ShieldError`."""
        value: Any = text
        if self._reader.settings.enabled:
            value = drivers.read_once(Call(self._reader, PARSER_MODEL), Reply(text), _events.publish).unwrap()
        return value  # type: ignore[no-any-return]
