"""`modtests shard`."""

import contextlib
from pathlib import Path

import click
import msgspec

from modtests.cli import options
from modtests.cli.machine import Machine, examine_machine, planned_backend
from modtests.cli.output import say, show_summary
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from modtests_ci.folder import SHARD_JUNIT, RunFolder
from modtests_ci.merge import merge
from modtests_ci.records.journal import JOURNAL_FILE, read_journal
from modtests_ci.records.plan import Plan, Revision, read_plan
from modtests_ci.records.summary import EXIT_CODES, Summary
from modtests_ci.report import write_junit
from modtests_ci.rerun.experiments import explain_flaky
from modtests_ci.revision import detect_revision, is_same_code, job_attempt
from modtests_ci.run.shard import run_shard
from modtests_ci.text import clip, inert, one_line


@click.command(short_help="Run one shard of a plan.")
@click.argument("id")
@click.option(
    "--resume",
    is_flag=True,
    help="Keep the results that the shard already has, and run only what is left.",
)
@options.machine
@options.planned_limits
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
    """Run one shard of the plan in the results folder.

    ID is the shard's name, such as cuda-3. Its results go to shards/ID/ in the results folder. The
    exit status covers this shard alone.
    """
    folder = RunFolder(out)
    overrides = {name: value for name, value in limits.items() if options.typed(name)}
    plan = msgspec.structs.replace(read_plan(folder.plan), **overrides)
    if "maxfail" in overrides:
        plan = msgspec.structs.replace(plan, own_maxfail={})
    chosen = plan.shard(id)
    with folder.take_over(chosen.id):
        revision = detect_revision(Path.cwd(), commit)
        backend = planned_backend(chosen.backend, plan)
        machine = examine_machine(backend, revision, workers, devices, cold)
        resume = resume and _can_resume(folder.shard(chosen.id) / JOURNAL_FILE, revision)
        with contextlib.suppress(KeyboardInterrupt):
            execute(plan, chosen.id, folder, machine, explain, resume=resume)
        summary = _summarise(folder, chosen.id, fail_on_flaky)
    show_slowest(summary, plan.durations)
    show_summary(summary, None)
    return EXIT_CODES[summary.verdict]


def execute(
    plan: Plan,
    id: str,
    run: RunFolder,
    machine: Machine,
    explain: bool,
    *,
    resume: bool = False,
    earlier_failures: int | None = None,
) -> int:
    """Run one shard and write its JUnit. Returns how many tests failed.

    An interrupt is raised again once that is done.
    """
    folder = run.shard(id)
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
        earlier_failures=earlier_failures,
        quarantine=load_config(Path.cwd()).quarantine,
    )
    summary = _summarise(run, id)
    write_junit(summary, folder / SHARD_JUNIT)
    if interrupted:
        raise KeyboardInterrupt
    if explain:
        explain_flaky(plan, id, folder, machine.resources, say)
    return summary.counts.failed


def show_slowest(summary: Summary, count: int | None) -> None:
    """Each by its longest attempt, with its fixtures; all of them for 0."""
    if count is None:
        return
    times = ((max(a.seconds for a in t.attempts), t) for t in summary.tests if t.attempts)
    click.echo("Slowest tests:")
    for seconds, test in sorted(times, key=lambda each: -each[0])[: count or None]:
        click.echo(inert(f"{seconds:8.2f}s {test.shard} {one_line(clip(test.id, 300))}"))


def _can_resume(journal: Path, revision: Revision) -> bool:
    try:
        started = read_journal(journal).started
    except UsageError:
        return journal.exists()  # The runner takes up half a line, or says what is wrong.
    if not (same := is_same_code(started.environment.revision, revision, started.time, Path.cwd())):
        say(f"The code has changed since {started.shard} began, so all of its tests run again.")
    return same


def _summarise(run: RunFolder, id: str, fail_on_flaky: bool = False) -> Summary:
    return merge(
        [run.plan, run.shard(id) / JOURNAL_FILE],
        config=load_config(Path.cwd()),
        fail_on_flaky=fail_on_flaky,
        only_shard=id,
    )
