"""`modtests absorb`."""

import datetime
from pathlib import Path

import click

from modtests.cli import options
from modtests.cli.output import say
from modtests_ci.history import exchange
from modtests_ci.records.bulk import without_gc
from modtests_ci.records.summary import EXIT_CODES
from modtests_ci.text import one_line, writable
from modtests_ci.wording import plural


@click.command(short_help="Add other runs' records to the history.")
@click.argument(
    "paths", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="PATH..."
)
@click.option(
    "--branch",
    metavar="NAME",
    help="Count the runs for this branch, and never for the default branch, whatever their "
    "records say.",
)
@click.option(
    "--untrusted",
    is_flag=True,
    help="Treat the runs as untrusted, like those of a fork. Only the names of their flaky tests "
    "are kept, as suspects for `modtests flaky`.",
)
@options.history
@without_gc()
def absorb(paths: tuple[Path, ...], branch: str | None, untrusted: bool, history: Path) -> int:
    """Add runs that were merged elsewhere to the history.

    Each PATH is a record that `modtests merge --history-record` wrote, a folder that holds such
    records, or another history file. You can add them in any order, and more than once. The exit
    status is 3 if a file had to be left out.
    """
    name = branch and writable(branch)
    done = exchange.absorb(history, paths, datetime.date.today(), branch=name, untrusted=untrusted)
    for fault in done.faults:
        say(one_line(fault))
    known = f", which had {done.known:,} more already" if done.known else ""
    click.echo(f"Added {plural(done.added, 'run')} to the history{known}.")
    return EXIT_CODES["incomplete" if done.faults else "passed"]
