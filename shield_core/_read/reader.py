"""Reads one text: finds the JSON in it, repairs it and validates it.

The steps, and where a new rule belongs:

1. _parse/scanner.py skips what stands around values, such as reasoning, fences and prose.
2. _parse/parser.py repairs a value's punctuation. It leaves quotes and invalid escapes to strings.py and
   escapes.py. What it cannot read goes to json_repair.py.
3. context.py has _parse/valid_strings.py read the strings of the clean JSON, and then validates it.
4. select.py picks the answer among the candidates.
"""

from contextlib import suppress

from shield_core._parse import chat_tokens, grammar, prose
from shield_core._parse.decode import NotJson, dump_exactly
from shield_core._parse.grammar import pattern
from shield_core._parse.scanner import Scan, scan
from shield_core._read.context import ValidationContext
from shield_core._read.result import ParseResult
from shield_core._read.select import select
from shield_core._schema.index import options_of, unions_of
from shield_core._types.issues import ParseError
from shield_core._types.messages import Finish
from shield_core._types.results import FailureKind, Repair
from shield_core._validate.validator import Validator

_BEGINNINGS_OF_JSON = (*'{["-0123456789', "true", "false", "null")
_SENTENCES = r"[\w \n.,:;!?'-]*+"  # They hold nothing that the scanner would stop at.
_BEFORE_FENCE = pattern(rf"(?P<prose>{_SENTENCES})```json\n(?=\{{)")
_AFTER_FENCE = pattern(rf"\}}\n```(?P<prose>(?:\n{_SENTENCES})?)")
_DECORATION = " *_`\"'“”‘’.。!"
_UNFINISHED = {
    Finish.LIMIT: (FailureKind.TRUNCATED, "The reply was cut off by the output token limit."),
    Finish.CONTEXT_FULL: (FailureKind.TRUNCATED, "The reply was cut off because the context window is full."),
    Finish.INTERRUPTED: (FailureKind.TRUNCATED, "The provider reports that the reply was not completed."),
    Finish.REFUSAL: (FailureKind.REFUSAL, "The model refused, or the provider filtered its reply."),
}


def unfinished(finish: Finish) -> ParseResult | None:
    """Return the failure that a finish reason implies, whatever the text holds."""
    return ParseResult.failure(*_UNFINISHED[finish]) if finish in _UNFINISHED else None


def read_text(text: str, finish: Finish, context: ValidationContext) -> ParseResult:
    """Return the value that a text gives, or the reason why it gives none."""
    if failed := unfinished(finish):
        return failed
    try:
        if len(text) * 4 > grammar.MAX_BYTES and grammar.byte_size(text) > grammar.MAX_BYTES:
            raise grammar.too_long()
        stopped = finish is Finish.STOP
        result = _read_clean(text, context)
        if result and not (result.kind and "string" in context.validator.types):
            return result
        was_tried = text.startswith(("{", "[")) and text.endswith(("}", "]"))
        found = scan(text, stopped=stopped, close_brackets=context.close_brackets, needs_repair=was_tried)
        result = result or select(text, found, context, stopped=stopped)
        return (result.kind and _bare_choice(text, found, context, stopped=stopped)) or result
    except ParseError as fault:
        return ParseResult.failed(fault)


def _read_clean(text: str, context: ValidationContext) -> ParseResult | None:
    """Read clean JSON, bare or in a fence, without a scan. Most replies are like that."""
    bare = text.strip(" \t\r\n")
    with suppress(NotJson):
        if bare.startswith(_BEGINNINGS_OF_JSON):
            return context.read(bare)
        # Where a scalar could be the answer, one in the sentences would compete with the fenced value.
        return _read_fenced(text, context) if context.validator.types == {"object"} else None
    return None


def _read_fenced(text: str, context: ValidationContext) -> ParseResult | None:
    """Read one object in a `json` fence that has only plain sentences around it.

    The scanner would give the same result, but takes about a third longer on this common kind of reply.
    """
    before, last_brace = _BEFORE_FENCE.match(text), text.rfind("}")
    after = _AFTER_FENCE.fullmatch(text, last_brace) if before and last_brace > 0 else None
    if not before or not after:
        return None
    sentences = before["prose"] + after["prose"]
    if chat_tokens.has_stripped_marker(sentences) or any(prose.loose_members(sentences)):
        return None
    result = context.read(text[before.end() : last_brace + 1], before.end())
    dropped = [Repair("prose", each.start("prose")) for each in (before, after) if each["prose"].strip()]
    repairs = [Repair("fence", before.end("prose")), *dropped[:1], *result.repairs]
    result.repairs = sorted(repairs, key=lambda repair: repair.position)
    return result


def _bare_choice(text: str, found: Scan, context: ValidationContext, *, stopped: bool) -> ParseResult | None:
    """Read a reply that is one of a closed set of strings, and lacks only its quotes: `billing`.

    `Billing.` is an attempt, and gets a retry. A sentence that holds a choice is neither.
    """
    passages = [(position, passage) for position, passage in found.passages(text) if passage.strip()]
    if len(passages) != 1 or not (choices := _closed_strings(context.validator)):
        return None
    position, passage = passages[0]
    word = passage.strip()
    if word in choices:
        if not stopped and any(each != word and each.startswith(word) for each in choices):
            raise grammar.truncated()
        result = context.read(dump_exactly(word), position + passage.index(word))
        result.repairs = [*found.skipped, Repair("bare_choice", result.position)]
        return result
    is_attempt = word.strip(_DECORATION).casefold() in {
        each.strip(_DECORATION).casefold() for each in choices
    }
    if is_attempt and not found.candidates:
        message = f"Give exactly one of {dump_exactly(choices)}, in double quotes, and nothing else."
        return ParseResult.failure(FailureKind.SYNTAX, message)
    return None


def _closed_strings(validator: Validator) -> list[str]:
    """Return the strings that the value may be, or nothing if it may be any other but null."""
    leaves = [node for node in validator.schema_index.top if not ("$ref" in node or any(unions_of(node)))]
    options = [options_of(node) for node in leaves if node.get("type") != "null" and "allOf" not in node]
    choices = [each for listed in options for each in listed if each is not None]
    return choices if all(options) and all(isinstance(each, str) for each in choices) else []
