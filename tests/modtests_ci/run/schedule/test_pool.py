"""How well the tests are shared out when nothing fails."""

import itertools
import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modtests_ci.plan.balance import balance
from tests.modtests_ci.run.schedule.simulation import Simulation, World

DURATIONS = Path(__file__).parents[5] / "shared" / "durations.tsv"

sizes, workers, seeds = st.integers(1, 400), st.integers(1, 8), st.integers(0, 2**32)


def long_tailed(size, workers, seed):
    chance = random.Random(seed)
    seconds = {f"t{n}": chance.lognormvariate(0, 2) for n in range(size)}
    return World(dict.fromkeys(seconds, ()), workers, seconds=seconds)


@given(sizes, workers, seeds)
def test_no_worker_leaves_while_a_test_waits(size, workers, seed):
    run = Simulation(long_tailed(size, workers, seed))
    assert len(run.workers) == min(size, workers)
    assert min(each.died for each in run.workers) >= max(step.began for step in run.steps)


@settings(max_examples=30)
@given(st.integers(500, 1000), st.integers(1, 4), seeds)
def test_the_shard_ends_within_five_percent_of_the_lower_bound(size, workers, seed):
    world = long_tailed(size, workers, seed)
    bound = max(sum(world.seconds.values()) / workers, *world.seconds.values())
    assert Simulation(world).now <= 1.05 * bound


@settings(max_examples=30)
@given(st.integers(200, 1000), workers, seeds)
def test_a_worker_seldom_leaves_its_neighbourhood_and_so_its_fixtures(size, workers, seed):
    chance = random.Random(seed)
    seconds = {str(n): chance.uniform(0.5, 1) for n in range(size)}
    run = Simulation(World(dict.fromkeys(seconds, ()), workers, seconds=seconds))
    steps = [pair for each in run.workers for pair in itertools.pairwise(each.steps)]
    jumps = sum(int(then.test) != int(this.test) + 1 for this, then in steps)
    assert jumps <= (workers - 1) * size.bit_length()


@pytest.mark.skipif(not DURATIONS.exists(), reason="needs ../shared/durations.tsv")
@pytest.mark.parametrize(("shards", "workers"), [(1, 4), (2, 4), (3, 2), (8, 1)])
def test_plan_and_pool_together_keep_pytorchs_module_tests_near_the_bound(shards, workers):
    rows = (row.split("\t") for row in DURATIONS.read_text().splitlines()[1:])
    seconds = {test: float(time) for test, time in rows}
    bound = max(sum(seconds.values()) / (shards * workers), *seconds.values())
    for share in balance(seconds, shards, workers, {}):
        world = World(dict.fromkeys(share.tests, ()), workers, seconds=seconds)
        assert Simulation(world).now <= 1.01 * bound
