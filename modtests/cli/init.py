"""`modtests init`."""

from pathlib import Path

import click

import modtests_ci.adopt.init


@click.command(short_help="Set this repository up.")
@click.option(
    "--source",
    metavar="PATH_OR_GIT_URL",
    help="Where the sessions install modtests from (default: where this one came from).",
)
def init(source: str | None) -> None:
    """Write a noxfile, GitHub workflows and a [tool.modtests] table. Overwrites nothing."""
    for line in modtests_ci.adopt.init.init(Path.cwd(), source):
        click.echo(line)
