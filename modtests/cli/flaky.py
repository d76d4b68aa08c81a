"""`modtests flaky`."""

from pathlib import Path

import click
import msgspec
from rich.console import Console

from modtests.cli import options
from modtests.cli.output import say
from modtests_ci.history import flaky_tests
from modtests_ci.patterns import matches_name
from modtests_ci.report import print_flaky


@click.command(short_help="List the flaky tests in the history.")
@click.option("--backend", "only", metavar="NAME", help="List only the tests of this backend.")
@options.as_json
@options.history
def flaky(only: str | None, as_json: bool, history: Path) -> None:
    """List the tests that have both failed and passed on the same code.

    The tests whose failed attempts have wasted the most time come first.
    """
    if not history.exists():
        say(f"There is no history at {history} yet. Each `modtests run` or `merge` adds to it.")
    rows = [row for row in flaky_tests(history) if matches_name(only or "*", row.backend)]
    if as_json:
        click.echo(msgspec.json.encode([row for row in rows if not (row.suspect or row.gone)]))
    else:
        print_flaky(rows, Console())
