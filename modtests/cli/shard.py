"""`modtests shard`."""

import contextlib
from pathlib import Path

import click
import msgspec

from modtests.cli import options
from modtests.cli.machine import Machine, examine_machine
from modtests.cli.output import say, show_summary
from modtests_ci.config import load_config
from modtests_ci.folder import SHARD_JUNIT, RunFolder
from modtests_ci.merge import merge
from modtests_ci.records.journal import JOURNAL_FILE
from modtests_ci.records.plan import Plan, read_plan
from modtests_ci.records.summary import EXIT_CODES, Summary
from modtests_ci.report import write_junit
from modtests_ci.rerun.experiments import explain_flaky
from modtests_ci.revision import detect_revision, job_attempt
from modtests_ci.run.shard import run_shard


@click.command(short_help="Run one shard of a plan.")
@click.argument("id")
@click.option("--resume", is_flag=True, help="Keep its results so far, and run what is left.")
@options.machine
@options.retries
@options.timeout
@options.explain
@options.fail_on_flaky
@options.commit
@options.out
def shard(
    id: str,
    resume: bool,
    workers: int | None,
    devices: tuple[str, ...],
    cold: bool,
    explain: bool,
    fail_on_flaky: bool,
    commit: str | None,
    out: Path,
    **limits: float,
) -> int:
    """Run shard ID of OUT/plan.json, such as cuda-3, into OUT/shards/ID/.

    --retries and --timeout are the plan's unless given. The exit status covers this shard alone.
    """
    folder = RunFolder(out)
    overrides = {name: value for name, value in limits.items() if options.typed(name)}
    plan = msgspec.structs.replace(read_plan(folder.plan), **overrides)
    chosen = plan.shard(id)
    revision = detect_revision(Path.cwd(), commit)
    backend = load_config(Path.cwd()).find_backend(chosen.backend)
    machine = examine_machine(backend, revision, workers, devices, cold)
    with contextlib.suppress(KeyboardInterrupt):
        execute(plan, chosen.id, folder, machine, explain=explain, resume=resume)
    summary = _summarise(folder, chosen.id, fail_on_flaky)
    show_summary(summary, None)
    return EXIT_CODES[summary.verdict]


def execute(
    plan: Plan, id: str, run: RunFolder, machine: Machine, *, explain: bool, resume: bool = False
) -> None:
    """Run one shard and write its JUnit. An interrupt is raised again once that is done."""
    folder = run.shard(id)
    resume = resume and (folder / JOURNAL_FILE).exists()
    if not resume:
        run.begin_shard(plan, id)
    interrupted = run_shard(
        plan,
        id,
        folder,
        machine.resources,
        environment=machine.environment,
        job_attempt=job_attempt(),
        resume=resume,
    )
    write_junit(_summarise(run, id), folder / SHARD_JUNIT)
    if interrupted:
        raise KeyboardInterrupt
    if explain:
        explain_flaky(plan, id, folder, machine.resources, say)


def _summarise(run: RunFolder, id: str, fail_on_flaky: bool = False) -> Summary:
    return merge(
        [run.plan, run.shard(id) / JOURNAL_FILE],
        config=load_config(Path.cwd()),
        fail_on_flaky=fail_on_flaky,
        only_shard=id,
    )
