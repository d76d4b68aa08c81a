"""`modtests run`."""

import contextlib
import re
import tempfile
from pathlib import Path
from typing import Any

import click

from modtests.cli import options
from modtests.cli.machine import examine_machine
from modtests.cli.output import conclude, say
from modtests.cli.plan import PlanOptions, plan_run
from modtests.cli.shard import execute, show_slowest
from modtests_ci.baseline.file import find_baseline
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from modtests_ci.folder import RunFolder
from modtests_ci.merge import merge
from modtests_ci.revision import detect_revision


def _part(_context: click.Context, _option: click.Parameter, text: str) -> tuple[int, int] | None:
    if not text:
        return None
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"there is no shard {text}: shards count from 1, as in 1/4.")
    return int(found[1]), int(found[2])


@click.command(
    cls=options.TakesPytestArgs, short_help="Run the tests on this machine and write a summary."
)
@options.planning
@click.option(
    "--shard",
    "part",
    default="",
    callback=_part,
    metavar="K/N",
    show_default=False,
    help="Run only shard K of N, as in 2/4. The plan then ignores the history, so that every "
    "machine makes the same one.",
)
@click.option(
    "--lf",
    "--last-failed",
    "last_failed",
    is_flag=True,
    help="Run only the tests that failed last time.",
)
@click.option(
    "--durations",
    cls=options.Bounded,
    type=click.IntRange(min=0),
    metavar="N",
    help="List the N slowest tests, or all of them if N is 0.",
)
@options.machine
@options.explain
@options.fail_on_flaky
@options.out
def run(
    part: tuple[int, int] | None,
    last_failed: bool,
    durations: int | None,
    workers: int | None,
    devices: tuple[str, ...],
    cold: bool,
    explain: bool,
    fail_on_flaky: bool,
    out: Path,
    **planning: Any,
) -> int:
    """Plan a run, run all its shards on this machine, and merge their results into one summary.

    PYTEST_ARGS are passed on to pytest, and choose the tests as they would for `python -m pytest`.
    """
    planning["pytest_args"] += ("--lf",) * last_failed
    given, folder = PlanOptions(**planning), RunFolder(out)
    with folder.take_over(), contextlib.ExitStack() as stack:
        if part:
            _refuse_conflicts(given, total=part[1])
        only = f"{given.backends[0].name}-{part[0]}" if part else None
        try:
            revision = detect_revision(Path.cwd(), given.commit)
            machines = {
                backend.name: examine_machine(backend, revision, workers, devices, cold)
                for backend in given.backends
            }
            say(f"Collecting the tests for {', '.join(machines)}")
            resources = [machine.resources for machine in machines.values()]
            plan = plan_run(given, resources, revision, out, agreed=part[1] if part else None)
        except KeyboardInterrupt:
            problem = "The run was interrupted while it was planned."
            return conclude(merge([], problems=[problem]), out)

        if plan.errors and not any(shard.tests for shard in plan.shards) and folder.records():
            say(f"No test was collected, so the older run's plan and shards stay in {out}.")
            folder = RunFolder(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        folder.begin(plan, say)
        problems = []
        failures: dict[str, int] = {}  # By backend where it has a limit of its own.
        try:
            for shard in [plan.shard(only)] if only else plan.shards:
                machine = machines[shard.backend]
                count = shard.backend if shard.backend in plan.own_maxfail else ""
                earlier = failures.get(count, 0) if failures else None
                here = execute(plan, shard.id, folder, machine, explain, earlier_failures=earlier)
                failures[count] = (earlier or 0) + here
        except KeyboardInterrupt:
            problems.append("The run was interrupted.")
        summary = merge(
            folder.records(),
            config=load_config(Path.cwd()),
            baseline=find_baseline(Path.cwd()),
            history=given.history,
            fail_on_flaky=fail_on_flaky,
            only_shard=only,
            problems=problems,
        )
        show_slowest(summary, plan.durations if durations is None else durations)
        return conclude(summary, out)


def _refuse_conflicts(given: PlanOptions, total: int) -> None:
    if len(given.backends) > 1:
        raise UsageError("--shard runs a shard of one backend. Name that one with --backend.")
    if options.typed("target_minutes") or (options.typed("shards") and given.shards != total):
        raise UsageError(
            f"--shard already says that there are {total} shards. "
            "Leave out --shards and --target-minutes."
        )
