import copy
import pickle

import pytest

from shield_core import RepairStats, validate_and_repair


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_keeps_the_counts_and_goes_on_by_itself(duplicate):
    stats = RepairStats()
    validate_and_repair("[1,]", on_event=stats)
    twin = duplicate(stats)
    validate_and_repair("[1]", on_event=twin)
    assert (twin.total.repaired, twin.total.calls, stats.total.calls) == (1, 2, 1)
