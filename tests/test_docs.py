"""The manual's examples work, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import click
import msgspec
import pytest

from modtests.cli.group import commands
from modtests_ci.config import Config, load_config
from tests import command_reference

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


def blocks(name, language):
    text = PAGES[name].read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def pages_with(language):
    """Without the tutorials, whose blocks `test_tutorials.py` follows."""
    return [name for name in PAGES if blocks(name, language) and "/tutorials/" not in name]


@pytest.mark.parametrize("name", pages_with("python"))
def test_python_examples_pass(project, name):
    project.write("test_page.py", "\n".join([*blocks(name, "python"), "def test_imported(): pass"]))
    assert " passed" in project.pytest("--mt-backend", "cpu")


@pytest.mark.parametrize("name", pages_with("toml"))
def test_configuration_examples_load(project, name):
    for block in blocks(name, "toml"):
        project.write("pyproject.toml", block)
        assert load_config(project.path) is not None


@pytest.mark.parametrize("name", pages_with("sh"))
def test_commands_take_the_options_shown(name):
    for line in "".join(blocks(name, "sh")).replace("\\\n", " ").splitlines():
        line = re.sub(r"^(?:ci/)?nox -s (?:cpu|cuda|sim|rocm|mps|xpu) -- ", "modtests run ", line)
        if line.startswith("modtests "):
            _, subcommand, *words = shlex.split(line, comments=True)
            command = commands.get_command(None, subcommand)
            command.make_parser(click.Context(command)).parse_args(words)


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    prose = re.sub(r"```.*?```|`.*?`", "", PAGES[name].read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / (path or PAGES[name].name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text(encoding="utf-8")
    assert [name for name in PAGES if name != "README.md" and f"({name})" not in readme] == []


def test_the_reference_of_commands_is_up_to_date():
    written = command_reference.PAGE.read_text(encoding="utf-8")
    assert written == command_reference.text(), "Run `python -m tests.command_reference`."


@pytest.mark.parametrize("subcommand", commands.list_commands(None))
def test_the_help_describes_every_argument_and_option(subcommand):
    command = commands.get_command(None, subcommand)
    for each in command.params:
        if isinstance(each, click.Option):
            assert each.hidden or re.fullmatch(r"[A-Z].*\.", each.help or ""), each.opts
        else:
            (name,) = re.findall(r"[A-Z_]+", each.make_metavar(click.Context(command)))
            assert name in command.help


def test_the_reference_names_every_configuration_key():
    page = PAGES["docs/reference/configuration.md"].read_text(encoding="utf-8")
    keys = [field.encode_name for field in msgspec.structs.fields(Config)]
    assert [key for key in keys if f"`{key}`" not in page and f"modtests.{key}" not in page] == []
