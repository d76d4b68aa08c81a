"""What holds for any suite, on any machine, in any order of failures, crashes and exits."""

import itertools
import math
import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modtests_ci.records.plan import FAILURE_BUDGET
from modtests_ci.run.replay import Replay
from modtests_ci.run.schedule.device import MOST_FAILED_STARTS
from modtests_ci.run.schedule.scheduler import Scheduler
from tests.modtests_ci.run.schedule.simulation import Simulation, World

FAULTS = ("failed", "hungry", "crashed")
often = settings(max_examples=150)


@st.composite
def worlds(
    draw, sizes=range(FAILURE_BUDGET + 1), failing=(0.0, 0.1, 0.5, 1.0), costs=(0.0, 1.0, 60.0)
):
    seed, rate = draw(st.integers(0, 2**32)), draw(st.sampled_from(failing))
    chance = random.Random(seed)
    tests = [f"t{n}" for n in range(draw(st.sampled_from(sizes)))]

    def some(values):
        part = draw(st.sampled_from((0.0, 0.2, 1.0)))
        return {test: chance.choice(values) for test in tests if chance.random() < part}

    return World(
        fates={
            test: chance.choices(FAULTS, k=chance.randint(1, 4)) if chance.random() < rate else []
            for test in tests
        },
        workers=draw(st.integers(1, 6)),
        devices=tuple("abcd"[: draw(st.integers(0, 4))]),
        retries=draw(st.integers(0, 3)),
        seconds=some((0.0, 0.001, 1.0, 100.0)),
        groups=some(("t0", "port")),
        needs=some((2, 3)),
        cost=draw(st.sampled_from(costs)),
        exclusive=frozenset(some((True,))),
        seed=seed,
    )


def owed(world):
    return {test: [*fates, "passed"][: world.retries + 1] for test, fates in world.fates.items()}


def fates(run):
    return {test: [step.fate for step in run.of(test)] for test in run.world.fates}


def retries(run):
    return [pair for test in run.world.fates for pair in itertools.pairwise(run.of(test))]


@often
@given(worlds())
def test_every_test_runs_until_it_passes_or_has_had_its_retries(world):
    assert fates(Simulation(world)) == owed(world)


@often
@given(worlds(), st.floats(0, 1))
def test_a_resume_at_any_point_ends_with_the_same_attempts(world, part):
    steps = Simulation(world).steps
    assert fates(Simulation(world, earlier=steps[: round(part * len(steps))])) == owed(world)


@often
@given(worlds(costs=[0.0]))
def test_where_workers_cost_nothing_a_failure_is_its_workers_last_and_a_retry_its_only_test(world):
    run = Simulation(replace(world, groups={}))
    earlier = [step for each in run.workers for step in each.steps[:-1] if step.purpose != "check"]
    assert all(step.fate == "passed" and step.run.following for step in earlier)
    for before, retry in retries(run):
        assert retry.worker.steps == [retry]
        assert retry.run.seed == before.run.seed


@often
@given(worlds())
def test_the_first_retry_is_in_another_worker_and_no_flaky_test_passes_for_a_victim(world):
    run = Simulation(world)
    for first, second, *_ in (steps for test in world.fates if len(steps := run.of(test)) > 1):
        assert first.worker is not second.worker
    assert not run.scheduler.victims


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("failing", [range(5, 300, 10), range(100, 130)], ids=["apart", "in-a-row"])
def test_30_failures_behind_a_dear_fixture_take_few_workers(workers, retries, failing):
    fates = {f"t{n}": ["failed"] * 3 * (n in failing) for n in range(300)}
    seconds = dict.fromkeys(fates, 0.001)
    run = Simulation(World(fates, workers, retries=retries, seconds=seconds, cost=3.3))
    assert len(run.workers) <= 10
    assert sum(step.kept for step in run.steps) == 300 + 30 * retries


@settings(max_examples=60)
@given(
    st.sets(st.integers(0, 299), max_size=10),
    st.sets(st.integers(0, 299), min_size=1, max_size=8),
    st.sampled_from([1, 2, 7]),
    st.integers(1, 3),
    st.integers(0, 2),
)
def test_poison_makes_no_victim_however_dear_a_worker_is(plain, poisoners, every, workers, retries):
    """Poison that spares most tests may go unnoticed when there is more than one source of it."""
    poisoners = poisoners if every == 1 else {min(poisoners)}
    fates = {f"t{n}": ["failed"] * 9 * (n in plain) for n in range(300)}
    fates |= {f"t{n}": ["poisons"] * 9 for n in poisoners}
    healthy = [test for test, fate in fates.items() if not fate]
    world = World(fates, workers, retries=retries, cost=600.0, sensitive={*healthy[::every]})
    run = Simulation(world)
    cleared = {victim.test for victim in run.scheduler.victims}
    assert {step.test for step in run.steps if step.kept and step.fate == "poisoned"} == cleared
    assert run.scheduler.failures.standing == fates.keys() - {*healthy}


