"""`modtests rerun`."""

import contextlib
import itertools
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import msgspec

from modtests.cli import options
from modtests.cli.machine import Machine, examine_machine, planned_backend
from modtests.cli.output import conclude, say
from modtests.devices.presence import DeviceAbsent
from modtests_ci.backends import Backend
from modtests_ci.config import Config, load_config
from modtests_ci.errors import UsageError
from modtests_ci.folder import RunFolder
from modtests_ci.merge import merge
from modtests_ci.plan.collect import collect
from modtests_ci.plugin.setups import setup_of
from modtests_ci.records.plan import Plan, read_plan
from modtests_ci.records.summary import EXIT_CODES, Summary
from modtests_ci.rerun.choose import (
    Choice,
    choose,
    distinct,
    in_shard,
    move,
    plan_of,
    whole_id,
)
from modtests_ci.rerun.recorded import RecordedShard, beyond_failed, differences, load_records
from modtests_ci.revision import detect_revision
from modtests_ci.run.replay import Replay
from modtests_ci.run.shard import run_shard
from modtests_ci.text import short_id
from modtests_ci.wording import listed

_ASIDE = Path(".modtests", "reruns")


@click.command(short_help="Replay a shard, the failures or one test of a run.")
@options.source
@click.option(
    "--shard",
    metavar="ID",
    help="Replay this shard, with each worker's tests in their recorded order. With --failed or "
    "--test, look for the tests in this shard only.",
)
@click.option("--failed", is_flag=True, help="Replay each failed test alone, in a fresh process.")
@click.option(
    "--test",
    multiple=True,
    type=options.test_id,
    metavar="ID",
    help="Replay this test alone, in a fresh process. May be repeated.",
)
@click.option(
    "--repeat",
    cls=options.Bounded,
    type=click.IntRange(1, 100_000),
    default=1,
    metavar="N",
    help="Replay the chosen tests N times.",
)
@click.option(
    "--pdb",
    is_flag=True,
    help="Run in the foreground, and open the debugger at the first failure. No results are "
    "written.",
)
@click.option(
    "--backend",
    "instead",
    metavar="NAME",
    show_default="as recorded",
    help="Replay on this backend, such as cpu or sim.",
)
@options.recorded_variant
@click.option(
    "--seed",
    "other_seed",
    cls=options.Bounded,
    type=click.IntRange(0, 2**63 - 1),
    metavar="N",
    show_default="as recorded",
    help="Seed each test from N and the test's id.",
)
@options.machine
@options.out
def rerun(
    source: Path | None,
    shard: str | None,
    failed: bool,
    test: tuple[str, ...],
    repeat: int,
    pdb: bool,
    instead: str | None,
    recorded_variant: str | None,
    other_seed: int | None,
    workers: int | None,
    devices: tuple[str, ...],
    cold: bool,
    out: Path,
) -> int:
    """Replay tests of a recorded run, with the same order and seed.

    Choose the tests with --shard, --failed or --test. Nothing is retried, and one failed attempt
    makes the rerun fail. The results go to the folder of --out. If that folder holds the recorded
    run, they go to .modtests/reruns/ instead.
    """
    if not (shard or failed or test):
        raise UsageError("Say what to replay: --shard ID, --failed or --test ID.")
    source = source or out
    config = load_config(Path.cwd())
    records = in_shard(load_records(source, recorded_variant, say), shard)
    choices = choose(records, [whole_id(records, each) for each in test], failed)
    unreplayed = list(beyond_failed(records)) if failed or not choices else []
    for line in unreplayed:
        say(line)
    if not choices:
        say(_no_failure(records) if failed else "That shard has no test.")
        return EXIT_CODES["incomplete" if unreplayed else "passed"]
    backends = _backends(choices, config.find_backend(instead) if instead else None)
    if instead:
        choices = _on_backend(choices, *backends.values())
    machines = _machines(choices, backends, workers, devices, cold)
    setups = {name: setup_of(backend) for name, backend in backends.items()}
    plan = plan_of(choices, next(iter(machines.values())).environment.revision, setups)
    seed = plan.seed if other_seed is None else other_seed
    if pdb:
        return _debug(plan, choices, backends, seed, repeat)

    folder = RunFolder(_beside(source, choices[0].record.plan, out))
    with folder.take_over():
        folder.begin(plan, say)
        for choice, each in zip(choices, plan.shards, strict=True):
            machine = machines[choice.backend]
            folder.begin_shard(plan, each.id)
            if run_shard(
                plan,
                each.id,
                folder.shard(each.id),
                machine.resources,
                environment=machine.environment,
                replays=[Replay(order, seed) for order in choice.orders] * repeat,
            ):
                break
        # Without the quarantine: whoever replays a test wants to see it fail.
        summary = merge(folder.records(), config=Config(out=config.out), fail_on_flaky=True)
        status = conclude(summary if seed == plan.seed else _with_seed(summary, seed), folder.path)
    if summary.verdict == "passed" and seed == plan.seed:
        _point_to_explain(choices, options.again(source, shard=shard, variant=recorded_variant))
    return status


