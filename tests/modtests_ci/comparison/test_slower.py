import random

import pytest

from modtests_ci.comparison.compare import compare
from modtests_ci.comparison.snapshot import snapshot_of
from modtests_ci.records.changes import Setting
from modtests_ci.records.summary import Result
from tests.modtests_ci.merge.helpers import attempt

STEADY = {f"a.py::steady{n}": 0.05 + n / 100 for n in range(10)}


def run(*workers, devices=()):
    """Each worker's tests and their seconds, in the order in which it ran them."""
    attempts = {
        test: attempt("p", seconds=seconds, worker=f"gw{number}", started=turn)
        for number, tests in enumerate(workers)
        for turn, (test, seconds) in enumerate(tests.items())
    }
    results = [Result(t, "cpu", "", "1", "passed", {}, (attempts[t],)) for t in sorted(attempts)]
    return snapshot_of(Setting("cpu", "", devices=devices), results)


def slower(old, new):
    return [change.id for change in compare(old, new).slower]


def times(tests, factor):
    return {test: seconds * factor for test, seconds in tests.items()}


@pytest.mark.parametrize("others", [{}, STEADY])
@pytest.mark.parametrize(
    ("before", "now", "is_slower"),
    [(0.05, 1.2, True), (10, 40, True), (0.001, 0.3, False), (10, 20, False), (1.2, 0.05, False)],
)
def test_it_takes_a_factor_and_a_gain(others, before, now, is_slower):
    found = slower(run({"t": before} | others), run({"t": now} | others))
    assert found == ["t"] * is_slower


def test_a_slower_machine_slows_no_test_and_hides_none():
    tests = STEADY | {f"a.py::tiny{n}": 0.0 for n in range(50)} | {"t": 0.05}
    assert slower(run(tests), run(times(tests, 12))) == []
    assert slower(run(tests), run(times(tests, 4) | {"t": 4.8})) == ["t"]


def test_other_hardware_may_suit_one_test_less():
    old = run(STEADY | {"t": 1.0, "u": 1.0}, devices=("H100",))
    assert slower(old, run(STEADY | {"t": 6.0, "u": 30.0}, devices=("T4",))) == ["u"]


@pytest.mark.parametrize("scatter", [0.1, 0.3, 0.6])
def test_noise_raises_the_bar(scatter):
    chance = random.Random(0)
    usual = {f"a.py::t{n}": chance.lognormvariate(-1, 1) for n in range(2000)}
    old, new = ({t: s * chance.lognormvariate(0, scatter) for t, s in usual.items()} for _ in "ab")
    assert slower(run(old | {"t": 0.05}), run(new | {"t": 9.0})) == ["t"]


def test_a_shared_cost_that_another_test_pays_now_is_no_slowdown():
    old = run({"a.py::first": 0.0, "a.py::t": 2.0, "a.py::u": 0.0})
    assert slower(old, run({"a.py::first": 0.0, "a.py::u": 2.0, "a.py::t": 0.0})) == []
    # In the same order, one became faster and the other slower.
    assert slower(old, run({"a.py::first": 0.0, "a.py::t": 0.0, "a.py::u": 2.0})) == ["a.py::u"]


def test_a_further_worker_pays_for_its_own_start_and_fixtures():
    old = run({"a.py::t": 2.0, "a.py::u": 0.0, "b.py::t": 5.0, "b.py::u": 0.0})
    new = run({"a.py::t": 2.0, "b.py::t": 5.0}, {"a.py::u": 2.0, "b.py::u": 5.0})
    assert slower(old, new) == []


def test_shared_fixtures_and_a_first_import_are_not_the_test_s_own_time():
    def alone(seconds, **marks):
        result = Result("t", "cpu", "", "", "passed", {}, (attempt("p", seconds=seconds, **marks),))
        return snapshot_of(Setting("cpu", ""), [result])

    assert slower(alone(0.05), alone(3, shared_seconds=2.9)) == []
    assert slower(alone(0.05), alone(3, shared_seconds=1.0)) == ["t"]
    assert slower(alone(0.05), alone(3, imported=True)) == []
    assert slower(alone(0.5, imported=True), alone(3, imported=True)) == ["t"]
