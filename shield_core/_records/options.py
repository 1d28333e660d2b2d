"""The keyword options, which are the same at every entry point."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from inspect import iscoroutinefunction
from typing import Annotated, Any, Literal

from annotated_types import Ge
from pydantic import TypeAdapter
from typing_extensions import TypedDict

Route = Literal["native", "tool", "json_mode", "text"]
Listener = Callable[[Any], object]


class Options(TypedDict, total=False):
    """The keyword options. docs/options.md says what each one does."""

    max_repairs: Annotated[int, Ge(0)]
    route: Literal["auto"] | Route
    strict: bool
    include_previous_output: bool
    repair_strategy: Literal["auto", "reply", "fields"]
    retry_no_json: bool
    close_brackets: Literal["on_stop", "never", "always"]
    max_output_tokens: Annotated[int, Ge(1)] | None
    split_calls: Annotated[int, Ge(0)]
    token_budget: Annotated[int, Ge(1)] | None
    instructions: bool
    schema_style: Literal["compact", "json_schema"]
    example: Any
    grounded: bool
    source: str | None
    context: Any
    session_id: str | None
    partials: bool
    on_event: Listener | Sequence[Listener] | None
    enabled: bool


@dataclass(frozen=True)
class Settings:
    """Checked options, with the defaults filled in."""

    max_repairs: int = 2
    route: Literal["auto"] | Route = "auto"
    strict: bool = True
    include_previous_output: bool = True
    repair_strategy: str = "auto"
    retry_no_json: bool = False
    close_brackets: str = "on_stop"
    max_output_tokens: int | None = None
    split_calls: int = 0
    token_budget: int | None = None
    instructions: bool = True
    schema_style: str = "compact"
    example: Any = None
    grounded: bool = False
    source: str | None = None
    context: Any = None
    session_id: str | None = None
    partials: bool = False
    on_event: Listener | Sequence[Listener] | None = None
    enabled: bool = True

    @property
    def listeners(self) -> Sequence[Listener]:
        return [self.on_event] if callable(self.on_event) else self.on_event or []


_DEFAULTS = Settings()


def settings_from(options: Mapping[str, Any]) -> Settings:
    if not options:
        return _DEFAULTS
    for name in options.keys() - Options.__optional_keys__:
        hint = "".join(
            f" Did you mean {near!r}?" for near in get_close_matches(name, Options.__optional_keys__, 1)
        )
        raise TypeError(f"Unknown option {name!r}.{hint}")
    _checker().validate_python(dict(options), strict=True)
    settings = Settings(**options)
    if any(map(iscoroutinefunction, settings.listeners)):
        raise TypeError("on_event takes plain functions: an async one would never be awaited.")
    return settings


@cache
def _checker() -> TypeAdapter[Options]:
    return TypeAdapter(Options)
