"""A sick device costs no test, and bad tests cost no device."""

import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.modtests_ci.run.schedule.simulation import FATAL, Sickness, Simulation, World
from tests.modtests_ci.run.schedule.test_scheduler import (
    fates,
    neighbours_of_exclusive_tests,
    owed,
    worlds,
)

WAYS = (*FATAL, "garbled", "unstartable")
TESTS = [f"t{n}" for n in range(120)]
often = settings(max_examples=25)


@st.composite
def machines(draw, healthy=(1, 2), onsets=(0, 0, 1, 20)):
    """With one or two sick devices, and tests that all pass."""
    sicknesses = st.builds(Sickness, st.sampled_from(WAYS), st.sampled_from(onsets))
    sick = dict(zip("xy", draw(st.lists(sicknesses, min_size=1, max_size=2)), strict=False))
    devices = draw(st.permutations([*sick, *"ab"[: draw(st.sampled_from(healthy))]]))
    size = draw(st.sampled_from([0, 0, 5, 40]))
    return World(
        dict.fromkeys(TESTS, ()),
        workers=draw(st.integers(1, 3 * len(devices))),
        devices=tuple(devices),
        retries=draw(st.integers(0, 2)),
        groups={test: f"file{n // size}" for n, test in enumerate(TESTS) if size},
        exclusive=frozenset(TESTS[:: draw(st.sampled_from([1, 7]))] * draw(st.booleans())),
        cost=draw(st.sampled_from([0.0, 60.0])),
        sick=sick,
        leaky=draw(st.booleans()),
        seed=draw(st.integers(0, 2**32)),
    )


@often
@given(machines(), st.sampled_from([None, None, 3]))
def test_no_test_keeps_a_failure_that_a_sick_device_gave_it(world, maxfail):
    run = Simulation(replace(world, maxfail=maxfail))
    alone = {world.groups.get(test, test): test for test in reversed(TESTS)}.values()
    if maxfail and not any(step.fate == "passed" and step.test in alone for step in run.steps):
        return  # Only a test that has passed, and needs no other, can speak against a device.
    assert fates(run) == {test: ["passed"] for test in TESTS}
    harmful = {step.worker.devices[0] for step in run.steps if step.by_device}
    assert harmful <= run.removed <= world.sick.keys()
    assert not run.scheduler.failures.standing
    assert not neighbours_of_exclusive_tests(run)


@often
@given(machines(), st.data())
def test_a_test_that_fails_everywhere_stays_red_beside_a_sick_device(world, data):
    bad = data.draw(st.dictionaries(st.sampled_from(TESTS), st.sampled_from(["failed", "crashed"])))
    world = replace(world, fates=world.fates | {test: [fate] * 9 for test, fate in bad.items()})
    run = Simulation(world)
    assert fates(run) == owed(world)
    assert run.scheduler.failures.standing == bad.keys()
    assert run.removed <= world.sick.keys()


@often
@given(worlds(sizes=(5, 40, 100), failing=(0.1, 0.5, 0.9)))
def test_failing_and_flaky_tests_take_no_device_out(world):
    assert not Simulation(replace(world, devices=("a", "b", "c"))).removed


def test_a_flaky_failure_from_before_the_sickness_is_kept():
    tests = dict.fromkeys(TESTS, ()) | {"t1": ["crashed"]}
    run = Simulation(World(tests, 1, ("x", "a"), retries=0, sick={"x": Sickness("crashed", 9)}))
    assert run.removed == {"x"}
    assert run.scheduler.failures.standing == {"t1"}


@pytest.mark.parametrize("way", WAYS)
def test_a_sick_device_is_spared_all_but_a_few_tests(way):
    world = World(dict.fromkeys(TESTS, ()), 2, ("x", "a"), sick={"x": Sickness(way)})
    run = Simulation(world)
    assert sum(step.by_device for step in run.steps) <= (3 if way == "timeout" else 6)


@pytest.mark.parametrize(("spared", "out"), [(0.5, True), (0.97, False)])
@pytest.mark.parametrize("way", ["garbled", "crashed"])
@pytest.mark.parametrize("seed", range(4))
def test_a_device_that_also_passes_tests_goes_out_only_if_it_fails_many(seed, way, spared, out):
    spares = frozenset(random.Random(seed).sample(TESTS, round(spared * len(TESTS))))
    world = World(dict.fromkeys(TESTS, ()), 2, ("x", "a"), retries=0)
    run = Simulation(replace(world, sick={"x": Sickness(way, spares=spares)}))
    assert run.removed == ({"x"} if out else set())
    harmed = {step.test for step in run.steps if step.by_device and step.kept}
    assert run.scheduler.failures.standing == (set() if out else harmed)


def test_controls_that_pass_only_once_take_no_healthy_device_out():
    tests = dict.fromkeys(TESTS, ("passed", "failed")) | {t: ["crashed"] for t in TESTS[20:40]}
    run = Simulation(World(tests, 2, ("a", "b"), retries=0))
    assert not run.removed
    assert run.scheduler.failures.standing == set(TESTS[20:40])


def test_a_run_of_real_failures_costs_few_examinations():
    tests = {f"t{n}": ["failed"] * 3 * (10 <= n < 400) for n in range(1000)}
    run = Simulation(World(tests, 2, ("a", "b"), cost=60.0))
    assert len({step.worker.name for step in run.steps if step.purpose == "check"}) <= 8


def test_examinations_whose_own_workers_fail_outside_the_tests_lead_to_no_more():
    tests = dict.fromkeys(TESTS, ("failed",))
    sick = dict.fromkeys("xy", Sickness("garbled"))
    run = Simulation(World(tests, 2, ("x", "y"), sick=sick, leaky=True))
    assert len({step.worker.name for step in run.steps if step.purpose == "check"}) <= 2
    assert run.scheduler.failures.standing == tests.keys()


@often
@given(machines(healthy=[0]))
def test_without_a_healthy_device_a_shard_ends_soon_and_is_not_green(world):
    sick = {name: each for name, each in world.sick.items() if each.fate != "garbled"}
    tests = dict.fromkeys((f"t{n}" for n in range(1000)), ())
    sick = sick or {"x": Sickness("crashed")}
    run = Simulation(replace(world, fates=tests, groups={}, devices=tuple(sick), sick=sick))
    assert len(run.workers) <= 30 + 3 * world.workers
    assert len({step.test for step in run.steps}) < len(tests)


@pytest.mark.parametrize(("devices", "runs"), [("xa", False), ("xab", True)])
def test_a_test_for_two_devices_runs_on_healthy_ones_or_has_no_result(devices, runs):
    world = World(dict.fromkeys(TESTS, ()), 3, tuple(devices), needs={"t7": 2})
    run = Simulation(replace(world, sick={"x": Sickness("crashed")}))
    assert [set(step.worker.devices) for step in run.of("t7")] == [{"a", "b"}] * runs
