"""`modtests run`."""

import re
from pathlib import Path
from typing import Any

import click

from modtests.cli import options
from modtests.cli.machine import examine_machine
from modtests.cli.output import conclude, say
from modtests.cli.plan import PlanOptions, plan_run
from modtests.cli.shard import execute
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


@click.command(short_help="Plan, run every shard here, and merge.")
@options.planning
@click.option(
    "--shard",
    "part",
    default="",
    callback=_part,
    metavar="2/4",
    help="Run one shard alone, of a plan on which all machines agree.",
)
@options.machine
@options.explain
@options.fail_on_flaky
@options.out
def run(
    part: tuple[int, int] | None,
    workers: int | None,
    devices: tuple[str, ...],
    cold: bool,
    explain: bool,
    fail_on_flaky: bool,
    out: Path,
    **planning: Any,
) -> int:
    """Run what pytest would: plan, run every shard on this machine, and merge one summary."""
    given = PlanOptions(**planning)
    if part:
        _refuse_conflicts(given, total=part[1])
    only = f"{given.backends[0].name}-{part[0]}" if part else None
    revision = detect_revision(Path.cwd(), given.commit)
    folder = RunFolder(out)
    try:
        machines = {
            backend.name: examine_machine(backend, revision, workers, devices, cold)
            for backend in given.backends
        }
        say(f"Collecting the tests for {', '.join(machines)}")
        resources = [machine.resources for machine in machines.values()]
        plan = plan_run(given, resources, revision, agreed=part[1] if part else None)
    except KeyboardInterrupt:
        folder.clear(say)
        return conclude(merge([], problems=["The run was interrupted while it was planned."]), out)

    folder.begin(plan, say)
    problems = []
    try:
        for shard in [plan.shard(only)] if only else plan.shards:
            execute(plan, shard.id, folder, machines[shard.backend], explain=explain)
    except KeyboardInterrupt:
        problems.append("The run was interrupted.")
    summary = merge(
        folder.records(),
        config=load_config(Path.cwd()),
        history=given.history,
        fail_on_flaky=fail_on_flaky,
        only_shard=only,
        problems=problems,
    )
    return conclude(summary, out)


def _refuse_conflicts(given: PlanOptions, total: int) -> None:
    if len(given.backends) > 1:
        raise UsageError("--shard runs a shard of one backend. Name that one with --backend.")
    if options.typed("target_minutes") or (options.typed("shards") and given.shards != total):
        raise UsageError(
            f"--shard already says that there are {total} shards. "
            "Leave out --shards and --target-minutes."
        )
