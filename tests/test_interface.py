"""interface.txt lists what programs may rely on. Lines may be added to it, and never removed."""

import importlib.metadata
import inspect
import json
import lzma
import re
import sys
from pathlib import Path

import click
import msgspec
import pytest
import yaml

import modtests
from modtests.checks import CHECKS
from modtests.cli.group import commands
from modtests_ci import config
from modtests_ci.sessions import add_sessions

ROOT = Path(__file__).parents[1]
PINNED = Path(__file__).with_name("interface.txt")
BUILT_BY_USERS = (modtests.Case, modtests.Dim, modtests.Xfail)
FOR_DEVELOPERS = {"session gpu-trial", "session newest", "session quick", "session triton"}


def described(name, value):
    yield f"python {name}"
    if inspect.isfunction(value) or value in BUILT_BY_USERS:
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            where = {each.KEYWORD_ONLY: "keyword", each.VAR_POSITIONAL: "rest"}.get(
                each.kind, place
            )
            need = " required" if each.default is each.empty and where != "rest" else ""
            yield f"python {name}({each.name}) {where}{need}"


def python_names():
    for name in modtests.__all__:
        yield from described(f"modtests.{name}", getattr(modtests, name))
    for name in modtests.inputs.__all__:
        yield from described(f"modtests.inputs.{name}", getattr(modtests.inputs, name))
    yield from described("modtests.Case.of", modtests.Case.of)
    yield from described("modtests_ci.sessions.add_sessions", add_sessions)
    yield from (f"check {each.name}" for each in CHECKS)


def command_lines():
    for name in commands.list_commands(None):
        yield f"command {name}"
        for each in commands.get_command(None, name).params:
            if isinstance(each, click.Option) and not each.hidden:
                yield from (f"command {name} {flag}" for flag in each.opts + each.secondary_opts)


def configuration_keys():
    tables = {
        "": config.Config,
        "quarantine.": config.Quarantine,
        "xfail.": config.Xfail,
        "backends.NAME.": config.BackendTable,
    }
    for prefix, table in tables.items():
        yield from (f"key {prefix}{field.encode_name}" for field in msgspec.structs.fields(table))


def workflow_ports():
    workflow = yaml.safe_load((ROOT / ".github/workflows/modtests.yml").read_bytes())
    for kind, ports in workflow[True]["workflow_call"].items():  # YAML 1.1 reads `on` as true.
        yield from (f"workflow {kind} {name}" for name in ports)
    for file in ROOT.glob(".github/actions/*/action.yml"):
        action = yaml.safe_load(file.read_bytes())
        for kind in ("inputs", "outputs"):
            yield from (f"action {file.parent.name} {kind} {name}" for name in action.get(kind, ()))


def surface(project):
    sessions = project.call(sys.executable, "-m", "nox", "--list", cwd=ROOT)
    project.modtests("plan", "--builtin", "--module=Linear", "--check=forward", "--dtype=float32")
    (shard,) = json.loads((project.path / "test-results/plan.json").read_bytes())["shards"]
    return {
        *python_names(),
        *command_lines(),
        *configuration_keys(),
        *workflow_ports(),
        *(
            f"pytest {flag}"
            for flag in re.findall(r"^  (--mt-[a-z-]+)", project.pytest("-h"), re.M)
        ),
        *(f"session {name}" for name in re.findall(r"^[*-] (\S+) ->", sessions, re.M)),
        *(f"id {test}" for test in shard["tests"]),
    }


def test_nothing_public_is_lost_or_added_by_accident(project):
    pinned = set(PINNED.read_text(encoding="utf-8").splitlines())
    found = surface(project) - FOR_DEVELOPERS
    assert sorted(pinned - found) == [], "Programs written against a release need these."
    assert sorted(found - pinned) == [], f"If these are meant to stay, add them to {PINNED.name}."


@pytest.mark.skipif(
    not importlib.metadata.version("torch").startswith("2.13."),
    reason="the ids are those of torch 2.13, and other versions have other classes",
)
def test_every_test_that_the_first_release_planned_is_still_planned(project):
    released = lzma.decompress(PINNED.with_name("ids-0.1.0.txt.xz").read_bytes()).decode()
    project.modtests("plan", "--builtin", "--backend=cpu", "--backend=sim")
    planned = {
        test
        for shard in project.json("test-results/plan.json")["shards"]
        for test in shard["tests"]
    }
    assert sorted(set(released.splitlines()) - planned) == []
