"""Counts of repairs, failures and tokens, and a test for a repair rate that has risen."""

import math
import os
import sys
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from shield_core._report.events import Event, warn
from shield_core._types import html
from shield_core._types.messages import Usage
from shield_core._types.results import FailureKind

_MAX_GROUPS = 200
_MAX_PATHS = 200
_EARLIER_WINDOWS = 20
_OTHER = "(other)"
_HEADER = (
    "model",
    "schema",
    "calls",
    "first try",
    "repaired",
    "reasked",
    "failed",
    "repair rate",
    "repair tokens",
)
_NOT_STORED = ("_pid", "_lock", "_warned_in", "_unread")
_RUN_ID = os.urandom(8)  # A process id alone repeats, from one container or one day to the next.
_COUNTED_IN_A_COPY = (
    "This RepairStats is a copy of one in another process, and what it counts never reaches the original. "
    "Create a RepairStats in the worker, return it, and add it to yours with stats.merge(returned)."
)

_Key = tuple[str, str]  # A model and a schema.


@dataclass
class Tally:
    """Counts of calls. Each call is in exactly one of `first_try`, `repaired`, `reasked` and `failed`.

    Attributes:
        first_try: Calls whose first reply was valid as it came.
        repaired: Calls whose first reply was valid after a local repair, which costs no request.
        reasked: Calls that gave a value after one or more retries.
        failed: Calls that gave no value, whether because of the replies or of an exception.
        reasks: How many retries were made.
        tokens: All tokens spent.
        repair_tokens: The part of those tokens that retries spent.
        repairs: How often each repair was made, by its code.
        failures: How many calls failed, by the failure's kind or the exception's class.
        paths: How often each path failed validation.
        usage: The tokens spent, with input and output apart. A cache hit spends none.
    """

    first_try: int = 0
    repaired: int = 0
    reasked: int = 0
    failed: int = 0
    reasks: int = 0
    tokens: int = 0
    repair_tokens: int = 0
    repairs: Counter[str] = field(default_factory=Counter)
    failures: Counter[str] = field(default_factory=Counter)
    paths: Counter[str] = field(default_factory=Counter)
    usage: Usage = field(default_factory=Usage)

    @property
    def calls(self) -> int:
        """How many calls have ended."""
        return self.first_try + self.repaired + self.reasked + self.failed

    @property
    def repair_rate(self) -> float:
        """The share of calls that were not valid as they came. Those that an exception ended are left out."""
        exceptions = self.failures.keys() - set(FailureKind)
        answered = self.calls - sum(self.failures[name] for name in exceptions)
        return 1 - self.first_try / answered if answered else 0.0

    @property
    def failure_rate(self) -> float:
        """The share of calls that gave no value, for any reason."""
        return self.failed / self.calls if self.calls else 0.0

    def __add__(self, other: "Tally") -> "Tally":
        if not isinstance(other, Tally):
            return NotImplemented
        return Tally(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))

    def __radd__(self, other: int) -> "Tally":
        return Tally() + self if other == 0 else NotImplemented  # `sum` starts from 0.

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickle formats 1 and 2 have only the total.
        vars(self).update(
            {"usage": Usage(total_tokens=state["tokens"], partial=bool(state["tokens"]))} | state
        )


@dataclass(frozen=True)
class Drift:
    """A repair rate that has risen. `p_value` is the chance of such a rise if nothing had changed."""

    model: str
    schema: str
    earlier_rate: float
    recent_rate: float
    p_value: float


@dataclass
class _Counts:
    """What is kept for one model and schema. The two windows say of each call whether it needed repair."""

    tally: Tally = field(default_factory=Tally)
    recent: deque[bool] = field(default_factory=deque)
    earlier: deque[bool] = field(default_factory=deque)
    is_reported: bool = False