@settings(max_examples=50)
@given(worlds(sizes=range(2 * FAILURE_BUDGET, 200), failing=(0.9, 1.0), costs=[0.0]))
def test_past_the_budget_every_test_still_runs_and_no_retry_is_started(world):
    run = Simulation(replace(world, groups={}))
    assert run.scheduler.failures.over_budget
    assert {step.test for step in run.steps} == set(world.fates)
    failures = [steps[0] for test in world.fates if (steps := run.of(test))[0].fate != "passed"]
    spent = sorted(step.ended for step in failures)[FAILURE_BUDGET]
    assert all(retry.worker.born < spent for _, retry in retries(run))


@often
@given(worlds(), st.integers(1, 5))
def test_maxfail_stops_only_for_failures_that_have_had_their_retries(world, maxfail):
    run = Simulation(replace(world, maxfail=maxfail))
    ran = {test: seen for test, seen in fates(run).items() if seen}
    assert ran == {test: owed(world)[test] for test in ran}
    failed = sum(seen[-1] != "passed" for seen in ran.values())
    assert failed < maxfail + world.workers
    assert failed >= maxfail or len(ran) == len(world.fates)


@pytest.mark.parametrize("groups", [False, True])
@pytest.mark.parametrize(
    ("dying", "stops"), [(range(1000), True), (range(9, 1000), True), (range(30), False)]
)
def test_a_shard_stops_when_all_that_is_left_would_die(dying, stops, groups):
    fates = {f"t{n}": ["crashed"] * (n in dying) for n in range(1000)}
    files = {test: f"file{n // 100}" for n, test in enumerate(fates) if groups}
    run = Simulation(World(fates, retries=0, groups=files))
    assert (run.scheduler.endless_death is not None) == stops
    assert len(run.workers) < 25 if stops else len({step.test for step in run.steps}) == 1000


@often
@given(worlds())
def test_a_test_always_follows_the_earlier_ones_of_its_group_that_kill_no_worker(world):
    for worker in Simulation(world).workers:
        for place, step in enumerate(worker.steps):
            earlier = itertools.takewhile(step.test.__ne__, world.groups)
            needed = {t for t in earlier if world.groups[t] == world.groups.get(step.test)}
            safe = {test for test in needed if "crashed" not in world.fates[test]}
            assert safe <= {each.test for each in worker.steps[:place]}


@pytest.mark.parametrize(("budget", "failing", "attempts"), [(40, 40, 3), (40, 41, 1), (0, 99, 3)])
def test_the_budget_counts_tests_and_not_attempts(budget, failing, attempts):
    run = Simulation(World({f"t{n}": ["failed"] * 3 for n in range(failing)}, 1, budget=budget))
    assert set(Counter(step.test for step in run.steps).values()) == {attempts}


@settings(max_examples=50)
@given(worlds(), st.floats(0, 1))
def test_a_missing_operator_changes_nothing_for_the_other_tests_even_across_a_resume(world, part):
    lacking = {f"op{n}": ["lacks"] for n in range(2 * FAILURE_BUDGET)}
    mixed = [*world.fates.items(), *lacking.items()]
    random.Random(world.seed).shuffle(mixed)
    both = replace(world, fates=dict(mixed), groups={})
    steps = Simulation(both).steps
    run = Simulation(both, earlier=steps[: round(part * len(steps))])
    assert fates(run) == owed(world) | lacking
    assert run.scheduler.failures.standing >= lacking.keys()


def test_a_missing_operator_keeps_its_worker_makes_no_suspect_and_counts_for_maxfail():
    world = World({f"t{n}": ["lacks"] for n in range(99)} | {"last": ["failed"]}, 1, retries=0)
    run = Simulation(world)
    assert (len(run.workers), len(run.steps)) == (1, 100)
    assert len(Simulation(replace(world, maxfail=7)).steps) == 7


def test_a_retry_that_meets_a_missing_operator_is_the_last():
    assert fates(Simulation(World({"t": ["failed", "lacks"]}))) == {"t": ["failed", "lacks"]}


@often
@given(worlds())
def test_the_tests_of_a_group_never_overlap_and_share_a_worker_unless_it_is_lost(world):
    run = Simulation(world)
    for group in set(world.groups.values()):
        steps = [step for step in run.steps if world.groups.get(step.test) == group]
        assert all(this.ended <= then.began for this, then in itertools.pairwise(steps))
    calm = Simulation(replace(world, fates=dict.fromkeys(world.fates, ()), seed=None))
    homes = {(world.groups[s.test], s.worker.name) for s in calm.steps if s.test in world.groups}
    assert len(homes) == len(set(world.groups.values()))


