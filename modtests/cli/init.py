"""`modtests init`."""

from pathlib import Path

import click

import modtests_ci.adopt.init
from modtests_ci.text import inert


@click.command(short_help="Set up nox and GitHub Actions for this repository.")
@click.option(
    "--source",
    metavar="PATH_OR_GIT_URL",
    show_default="where this copy came from",
    help="The path or git URL from which the nox sessions install modtests.",
)
@click.option(
    "--update",
    is_flag=True,
    help="Replace the workflows that an earlier `modtests init` wrote, unless they have been "
    "edited.",
)
def init(source: str | None, update: bool) -> None:
    """Write a noxfile, GitHub workflows and a `[tool.modtests]` table that fit this project.

    The command overwrites nothing without --update, and never overwrites a workflow that has been
    edited.
    """
    action = modtests_ci.adopt.init.update if update else modtests_ci.adopt.init.init
    for line in action(Path.cwd(), source):
        click.echo(inert(line))
