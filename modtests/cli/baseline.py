"""`modtests baseline`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from modtests.cli import options
from modtests.cli.output import say
from modtests_ci.baseline.evidence import Evidence, is_coverable
from modtests_ci.baseline.file import find_baseline, read_baseline, write_baseline
from modtests_ci.baseline.update import Update, name, unsought, update
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from modtests_ci.merge import merge
from modtests_ci.records.formats import decode
from modtests_ci.records.summary import EXIT_CODES, SUMMARY_FILE, Result, Summary
from modtests_ci.text import clip, inert, one_line
from modtests_ci.wording import listed, plural

_LISTED = 10


@click.command(short_help="Accept the last run's failures, so that only new ones are red.")
@click.option(
    "--keep", is_flag=True, help="Only add entries, and keep those whose tests no longer fail."
)
@options.recorded
def baseline(keep: bool, out: Path) -> int:
    """Write the last run's failures to modtests-baseline.toml, so that later runs count them as
    xfailed.

    Entries whose tests no longer fail are dropped. Entries whose tests did not run are kept, and so
    are the reasons that you wrote. The exit status is 1 if a failure is left that no baseline can
    cover, such as a crash, and 3 if the run was incomplete.
    """
    path = find_baseline(Path.cwd())
    old, summary = read_baseline(path), _last_run(out)
    evidence = Evidence(summary, old, path.parent)
    changes = update(old, evidence, keep)
    is_new = changes.entries != old or not path.exists()
    if is_new:
        write_baseline(changes.entries, path)
    for line in _told(changes, f"{'Wrote' if is_new else 'Nothing changes in'} {path}"):
        click.echo(inert(one_line(line)))
    left = [test for test in summary.tests if test.outcome == "failed" and not is_coverable(test)]
    for line in (*(() if keep else unsought(old, evidence)), *_left_out(summary, left)):
        say(one_line(line))
    if left or any(error.verdict == "failed" for error in summary.errors):
        return EXIT_CODES["failed"]
    return EXIT_CODES["incomplete" if summary.errors or summary.counts.missing else "passed"]


def _last_run(folder: Path) -> Summary:
    """A CI's report has no journals, and its shards have no summary."""
    file = folder if folder.name == SUMMARY_FILE else folder / SUMMARY_FILE
    if file.is_file():
        summary = decode(file.read_bytes(), Summary, file)
    else:
        summary = merge([folder], config=load_config(Path.cwd()))
    if not any(test.attempts for test in summary.tests):
        cause = "".join(f" {error.headline}" for error in summary.errors[:1])
        raise UsageError(
            f"{folder} holds no results.{cause} Run `modtests run` first, or name the folder of a "
            "run with --from."
        )
    return summary


def _told(changes: Update, outcome: str) -> Iterator[str]:
    for verb, entries in (("Added", changes.added), ("Dropped", changes.dropped)):
        yield from (f"{verb} {name(entry)}" for entry in entries[:_LISTED])
        if len(entries) > _LISTED:
            yield f"{verb} {len(entries) - _LISTED:,} more"
    counts = {
        "added": len(changes.added),
        "dropped": len(changes.dropped),
        "with more tests": changes.widened,
        "with fewer tests": changes.narrowed,
    }
    details = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    yield f"{outcome}: {plural(len(changes.entries), 'entry')}{details and f' ({details})'}."


def _left_out(summary: Summary, uncovered: Sequence[Result]) -> Iterator[str]:
    def some(tests: Sequence[Result]) -> str:
        return listed([clip(test.id, 200) for test in tests], 3)

    if bare := [test for test in uncovered if _lacks_findings(test)]:
        yield (
            f"Still red: {plural(len(bare), 'failure')} from a JUnit file or an earlier modtests, "
            f"which do not record the exception: {some(bare)}. Run those with this modtests, and "
            "repeat this command."
        )
    if uncovered := [test for test in uncovered if not _lacks_findings(test)]:
        yield (
            f"Still red: {plural(len(uncovered), 'failure')} without an exception to know it by, "
            f"such as a crash or a timeout: {some(uncovered)}. Fix, skip or quarantine those."
        )
    for error in summary.errors[:_LISTED]:
        yield f"No baseline covers an error outside the tests: {error.headline}"
    if summary.counts.missing:
        yield (
            f"The run has no result for {plural(summary.counts.missing, 'test')}. Their entries "
            "are kept. Complete the run, and repeat this command."
        )
    if flaky := [test for test in summary.tests if test.outcome == "flaky"]:
        yield f"Not added: {plural(len(flaky), 'flaky test')}, {some(flaky)}. Use the quarantine."


def _lacks_findings(test: Result) -> bool:
    return test.last_failure.outcome in ("failed", "error") and not test.last_failure.findings
