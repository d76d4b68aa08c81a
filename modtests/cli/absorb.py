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
    help="They are of this branch, and not the default, whatever they say.",
)
@click.option(
    "--untrusted", is_flag=True, help="They are from a fork: keep only which tests were flaky."
)
@options.history
@without_gc()
def absorb(paths: tuple[Path, ...], branch: str | None, untrusted: bool, history: Path) -> int:
    """Add records, the folders that hold them, or other history files to the history.

    `modtests merge --history-record` writes a record. Neither order nor repetition matters. Exits
    with 3 if a path had to be left out.
    """
    name = branch and writable(branch)
    done = exchange.absorb(history, paths, datetime.date.today(), branch=name, untrusted=untrusted)
    for fault in done.faults:
        say(one_line(fault))
    known = f", which had {done.known:,} more already" if done.known else ""
    click.echo(f"Added {plural(done.added, 'run')} to the history{known}.")
    return EXIT_CODES["incomplete" if done.faults else "passed"]