class RepairStats:
    """An `on_event` listener that counts by model and schema. It is thread-safe, and its memory is bounded.

    It counts within one process. Give each worker its own, and `merge` them. A copy that was sent to a
    worker warns when it starts to count, since the original would stay empty.

    Args:
        window: How many of the latest calls are compared with those before them.
        on_drift: Called once each time that a repair rate rises by more than chance explains.
        significance: How unlikely a rise must be. It is small because every call is a new test.
    """

    def __init__(
        self,
        *,
        window: int = 50,
        on_drift: Callable[[Drift], object] | None = None,
        significance: float = 1e-5,
    ) -> None:
        if window < 1 or not 0 < significance < 1:
            raise ValueError("window must be at least 1, and significance between 0 and 1.")
        self._window, self._on_drift, self._significance = window, on_drift, significance
        self._groups: dict[_Key, _Counts] = {}
        self._origin = _this_process()
        self._start_in_this_process()

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in _NOT_STORED}
        return kept | {"_groups": {key: vars(counts) for key, counts in self._snapshot().items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickle format 2 has no origin, and has objects where we now store dicts.
        groups = {key: _Counts(**getattr(each, "__dict__", each)) for key, each in state["_groups"].items()}
        vars(self).update({"_origin": _this_process()} | state, _groups=groups)
        self._start_in_this_process()

    def _start_in_this_process(self) -> None:
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._warned_in: int | None = None
        self._unread: weakref.finalize[..., RepairStats] | None = None
        _LIVE.add(self)

    def __call__(self, event: Event) -> None:
        """Count one event."""
        # An outage of the provider says nothing of how the model writes.
        is_answered = event.name != "repair.attempt" and not event.exception
        needed_repair = [bool(event.kind or event.attempt or event.repairs)] if is_answered else []
        with self._lock:
            key = self._key_for((event.model, event.schema))
            _count(self._groups[key].tally, event)
            drift = self._extend_windows(key, needed_repair)
        if drift and self._on_drift:
            self._on_drift(drift)
        if self._origin != _this_process():
            self._warn_of_copy()

    def merge(self, other: "RepairStats") -> None:
        """Add the other's counts to this one, as if its calls came after ours. The other is not changed."""
        if not isinstance(other, RepairStats):
            raise TypeError(f"merge takes a RepairStats, and not a {type(other).__name__}.")
        for their_key, theirs in other._snapshot().items():
            with self._lock:
                key = self._key_for(their_key)
                ours = self._groups[key]
                ours.tally += replace(theirs.tally, paths=Counter())
                _count_paths(ours.tally, theirs.tally.paths)
                drift = self._extend_windows(key, [*theirs.earlier, *theirs.recent])
            if drift and self._on_drift:
                self._on_drift(drift)

    def drifts(self) -> list[Drift]:
        """Return the models and schemas whose latest calls need repair more often than chance explains."""
        compared = (self._compare(key, counts) for key, counts in self._snapshot().items())
        return [drift for drift in compared if drift and drift.p_value < self._significance]

    @property
    def groups(self) -> dict[tuple[str, str], Tally]:
        """A copy of the counts for each `(model, schema)`."""
        return {key: counts.tally for key, counts in self._snapshot().items()}

    @property
    def total(self) -> Tally:
        """The counts over all models and schemas."""
        return sum(self.groups.values(), Tally())

    def _snapshot(self) -> dict[_Key, _Counts]:
        """Copy the counts. Everything that reads them comes through here."""
        with self._lock:
            if self._unread:
                self._unread.detach()
            return {
                key: _Counts(Tally() + each.tally, each.recent.copy(), each.earlier.copy(), each.is_reported)
                for key, each in self._groups.items()
            }

    def _warn_of_copy(self) -> None:
        """Warn at once in a worker. Elsewhere this may be a stored pickle, so warn only if it goes unread."""
        with self._lock:
            if self._warned_in == os.getpid():
                return
            if self._pid == os.getpid() and not _is_worker_process():
                if not (self._unread and self._unread.alive):
                    self._unread = weakref.finalize(self, warn, _COUNTED_IN_A_COPY, RuntimeWarning)
                return
            self._warned_in = os.getpid()
        warn(_COUNTED_IN_A_COPY, RuntimeWarning)

    def _key_for(self, key: _Key) -> _Key:
        if key not in self._groups:
            key = key if len(self._groups) < _MAX_GROUPS else (_OTHER, _OTHER)
            self._groups.setdefault(key, _Counts())
        return key

    def _extend_windows(self, key: _Key, needed_repair: list[bool]) -> Drift | None:
        """Add calls to a group's windows, and return a rise that has not been reported yet."""
        counts = self._groups[key]
        counts.recent += needed_repair
        while len(counts.recent) > self._window:
            counts.earlier.append(counts.recent.popleft())
        while len(counts.earlier) > _EARLIER_WINDOWS * self._window:
            counts.earlier.popleft()
        drift = self._compare(key, counts) if self._on_drift else None
        if drift is None or drift.p_value > 0.5:
            counts.is_reported = False
        elif drift.p_value < self._significance and not counts.is_reported:
            counts.is_reported = True
            return drift
        return None

    def _compare(self, key: _Key, counts: _Counts) -> Drift | None:
        earlier, recent = counts.earlier, counts.recent
        if len(earlier) < self._window:
            return None
        p_value = _fisher_p_value(sum(earlier), len(earlier), sum(recent), len(recent))
        return Drift(*key, sum(earlier) / len(earlier), sum(recent) / len(recent), p_value)

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                *(name or "-" for name in key),
                *map(str, (tally.calls, tally.first_try, tally.repaired, tally.reasked, tally.failed)),
                f"{tally.repair_rate:.0%}",
                str(tally.repair_tokens),
            )
            for key, tally in self.groups.items()
        ]

    def _notes(self) -> list[tuple[str, str]]:
        total = self.total
        counters = {"repairs": total.repairs, "failures": total.failures, "failing paths": total.paths}
        notes = [(label, _most_common(counter)) for label, counter in counters.items() if counter]
        return [*notes, ("spent", str(total.usage))] if total.tokens else notes

    def __repr__(self) -> str:
        return "\n".join([html.text_table(_HEADER, self._rows()), *map(": ".join, self._notes())])

    def _repr_html_(self) -> str:
        notes = self._notes()
        return html.table(_HEADER, self._rows()) + (html.table(("in all", ""), notes) if notes else "")


