"""Warnings that name the user's line, however many frames of a framework lie between it and us."""

import sys
import warnings
from itertools import chain
from traceback import walk_stack, walk_tb

_NOT_THE_USERS = sys.stdlib_module_names | {
    *("shield_core", "langchain_shield", "llamaindex_shield"),
    *("langchain", "langchain_core", "langgraph", "llama_index", "llama_index_instrumentation", "wrapt"),
}


def warn(message: str, category: type[Warning] = UserWarning, raised: Exception | None = None) -> None:
    """With `raised`, name the user's line that raised it: in a worker thread no other is at hand."""
    for frame, line in chain(walk_tb(raised.__traceback__ if raised else None), walk_stack(sys._getframe())):
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in _NOT_THE_USERS:
            registry = frame.f_globals.setdefault("__warningregistry__", {})
            return warnings.warn_explicit(message, category, frame.f_code.co_filename, line, module, registry)
    return warnings.warn(message, category, stacklevel=2)
