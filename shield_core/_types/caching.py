"""Caches what is known of a framework's object, such as a model, which is not hashable."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_per_object(function: Function) -> Function:
    """Keep a result for as long as the first argument lives, and the others stay the same.

    A change to the first argument goes unnoticed, so pass whatever may change as a further argument.
    The result must not refer to the first argument, which would then never be freed.
    """
    by_id: dict[int, tuple[tuple[object, ...], Any]] = {}

    @wraps(function)
    def cached(owner: object, *others: object) -> Any:
        entry = by_id.get(id(owner))
        if entry is None:
            entry = by_id.setdefault(id(owner), (others, function(owner, *others)))
            weakref.finalize(owner, by_id.pop, id(owner), None)
        if entry[0] != others:
            entry = by_id[id(owner)] = others, function(owner, *others)
        return entry[1]

    return cast(Function, cached)
