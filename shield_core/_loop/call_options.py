"""Settles the options that a single call may set: `source`, `context` and `session_id`.

In LangChain they may come from `configurable`, where the application may keep a `source` or a `context` of
its own. If it is unclear whose a value is, the reply is validated both ways, and a difference raises.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from shield_core._grounding.source import Source, is_ungrounded
from shield_core._loop.spec import OutputSpec
from shield_core._loop.targets import Target
from shield_core._parse.decode import load_exactly
from shield_core._read.result import ParseResult
from shield_core._types.messages import History
from shield_core._types.options import text_of

PER_CALL = ("context", "session_id", "source")


class Shared(NamedTuple):
    """Marks a value that came from `configurable`, and so may be the application's and not meant for us."""

    value: Any


def call_options(kwargs: dict[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """Take a call's own options out of `kwargs`, and add those that `shared` holds."""
    options = {name: Shared(shared[name]) for name in PER_CALL if shared.get(name) is not None}
    return options | {name: kwargs.pop(name) for name in PER_CALL if name in kwargs}


class CallOptions:
    """Holds one call's `source` and `session_id`, and the context that its replies are validated in."""

    def __init__(self, spec: OutputSpec, history: History, options: Mapping[str, Any]) -> None:
        session_id = options.get("session_id")
        self.session_id = (
            session_id.value if isinstance(session_id, Shared) else session_id
        ) or spec.settings.session_id
        self._spec, self._history = spec, history
        self._other: dict[str, Any] = {}  # For an option that may be the application's, its other meaning.
        self.source = self._settle_source(options.get("source")) if spec.wants_value else None
        source = (self.source or history.source) if spec.wants_value else None
        self.context = spec.context(source, self._settle_context(options.get("context")))

    @property
    def sources(self) -> list[Source | None]:
        """The texts that the value may have been taken from, the likeliest first."""
        return [self.context.source, *filter(None, [self._other.get("source")])]

    def raise_for_clash(self, target: Target, result: ParseResult) -> None:
        """Raise if the verdict on a value depends on whether an option is ours or the application's."""
        for name, meaning in self._other.items() if result.json is not None and target.is_complete else ():
            other = result
            with suppress(Exception):  # If the validators cannot even use it, it is not meant for them.
                changed = replace(target.base, context=replace(target.context, **{name: meaning}))
                other = changed.validate(load_exactly(result.json or ""), None)
            if name == "source":
                matters = sum(map(is_ungrounded, other.issues)) < sum(map(is_ungrounded, result.issues))
            else:
                matters = other.kind != result.kind or (not result.kind and other.value != result.value)
            if matters:
                raise ValueError(
                    f"config['configurable'] has a {name!r} that may be your application's own, or may be "
                    f"meant for Output Shield, and the result depends on which. Rename your application's "
                    f"key, or pass ours as the keyword {name}=."
                )

    def _settle_source(self, given: Any) -> str | None:
        """Return the call's source. If it may be the application's own, note the other reading too."""
        usual = self._spec.settings.source
        if not isinstance(given, Shared):
            return text_of(given) or usual
        try:
            text = text_of(given.value)
        except TypeError:
            return usual
        pages = given.value if isinstance(given.value, list | tuple) else [given.value]
        # "web" may name a channel. A document has several words, and stands in the messages.
        is_document = text and len(text.split(maxsplit=1)) > 1 and text.strip() in self._history.source
        if not is_document and all(isinstance(page, str) for page in pages):
            self._other["source"] = Source(usual or self._history.source)
        return text or usual

    def _settle_context(self, given: Any) -> Any:
        """Return the call's context. One in `configurable` counts if it resembles the `context` option."""
        if not isinstance(given, Shared):
            return given
        usual, value = self._spec.settings.context, given.value
        is_alike = type(value) is type(usual) and (
            not isinstance(usual, Mapping) or usual.keys() <= value.keys()
        )
        if usual is None or is_alike:
            return value
        self._other["context"] = value
        return usual
