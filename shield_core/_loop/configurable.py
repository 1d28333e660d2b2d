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


class Shared(NamedTuple):
    """Marks a value that came from `configurable`, and so may be the application's and not meant for us."""

    value: Any


def settle(
    spec: OutputSpec, history: History, given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a call's options. For each that may or may not be ours, also return the value not chosen."""
    options = {name: value.value if isinstance(value, Shared) else value for name, value in given.items()}
    other_meanings: dict[str, Any] = {}
    source = options.pop("source", None)
    if spec.wants_value and isinstance(given.get("source"), Shared):
        with suppress(TypeError):  # What is no text can only be the application's.
            options["source"] = text_of(source)
            if _may_be_a_label(source, history):
                other_meanings["source"] = Source(spec.settings.source or history.source)
    elif spec.wants_value:
        options["source"] = text_of(source)
    if isinstance(given.get("context"), Shared) and not _resembles(options["context"], spec.settings.context):
        other_meanings["context"] = options.pop("context")
    return options, other_meanings


def _may_be_a_label(source: Any, history: History) -> bool:
    """Tell whether the source may be a label, such as "web". A document has several words, in a message."""
    text = text_of(source) or ""
    is_document = len(text.split(maxsplit=1)) > 1 and text.strip() in history.source
    pages = source if isinstance(source, list | tuple) else [source]
    return not is_document and all(isinstance(page, str) for page in pages)


def _resembles(context: Any, usual: Any) -> bool:
    """Tell whether a context could take the place of the one that was given as an option."""
    if usual is None:
        return True
    return type(context) is type(usual) and (not isinstance(usual, Mapping) or usual.keys() <= context.keys())


def raise_for_clash(other_meanings: Mapping[str, Any], target: Target, result: ParseResult) -> None:
    """Raise if the verdict on a value depends on whether an option is ours or the application's."""
    if result.json is None or not target.is_complete:
        return
    for name, meaning in other_meanings.items():
        other = result
        with suppress(Exception):  # If the validators cannot even use it, it is not meant for them.
            changed = replace(target.base, context=replace(target.context, **{name: meaning}))
            other = changed.validate(load_exactly(result.json), None)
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
