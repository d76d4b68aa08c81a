"""The experiments, against a model of a suite."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.rerun.investigation import Investigation, OutOfTime

EARLIER = tuple(f"t{number}" for number in range(100))


def explain(fails, batches=1000):
    left = iter(range(batches))

    def trials(replays):
        if next(left, None) is None:
            raise OutOfTime
        return [bool(fails(set(replay.tests), replay.seed)) for replay in replays]

    return Investigation("victim", 0, EARLIER, trials).explain()


def test_deterministic():
    assert explain(lambda tests, seed: True).cause == "deterministic"


def test_not_reproduced():
    assert explain(lambda tests, seed: False).cause == "not-reproduced"


@pytest.mark.parametrize("bad", [{0}, {5}, set(range(12))])
def test_seed(bad):
    found = explain(lambda tests, seed: seed in bad)
    assert found.cause == "seed"
    assert found.failing_seed in bad
    assert found.passing_seed not in bad


@given(st.sampled_from(EARLIER))
def test_order(polluter):
    found = explain(lambda tests, seed: polluter in tests)
    assert (found.cause, found.polluter) == ("order", polluter)


@given(st.sets(st.sampled_from(EARLIER), min_size=2, max_size=3))
def test_polluters_that_work_only_together(polluters):
    found = explain(lambda tests, seed: polluters <= tests)
    assert found.polluter in polluters
    assert "together with" in found.evidence


@pytest.mark.parametrize("rate", [0.2, 0.5, 0.7])
def test_chance_is_hardly_ever_taken_for_a_cause(rate):
    generator = random.Random(0)
    findings = [explain(lambda tests, seed: generator.random() < rate) for _ in range(200)]
    rates = [found.rate for found in findings if found.cause == "random"]
    assert len(rates) >= 196
    assert sum(rates) / len(rates) == pytest.approx(rate, abs=0.03)


def test_out_of_time_it_tells_what_it_knows():
    found = explain(lambda tests, seed: "t7" in tests, batches=3)
    assert (found.cause, found.polluter) == ("order", None)
    assert "Time ran out" in found.evidence
