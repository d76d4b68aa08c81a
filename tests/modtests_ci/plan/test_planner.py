import pytest
from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.errors import UsageError
from modtests_ci.plan.balance import balance
from modtests_ci.plan.collect import Collection
from modtests_ci.plan.planner import Workload, make_plan
from modtests_ci.records.plan import Revision, Selection
from modtests_ci.run.protocol import messages

suites = st.dictionaries(st.text(min_size=1, max_size=4), st.floats(0.001, 100), max_size=60)


def workload(ids, durations=None, *, backend="cpu", workers=1, **spread):
    collection = Collection(tuple(messages.Test(test, {}, None) for test in ids), (), ())
    return Workload(backend, collection, durations or {}, workers, **spread)


def plan(*workloads, seed=0):
    return make_plan(
        workloads, Selection(), Revision(), seed=seed, variant="", retries=2, timeout=300
    )


@given(suites, st.integers(1, 8), st.integers(1, 4))
def test_every_test_is_dealt_once_and_no_worker_is_far_behind(seconds, shards, workers):
    shares = balance(seconds, shards, workers, {})
    assert len(shares) == shards
    assert sorted(test for share in shares for test in share.tests) == sorted(seconds)
    even = sum(seconds.values()) / (shards * workers)
    longest = max(seconds.values(), default=0)
    assert max(share.seconds for share in shares) <= even * 1.011 + longest


@given(suites, st.integers(1, 8), st.randoms())
def test_the_order_of_collection_changes_no_plan(seconds, shards, random):
    shuffled = random.sample(list(seconds), len(seconds))
    first = plan(workload(seconds, seconds, shards=shards))
    second = plan(workload(shuffled, seconds, shards=shards))
    assert first.id == second.id
    assert [set(s.tests) for s in first.shards] == [set(s.tests) for s in second.shards]


@given(suites, st.integers(1, 8))
def test_a_group_is_never_split(seconds, shards):
    groups = dict.fromkeys(list(seconds)[::2], "database")
    shares = balance(seconds, shards, 2, groups)
    assert sum(bool(groups.keys() & share.tests) for share in shares) == min(1, len(groups))


@pytest.mark.parametrize("workers", [1, 2])
def test_one_long_test_gets_a_shard_to_itself(workers):
    seconds = {"a": 1, "b": 1, "c": 100}
    made = plan(workload(seconds, seconds, shards=2, workers=workers))
    assert [shard.tests for shard in made.shards] == [("c",), ("a", "b")]


def test_the_estimate_takes_the_workers_into_account():
    seconds = dict.fromkeys("abcdefgh", 10)
    assert [s.seconds for s in plan(workload(seconds, seconds, shards=2, workers=4)).shards] == [
        10,
        10,
    ]


def test_a_new_test_is_taken_for_an_average_one():
    (shard,) = plan(workload("abc", {"a": 2, "b": 4, "gone": 1000})).shards
    assert shard.estimates == (2, 4, 3)


def test_plans_that_differ_have_different_ids():
    ids = {
        plan(workload("abc", shards=2)).id,
        plan(workload("abc", shards=2), seed=1).id,
        plan(workload("abc", {"a": 1, "b": 9, "c": 1}, shards=2)).id,
        plan(workload("abcd", shards=2)).id,
    }
    assert len(ids) == 4


@pytest.mark.parametrize(("target", "workers", "shards"), [(60, 1, 10), (60, 4, 3), (1, 1, 60)])
def test_a_target_time_decides_the_number_of_shards(target, workers, shards):
    seconds = {str(number): 10 for number in range(60)}
    made = plan(workload(seconds, seconds, workers=workers, target_seconds=target))
    assert len(made.shards) == shards


@pytest.mark.parametrize(
    ("history", "configured", "shards"),
    [({}, 4, 4), ({"gone": 9}, 4, 4), ({"0": 1}, 4, 60), ({"0": 0.001}, 4, 1), ({}, 1, 3)],
)
def test_a_guess_never_overrides_the_configured_shards(history, configured, shards):
    made = plan(workload(map(str, range(60)), history, shards=configured, target_seconds=1))
    assert len(made.shards) == shards


def test_all_backends_together_keep_within_githubs_matrix():
    seconds = {str(number): 10 for number in range(400)}
    flexible = workload(seconds, seconds, backend="cuda", target_seconds=10)
    assert len(plan(workload(seconds, shards=6), flexible).shards) == 256
    with pytest.raises(UsageError, match="at most 256"):
        plan(workload("a", shards=10**9))
