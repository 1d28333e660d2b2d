"""What is cached for a framework's object lasts no longer than the object."""

import weakref

from shield_core._adapter import cached_per_object


class Thing:
    __hash__ = None


@cached_per_object
def facts(owner, *others):
    return Thing()


def test_each_object_keeps_its_result_until_the_other_arguments_change():
    first, second = Thing(), Thing()
    kept = facts(first, "a")
    assert facts(second, "a") is not kept
    assert facts(first, "a") is kept
    assert facts(first, "b") is not kept


def test_a_result_is_freed_with_its_object():
    owner = Thing()
    result = weakref.ref(facts(owner))
    assert result() is not None
    del owner
    assert result() is None