_LIVE: weakref.WeakSet[RepairStats] = weakref.WeakSet()


def _renew_locks() -> None:
    """Give a forked child free locks. A thread that held one at the fork does not exist in the child."""
    for stats in _LIVE:
        stats._lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_renew_locks)


def _this_process() -> tuple[bytes, int]:
    return _RUN_ID, os.getpid()


def _is_worker_process() -> bool:
    """Tell whether `multiprocessing` started this process, as it does for Dask, joblib and LlamaIndex."""
    multiprocessing = sys.modules.get("multiprocessing")  # It is slow to import, and a worker already has.
    return bool(multiprocessing and multiprocessing.parent_process())


def _count(tally: Tally, event: Event) -> None:
    tally.repairs.update(event.repairs)
    _count_paths(tally, Counter(event.paths))
    if event.name == "repair.attempt":
        tally.reasks += 1
        return
    tally.usage += event.usage
    tally.tokens += event.usage.total_tokens
    tally.repair_tokens += event.repair_tokens
    if event.name == "repair.failed":
        tally.failed += 1
        tally.failures[str(event.kind or event.exception)] += 1
    elif event.attempt:
        tally.reasked += 1
    elif event.repairs:
        tally.repaired += 1
    else:
        tally.first_try += 1


def _count_paths(tally: Tally, paths: Mapping[str, int]) -> None:
    for path, count in paths.items():
        tally.paths[path if path in tally.paths or len(tally.paths) < _MAX_PATHS else _OTHER] += count


def _most_common(counter: Counter[str]) -> str:
    return ", ".join(f"{key or '(root)'} {count}" for key, count in counter.most_common(8))


def _fisher_p_value(earlier_hits: int, earlier: int, recent_hits: int, recent: int) -> float:
    """Return the chance that at least `recent_hits` of all hits fall so late, by Fisher's exact test."""
    hits, calls = earlier_hits + recent_hits, earlier + recent
    ways = sum(
        math.comb(hits, late) * math.comb(calls - hits, recent - late)
        for late in range(recent_hits, min(hits, recent) + 1)
    )
    return ways / math.comb(calls, recent)