def _no_failure(records: Sequence[RecordedShard]) -> str:
    flaky = [test for record in records for test in record.having("flaky")]
    hint = f" --test replays a flaky one: {listed(flaky, 3)}." if flaky else ""
    return f"There is nothing to replay: no test failed.{hint}"


def _with_seed(summary: Summary, seed: int) -> Summary:
    """The plan keeps the recorded seed, for collection, so each command must name this one."""
    replace = msgspec.structs.replace
    tests = (replace(t, command=t.command and f"{t.command} --seed {seed}") for t in summary.tests)
    return replace(summary, seed=seed, tests=tuple(tests))


def _backends(choices: Sequence[Choice], instead: Backend | None) -> dict[str, Backend]:
    """By name. Only one that the run did not have takes its `args` and `env` from the project."""
    plans = {choice.backend: choice.record.plan for choice in choices}
    if instead:
        plan = plans.get(instead.name, choices[0].record.plan)
        if all(shard.backend != instead.name for shard in plan.shards):
            return {instead.name: instead}
        plans = {instead.name: plan}
    return {name: planned_backend(name, plan) for name, plan in plans.items()}


def _on_backend(choices: Sequence[Choice], target: Backend) -> list[Choice]:
    plan, backend = choices[0].record.plan, target.name
    there = collect(plan.selection, target, plan.seed, plan.timeout).tests
    moved = [move(choice, backend, target.device, there) for choice in choices]
    lost = sum(len(a.tests) - len(b.tests) for a, b in zip(choices, moved, strict=True))
    if not any(choice.orders for choice in moved):
        raise UsageError(
            f"None of these tests exists on {backend}. A check that needs a second device, "
            "such as cpu_gpu_parity, runs with --backend sim."
            + (f" The args of {backend} may leave them out." if target.args else "")
        )
    if lost:
        say(f"Left out, since they do not exist on {backend}: {lost} of the tests.")
    return distinct(moved)


def _machines(
    choices: Sequence[Choice],
    backends: Mapping[str, Backend],
    workers: int | None,
    devices: tuple[str, ...],
    cold: bool,
) -> dict[str, Machine]:
    """By backend. Says how they differ from the recorded ones."""
    revision = detect_revision(Path.cwd())
    try:
        machines = {
            name: examine_machine(backend, revision, workers, devices, cold)
            for name, backend in backends.items()
        }
    except DeviceAbsent as absence:
        raise UsageError(f"{absence} Or replay here with --backend cpu or --backend sim.") from None
    lines = (differences(c.record.environment, machines[c.backend].environment) for c in choices)
    for line in dict.fromkeys(itertools.chain.from_iterable(lines)):
        say(line)
    return machines


def _debug(
    plan: Plan, choices: Sequence[Choice], backends: Mapping[str, Backend], seed: int, repeat: int
) -> int:
    """One process after another, up to the first that fails."""
    from modtests_ci.rerun.foreground import debug  # It imports pytest.

    for choice in list(choices) * repeat:
        for order in choice.orders:
            if status := debug(plan, backends[choice.backend], order, seed):
                return 2 if status == 4 else 1
    return 0


def _beside(source: Path, recorded: Plan, out: Path) -> Path:
    """`out`, unless it holds the recorded run, or the run of which that is itself a rerun."""
    here, there = out.resolve(), source.resolve()
    taken = here.is_relative_to(there) or there.is_relative_to(here)
    if not taken and recorded.origin != recorded.id:
        with contextlib.suppress(UsageError):
            taken = read_plan(RunFolder(out).plan).id == recorded.origin
    if not taken:
        return out
    return next(path for n in itertools.count(1) if not (path := _ASIDE / str(n)).exists())


def _point_to_explain(choices: Sequence[Choice], where: Sequence[str]) -> None:
    for choice in choices:
        for test in choice.tests:
            if any(attempt.failed for attempt in choice.record.attempts.get(test, ())):
                command = shlex.join(["modtests", "explain", short_id(test), *where])
                say(
                    "The recorded failure did not show here. Unless you have fixed it, it may need "
                    f"the tests that ran before it, which --shard {choice.record.shard.id} "
                    f"replays, or bad luck. To find out:\n  {command}"
                )
                return
