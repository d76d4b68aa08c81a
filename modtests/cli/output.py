"""What the commands print: results on standard output, messages on standard error."""

from pathlib import Path

import click
from rich.console import Console

from modtests_ci.records.summary import EXIT_CODES, Summary
from modtests_ci.report import print_summary, write_reports
from modtests_ci.report.files import set_aside_namesakes
from modtests_ci.report.text import inert


def say(message: str) -> None:
    click.echo(inert(message), err=True)


def show_summary(summary: Summary, out: Path | None) -> None:
    print_summary(summary, out, Console())


def conclude(summary: Summary, out: Path) -> int:
    """Write the four outputs and print the summary. Returns the exit status."""
    try:
        for old, new in set_aside_namesakes(out):
            say(f"{old} is another program's, and is kept as {new}. Use --out to avoid this.")
        write_reports(summary, out)
    finally:
        show_summary(summary, out)
    return EXIT_CODES[summary.verdict]
