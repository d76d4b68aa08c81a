"""Writes docs/reference/commands.md from the help texts: `python -m tests.command_reference`."""

import argparse
import inspect
import re
import textwrap
from pathlib import Path

import click

import modtests.plugin
import modtests_ci.plugin.entry
from modtests.cli.group import commands

PAGE = Path(__file__).parents[1] / "docs/reference/commands.md"

OPENING = """\
<!-- Generated from the help texts by `python -m tests.command_reference`. Edit those instead. -->

# Commands and options

This page lists every command of `modtests` with its options, and the options that modtests adds to
pytest. `modtests COMMAND --help` prints the same text. The [glossary](../glossary.md) explains
words such as cell, backend and shard. [Configuration](configuration.md) says how to change the
defaults in `pyproject.toml`, and what each [exit status](configuration.md#exit-status) means.

`modtests --version` prints the version. `python -m modtests` is the same as `modtests`."""

PYTEST = """\
## Options of pytest

Cells are ordinary pytest tests, so plain `pytest` runs them too. It takes these options wherever
modtests is installed."""

GUIDES = {
    **dict.fromkeys(("run", "plan", "shard"), "how-to/sharding.md"),
    **dict.fromkeys(("rerun", "explain"), "how-to/reruns.md"),
    **dict.fromkeys(("flaky", "absorb"), "how-to/flakiness.md"),
    "merge": "how-to/junit.md",
    "repro": "reference/report.md#a-script-that-shows-the-fault",
    "compare": "how-to/compare.md",
    "baseline": "how-to/baseline.md",
    "check": "how-to/own-modules.md",
    "record": "how-to/recording.md",
    "doctor": "reference/backends.md",
    "init": "how-to/init.md",
}


def markdown(text):
    """Sets options and file names as code, unless they are that already."""
    code = r"`.*?`|(--[a-z-]+|(?<!\S)\.?[\w-]+(?:\.(?:toml|json|xml|md|html)|/[A-Za-z/]+))"
    return re.sub(code, lambda found: f"`{found[1]}`" if found[1] else found[0], text)


def table(heading, rows):
    lines = [f"| {' | '.join(row)} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(heading), *lines[1:]])


def default(option, context):
    if option.required:
        return "required"
    if isinstance(option.show_default, str):
        return markdown(option.show_default)
    if option.is_flag:
        return "on" if option.get_default(context) is True else "off"
    shown = option.get_help_extra(context).get("default", "").removesuffix(".0")
    return ", ".join(f"`{each}`" for each in shown.split(", ") if each)


def option_row(option, context):
    value = "" if option.is_flag else f" {option.make_metavar(context)}"
    flags = ", ".join(f"`{flag}{value}`" for flag in option.opts + option.secondary_opts)
    return flags, default(option, context), markdown(option.help)


def section(name, command):
    context = click.Context(command, **commands.context_settings)
    yield f"## modtests {name}"
    yield f"```text\nmodtests {name} {' '.join(command.collect_usage_pieces(context))}\n```"
    guide = f"The manual has [more on this command](../{GUIDES[name]})."
    for paragraph in [*map(markdown, inspect.cleandoc(command.help).split("\n\n")), guide]:
        yield textwrap.fill(paragraph, 100, break_on_hyphens=False, break_long_words=False)
    options = [o for o in command.params if isinstance(o, click.Option) and not o.hidden]
    if options:
        yield table(("Option", "Default", "Meaning"), [option_row(o, context) for o in options])


class PytestOptions(list):
    """Stands in for pytest's parser, which has no public way to list its options."""

    def getgroup(self, name):
        return self

    def addoption(self, flag, help, metavar="", **_):
        if help != argparse.SUPPRESS:
            self.append((f"`{flag}{metavar and f' {metavar}'}`", markdown(help)))


def text():
    named = {name: commands.get_command(None, name) for name in commands.list_commands(None)}
    index = [(f"[`{name}`](#modtests-{name})", each.short_help) for name, each in named.items()]
    options = PytestOptions()
    for plugin in (modtests_ci.plugin.entry, modtests.plugin):
        plugin.pytest_addoption(options)
    parts = [
        OPENING,
        table(("Command", "Purpose"), index),
        *(part for each in named.items() for part in section(*each)),
        PYTEST,
        table(("Option", "Meaning"), options),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
