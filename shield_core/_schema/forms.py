"""Which branch of a union a value was meant for. Its type, its tags and its keys tell, valid or not."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from shield_core._schema.json_types import has_type
from shield_core._schema.likeness import is_near


class Choices:
    """The options of an enum, as a set in which true is not 1."""

    def __init__(self, options: Iterable[Any]) -> None:
        self._scalars, self._containers = set(), []
        for option in options:
            if isinstance(option, dict | list):
                self._containers.append(option)
            else:
                self._scalars.add((option, isinstance(option, bool)))

    def __len__(self) -> int:
        return len(self._scalars) + len(self._containers)

    def __contains__(self, value: object) -> bool:
        if isinstance(value, dict | list):
            return value in self._containers
        return (value, isinstance(value, bool)) in self._scalars


@dataclass(frozen=True, eq=False)
class Form:
    """What one branch looks like from outside."""

    types: Set[str] = frozenset()  # Empty for any.
    keys: Set[str] = frozenset()  # Empty for a map, which takes any key.
    item_keys: Set[str] = frozenset()  # The keys of its items, if it is a list.
    required: Set[str] = frozenset()
    tags: Mapping[str, Choices] = field(default_factory=dict)  # The keys that take only certain values.
    has_branches: bool = False  # Beside its own keys, so that `keys` holds those of every branch.

    def wrong_tags(self, value: dict[str, Any]) -> set[str]:
        return {key for key, choices in self.tags.items() if key in value and value[key] not in choices}

    def could_take(self, value: dict[str, Any]) -> bool:
        return has_type(value, self.types) and self.required <= value.keys() and not self.wrong_tags(value)


def meant(forms: Sequence[Form], value: Any) -> Sequence[Form]:
    """The forms that `value` was meant for. Several, if nothing tells them apart."""
    forms = _preferring(forms, lambda form: has_type(value, form.types))
    if len(forms) < 2 or not isinstance(value, dict | list):
        return forms
    if isinstance(value, list):
        sent = {key for item in value if isinstance(item, dict) for key in item}
        return _by_keys(forms, sent, lambda form: form.item_keys)
    # A wrong tag rules a form out only if another has that very tag. Otherwise it is the mistake to report.
    tags = {key for form in forms for key in form.tags.keys() & value.keys() - form.wrong_tags(value)}
    forms = _preferring(forms, lambda form: tags.isdisjoint(form.wrong_tags(value)))
    forms = _by_keys(forms, value.keys(), lambda form: form.keys)
    return _preferring(forms, lambda form: form.could_take(value))


def _by_keys(forms: Sequence[Form], sent: Set[str], keys_of: Callable[[Form], Set[str]]) -> list[Form]:
    """The forms that know the most of the keys, or nearly know them, and those that take any key."""

    def nearly_known(form: Form) -> int:
        absent = keys_of(form) - sent
        return sum(any(is_near(key, name) for name in absent) for key in sent - keys_of(form))

    best = _highest([form for form in forms if keys_of(form)], lambda form: len(keys_of(form) & sent))
    if len(best) > 1:
        best = _highest(best, nearly_known)
    return [form for form in forms if form in best or not keys_of(form)]


def _highest(forms: Sequence[Form], score: Callable[[Form], int]) -> list[Form]:
    scores = {form: score(form) for form in forms}
    top = max(scores.values(), default=0)
    return [form for form in forms if scores[form] == top]


def _preferring(forms: Sequence[Form], is_preferred: Callable[[Form], bool]) -> Sequence[Form]:
    return [form for form in forms if is_preferred(form)] or forms
