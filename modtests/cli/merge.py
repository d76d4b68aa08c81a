"""`modtests merge`."""

from pathlib import Path

import click

import modtests_ci.merge
from modtests.cli import options
from modtests.cli.output import conclude
from modtests_ci.baseline.file import find_baseline
from modtests_ci.config import load_config
from modtests_ci.report import publish_to_github
from modtests_ci.revision import detect_revision


@click.command(short_help="Merge results into one summary.")
@click.argument("paths", nargs=-1, metavar="[PATH...]")
@options.fail_on_flaky
@click.option(
    "--backend",
    "label",
    default="cpu",
    metavar="NAME",
    help="The backend to record for the tests of JUnit files that name none.",
)
@options.variant
@click.option(
    "--problem",
    multiple=True,
    metavar="TEXT",
    help="Report a problem that the files cannot show, such as a job that never started. The run "
    "then cannot pass. May be repeated.",
)
@click.option(
    "--github",
    is_flag=True,
    help="In GitHub Actions, also write a step summary, annotations, step outputs and the text "
    "of a pull request comment.",
)
@options.history
@click.option(
    "--history-record",
    is_flag=True,
    help="Also write a small record of this run into the results folder, which `modtests absorb` "
    "can add to any history.",
)
@options.commit
@options.out
def merge(
    paths: tuple[str, ...],
    fail_on_flaky: bool,
    label: str,
    variant: str,
    problem: tuple[str, ...],
    github: bool,
    history: Path,
    history_record: bool,
    commit: str | None,
    out: Path,
) -> int:
    """Merge the results of shards, and JUnit files of any test runner, into one summary.

    Each PATH is a folder, a file or a glob. Without one, the results folder is merged. The command
    writes junit.xml, summary.md, summary.json and report.html into the results folder, and adds the
    run to the history.
    """
    summary = modtests_ci.merge.merge(
        paths or [out],
        config=load_config(Path.cwd()),
        baseline=find_baseline(Path.cwd()),
        history=history,
        record_in=out if history_record else None,
        revision=detect_revision(Path.cwd(), commit),
        commit=commit or "",
        fail_on_flaky=fail_on_flaky,
        backend=label.casefold(),
        variant=variant,
        problems=problem,
    )
    status = conclude(summary, out)
    if github:
        publish_to_github(summary, out)
    return status
