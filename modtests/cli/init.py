"""`modtests init`."""

from pathlib import Path

import click

import modtests_ci.adopt.init
from modtests_ci.text import inert


@click.command(short_help="Set this repository up.")
@click.option(
    "--source",
    metavar="PATH_OR_GIT_URL",
    help="Where the sessions install modtests from (default: where this one came from).",
)
@click.option("--update", is_flag=True, help="Refresh the workflows that nobody has edited.")
def init(source: str | None, update: bool) -> None:
    """Write a noxfile, GitHub workflows and a [tool.modtests] table that fit this project.

    Overwrites nothing without --update, and never a workflow that has been edited.
    """
    action = modtests_ci.adopt.init.update if update else modtests_ci.adopt.init.init
    for line in action(Path.cwd(), source):
        click.echo(inert(line))
