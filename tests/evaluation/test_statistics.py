"""What `RepairStats` counts, what it costs, and how it crosses processes."""

import multiprocessing
import os
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from pydantic import BaseModel

from shield_core import Event, RepairStats, Tally, Usage, validate_and_repair
from tests.support.fake_model import FakeModel
from tests.support.invoices import BAD, GOOD, Invoice

GOOD_CALL = Event("repair.success", usage=Usage(7, 3, 10))
REPAIRED_CALL = Event("repair.success", repairs=("fence",))


def counted(*events, **options):
    stats = RepairStats(**options)
    for event in events:
        stats(event)
    return stats


class Person(BaseModel):
    name: str


def test_each_schema_has_its_own_name():
    stats = RepairStats()
    for schema in (list[Invoice], list[Person], Invoice | None):
        validate_and_repair("[]", schema, on_event=stats)
    assert [schema for _, schema in stats.groups] == ["list[Invoice]", "list[Person]", "Invoice | None"]


def test_usages_and_tallies_can_be_summed():
    assert sum([Usage(1, 2, 3, {"cached": 1})] * 2) == Usage(2, 4, 6, {"cached": 2})
    assert sum([Tally(failed=1)] * 2) == Tally(failed=2)
    with pytest.raises(TypeError):
        1 + Usage()


def test_a_providers_error_costs_its_tokens_and_is_no_repair():
    stats, model = RepairStats(), FakeModel(GOOD, BAD, GOOD, BAD, TimeoutError())
    model.ask(on_event=stats)
    model.ask(on_event=stats)
    for _ in range(2):
        with pytest.raises(TimeoutError):
            model.ask(on_event=stats)
    total = stats.total
    assert (total.usage, total.tokens) == (Usage(28, 12, 40), 40)
    assert (total.calls, total.repair_rate, total.failures) == (4, 0.5, {"TimeoutError": 2})
    assert "spent: 40 tokens (28 in, 12 out)" in str(stats)
    assert counted(Event("repair.failed", exception="TimeoutError")).total.repair_rate == 0


def test_merging_gives_what_one_listener_would_have_counted():
    failed = Event("repair.failed", kind="schema", model="other", paths=("/a",), usage=Usage(1, 1, 2))
    early, late, drifts = [GOOD_CALL] * 100 + [failed], [REPAIRED_CALL] * 30 + [failed], []
    ours, theirs = counted(*early, on_drift=drifts.append), counted(*late)
    ours.merge(theirs)
    whole = counted(*early, *late)
    assert (ours.groups, ours.total.usage) == (whole.groups, Usage(702, 302, 1004))
    assert drifts == ours.drifts() == whole.drifts() != []
    ours(failed)
    assert theirs.groups == counted(*late).groups
    theirs.merge(theirs)
    assert theirs.total.calls == 62
    with pytest.raises(TypeError, match="not a Tally"):
        ours.merge(theirs.total)


def test_merging_keeps_memory_bounded():
    stats = RepairStats()
    for n in range(500):
        stats.merge(counted(Event("repair.failed", kind="schema", model=f"m{n}", paths=(f"/{n}", "/a"))))
    assert (stats.total.calls, stats.total.paths.total()) == (500, 1000)
    assert max(len(stats.groups), *(len(tally.paths) for tally in stats.groups.values())) == 201


def test_an_old_pickle_knows_only_its_total():
    stats, _ = pickle.loads((Path(__file__).parents[1] / "pickles/format-2/stats.pickle").read_bytes())
    tokens = stats.total.tokens
    stats.merge(counted(GOOD_CALL))
    assert tokens and stats.total.usage == Usage(7, 3, tokens + 10, partial=True)
    assert b"shield_core._" not in pickle.dumps(stats)


def count_twice(stats=None):
    """Return the statistics, and the warnings that counting gave."""
    stats = stats or RepairStats()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # Another test's sockets may be collected now.
        stats(GOOD_CALL)
        stats(GOOD_CALL)
    return stats, [str(each.message) for each in caught]


def test_a_copy_in_a_worker_warns_and_the_workers_own_does_not():
    ours = RepairStats()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # As LlamaIndex does.
        (_, [warning]), (theirs, none) = pool.map(count_twice, [ours, None])
    assert "stats.merge(" in warning
    ours.merge(theirs)
    assert (ours.total.calls, none, count_twice(theirs)[1], theirs.total.calls) == (2, [], [], 4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_copy_warns_even_if_its_lock_was_held():
    stats = RepairStats()
    with stats._lock:
        if not (child := os.fork()):
            try:
                os._exit(len(count_twice(stats)[1]))
            finally:
                os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


@pytest.mark.parametrize("read", [repr, pickle.dumps, RepairStats().merge, None])
def test_a_reopened_pickle_warns_only_if_nobody_reads_it(read, monkeypatch, recwarn):
    warnings.simplefilter("ignore", ResourceWarning)
    stored = pickle.dumps(counted(GOOD_CALL))
    monkeypatch.setattr("shield_core._report.stats._RUN_ID", b"next day")
    stats = pickle.loads(stored)
    stats(GOOD_CALL)
    if read:
        read(stats)
    assert not recwarn
    del stats
    assert len(recwarn) == (read is None)