@often
@given(worlds())
def test_workers_and_devices_are_never_overbooked(world):
    run = Simulation(world)
    assert len({worker.name for worker in run.workers}) == len(run.workers)
    for worker in run.workers:
        alive = [each for each in run.workers if each.born <= worker.born < each.died]
        load = Counter(device for each in alive for device in each.devices)
        assert len(alive) <= world.workers
        assert set(load) <= set(world.devices or [""])
        assert max(load.values()) <= math.ceil(world.workers / max(1, len(world.devices)))


@often
@given(worlds())
def test_a_test_has_the_devices_it_needs_and_shares_neither_those_nor_a_hungry_retrys(world):
    run = Simulation(world)
    for step in run.steps:
        width = min(world.needs.get(step.test, 1), max(1, len(world.devices)))
        seen = len(set(step.worker.devices))
        assert seen >= width if step.test in world.groups else seen == width
    alone = [retry.worker for before, retry in retries(run) if before.fate == "hungry"]
    for worker in alone + [each for each in run.workers if len(each.devices) > 1]:
        neighbours = filter(worker.lives_beside, run.workers)
        assert not any(set(each.devices) & set(worker.devices) for each in neighbours)


def neighbours_of_exclusive_tests(run):
    steps = (step for step in run.steps if step.test in run.world.exclusive)
    return [
        (step, other)
        for step in steps
        for other in run.workers
        if other is not step.worker and {*other.devices} & {*step.worker.devices}
        if other.born < step.ended and step.began < other.died
    ]


@often
@given(worlds(), st.data())
def test_an_exclusive_test_never_has_a_neighbour_in_a_run_a_resume_or_a_replay(world, data):
    run = Simulation(world)
    assert not neighbours_of_exclusive_tests(run)
    earlier = run.steps[: data.draw(st.integers(0, len(run.steps)))]
    resumed = Simulation(world, earlier=earlier)
    del resumed.steps[: len(earlier)]
    assert not neighbours_of_exclusive_tests(resumed)
    replays = tuple(Replay((test,), 0) for test in list(world.fates)[:8])
    assert not neighbours_of_exclusive_tests(Simulation(replace(world, replays=replays)))


def test_exclusive_tests_share_a_worker_on_each_device_and_leave_the_others_theirs():
    fates = {f"t{n}": [] for n in range(40)}
    world = World(fates, workers=4, devices=("a", "b"), exclusive=frozenset([*fates][::5]))
    run = Simulation(world)
    assert (len(run.workers), run.now) == (4 + 2, 32 / 4 + 8 / 2)
    unmarked = Simulation(replace(world, exclusive=frozenset()))
    unmarked.world = world
    assert neighbours_of_exclusive_tests(unmarked)


@often
@given(worlds())
def test_a_retry_moves_to_other_devices_where_there_are_enough(world):
    for before, retry in retries(Simulation(replace(world, cost=0.0, groups={}))):
        was, now = set(before.worker.devices), set(retry.worker.devices)
        assert not was & now or len(world.devices) < len(was) + len(now)


@given(st.integers(1, 6), st.integers(1, 4), st.data())
def test_a_replacement_gets_the_device_that_its_predecessor_left(workers, devices, data):
    scheduler = Scheduler(workers=workers, devices="abcd"[:devices], retries=0, seed=0, expected=99)
    scheduler.fill_slots()
    for _ in range(10):
        slot = scheduler.slots[data.draw(st.sampled_from(sorted(scheduler.slots)))]
        scheduler.leave(slot.name)
        assert [each.devices for each in scheduler.fill_slots()] == [slot.devices]


@often
@given(worlds(sizes=range(1, 8)), st.data())
def test_each_replay_runs_as_given_on_workers_of_its_own(world, data):
    orders = st.lists(st.lists(st.sampled_from(sorted(world.fates)), min_size=1), min_size=1)
    replays = tuple(Replay(tuple(tests), seed) for seed, tests in enumerate(data.draw(orders)))
    run = Simulation(replace(world, replays=replays))
    for replay in replays:
        assert (
            tuple(s.test for s in run.steps if s.kept and s.run.seed == replay.seed) == replay.tests
        )
    assert all(len({step.run.seed for step in each.steps}) <= 1 for each in run.workers)


def test_workers_that_cannot_start_are_given_up():
    scheduler = Scheduler(workers=1, devices=(), retries=0, seed=0, expected=5)
    for _ in range(MOST_FAILED_STARTS):
        (slot,) = scheduler.fill_slots()
        scheduler.leave(slot.name, failed_to_start=True)
    assert scheduler.fill_slots() == []
