"""Validates one clean JSON text: its strings, the schema, grounding, and any wrapper around the answer."""

from dataclasses import dataclass
from typing import Any

from shield_core._grounding.source import Source, ungrounded
from shield_core._parse.decode import NotJson, decode, dump_exactly, load_exactly, parse
from shield_core._parse.valid_strings import read_strings
from shield_core._read.result import ParseResult
from shield_core._schema.values import has_type
from shield_core._types.issues import RawIssue
from shield_core._types.results import FailureKind, Repair
from shield_core._validate import envelopes
from shield_core._validate.suspect_values import suspect_values
from shield_core._validate.validator import Validator

_MAX_WRAPPERS = 5


@dataclass(slots=True)
class ValidationContext:
    """A validator, with all else that one call's replies are checked against."""

    validator: Validator
    strict: bool = True
    placeholders: frozenset[str] = frozenset()
    context: Any = None
    source: Source | None = None
    grounds: bool = False
    grounds_everything: bool = False
    wrapper: str | None = None  # The key that the request asked the answer to be put under.
    close_brackets: str = "on_stop"
    example_values: frozenset[str | float] = frozenset()  # The rare numbers and strings of our example.
    is_tool_call: bool = False  # The text is a call's arguments, and not an answer.
    trusts_strings: bool = False  # The text was written from data whose strings have been read already.

    def read(self, text: str, position: int = 0, wrappers: int = 0, parsed: Any = None) -> ParseResult:
        """Read the strings of a JSON text, and validate it. Raises `NotJson` if it needs a repair first."""
        data, has_repeated_key = decode(text, parsed)
        if self.trusts_strings:
            return self._read_data(text, data, has_repeated_key, position, wrappers)
        strings = read_strings(text, self.source or "", is_tool_call=self.is_tool_call)
        if strings.error:
            raise strings.error
        if strings.repaired_at:
            data, has_repeated_key = decode(strings.json)
        result = self._read_data(strings.json, data, has_repeated_key, position, wrappers)
        result.repairs += [Repair("literal_backslash", position + offset) for offset in strings.repaired_at]
        result.suspicions += strings.suspicions(result.data)
        return result

    def _read_again(self, data: Any, position: int, wrappers: int) -> ParseResult:
        text = dump_exactly(data)
        return self._read_data(text, parse(text), False, position, wrappers)

    def _read_data(
        self, text: str, data: Any, has_repeated_key: bool, position: int, wrappers: int
    ) -> ParseResult:
        """Validate parsed data. If it fails, look for the answer inside a wrapper."""
        if self.wrapper and not wrappers and isinstance(data, dict) and data.keys() == {self.wrapper}:
            return self._inside_wrapper(text, position)
        result = ParseResult(None, text, data, position=position)
        if has_repeated_key:
            result.json = dump_exactly(load_exactly(text))
            result.repairs.append(Repair("duplicate_key", position))
        # In an answer, {"name": "string"} is copied from our instructions. A tool call was shown none.
        means_notation = (
            self.is_tool_call or self.trusts_strings or ("\\" in text and envelopes.CODED_NOTATION in text)
        )
        if echo := envelopes.schema_echo_or_envelope(self.validator, data, means_notation=means_notation):
            result.issues = [echo]
        else:
            self._validate(result, position)
        if not result.issues:
            result.issues = self._content_issues(text, data)
        elif wrappers < _MAX_WRAPPERS and (unwrapped := self._unwrapped(text, data, position, wrappers)):
            return unwrapped
        result.suspicions += suspect_values(
            self.validator, text, result.data, self.source, self.example_values
        )
        result.kind = FailureKind.SCHEMA if result.issues else None
        return result

    def _inside_wrapper(self, text: str, position: int) -> ParseResult:
        """Read the value under the key that was asked for, unless that key is better read as a field."""
        inner = self._read_again(load_exactly(text)[self.wrapper], position, wrappers=1)
        if not inner.kind:
            return inner
        bare = self._read_data(text, *decode(text), position, wrappers=1)
        return inner if bare.kind else bare

    def _validate(self, result: ParseResult, position: int) -> None:
        text = result.json or ""
        checked = self.validator.check(text, result.data, strict=self.strict, context=self.context)
        result.value, result.issues = checked.value, checked.issues
        result.suspicions += checked.suspicions
        if checked.coerced_json:
            result.json, result.data = checked.coerced_json, checked.value
            result.repairs.append(Repair("coerced", position))
        failed = {issue.path for issue in result.issues}
        if failed and () not in failed:  # So that one retry names every issue.
            result.issues += [
                issue for issue in self._content_issues(text, result.data) if issue.path not in failed
            ]

    def _content_issues(self, text: str, data: Any) -> list[RawIssue]:
        """Report the values that are not grounded in the input, or are the example's placeholders."""
        issues = {}
        if self.grounds and self.source:
            found = ungrounded(
                self.validator.schema_index, data, self.source, everything=self.grounds_everything
            )
            issues = {issue.path: issue for issue in found}
        if self.placeholders and (present := self._placeholders_in(text)):
            issues |= {issue.path: issue for issue in envelopes.copied_placeholders(data, present)}
        return list(issues.values())

    def _placeholders_in(self, text: str) -> set[str]:
        found = set(self.placeholders)
        if "\\" not in text or "\\u" not in text:  # An escape could hide one from a search of the text.
            has_angle = "<" in text  # Most of them begin so, and one character is quick to look for.
            found = {each for each in found if (has_angle or each[0] != "<") and each in text}
        return {each for each in found if not (self.source and each in self.source)}

    def _unwrapped(self, text: str, data: Any, position: int, wrappers: int) -> ParseResult | None:
        """Read the answer inside a needless wrapper: `{"result": {...}}`, or a string that holds JSON."""
        if isinstance(data, str) and data.lstrip().startswith(("{", "[")):
            if "string" in self.validator.types:
                return None
            try:
                code, inner = "double_encoded", self.read(data.strip(), position, wrappers + 1)
            except NotJson:
                return None
        elif (step := envelopes.wrapped_step(self.validator, data)) is not None:
            code, inner = "wrapper", self._read_again(load_exactly(text)[step], position, wrappers + 1)
        else:
            return None
        # An empty value says nothing of what its wrapper meant.
        if inner.data is None or inner.data == {} or not has_type(inner.data, self.validator.types):
            return None
        # An invalid value with the schema's keys is still the answer, and its own issues are the useful ones.
        if inner.kind and not (isinstance(inner.data, dict) and inner.data.keys() & self.validator.names):
            return None
        inner.repairs.insert(0, Repair(code, position))
        return inner
