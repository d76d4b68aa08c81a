"""What fits a project: the caller's inputs, the backends' tables, and why."""

import contextlib
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from modtests_ci.adopt.copies import Caller, text_of
from modtests_ci.adopt.locks import describe_lock, lock_of
from modtests_ci.adopt.marks import backend_arguments
from modtests_ci.adopt.reading import source_of
from modtests_ci.adopt.requirements import describe_needs
from modtests_ci.adopt.suite import Suite, read_suite
from modtests_ci.project import table
from modtests_ci.revision import default_branch
from modtests_ci.text import toml_string
from modtests_ci.wording import listed, plural

_PYTHONS = ("3.12", "3.13", "3.11", "3.14")
"""The workflow's own first."""
_RUNNER = """\
# CI tests on a GPU once its runner is named:
{}# runner = ["self-hosted", "gpu"]
"""


@dataclass(frozen=True, slots=True)
class Proposal:
    caller: Caller
    arguments: dict[str, list[str]]
    """For pytest, by backend."""
    found: list[str]


def propose(root: Path, repository: Path, project: dict[str, Any]) -> Proposal:
    suite = read_suite(root)
    arguments, reasons = backend_arguments(suite)
    found = [describe_needs(root, project), _whereabouts(suite), *reasons]
    if lock := lock_of(root, project):
        found.insert(0, describe_lock(lock))
    if suite.tests and not _mentions_torch(root, suite):
        found.append("no mention of torch. If the tests need none, add torch=None in noxfile.py")
    declared = table(project, "tool", "modtests", "backends")
    backends = dict.fromkeys(["cpu", "cuda", *arguments, *declared])
    inputs: dict[str, str | int] = {"backends": " ".join(backends)}
    if suite.strays and suite.folders:
        inputs["args"] = shlex.join(["--require-device", "--", *suite.folders])
    if python := _python(root, project):
        inputs["python-version"] = python
        found.append(f"that the project asks for Python {python}")
    if (repository / ".gitmodules").is_file():
        inputs["submodules"] = "recursive"
        found.append("submodules, which CI checks out")
    if root != repository:
        inputs["working-directory"] = folder = root.relative_to(repository).as_posix()
        found.append(f"that the project lies in {folder}, so the workflows go above it")
    return Proposal(Caller(_default_branches(root), inputs), arguments, found)


def backend_tables(arguments: dict[str, list[str]]) -> str:
    tables = {
        name: f"[tool.modtests.backends.{name}]\nargs = [{', '.join(map(toml_string, words))}]\n"
        for name, words in arguments.items()
    }
    heading = "" if "cuda" in tables else "# [tool.modtests.backends.cuda]\n"
    cuda = tables.pop("cuda", "") + _RUNNER.format(heading)
    return "\n".join([*tables.values(), cuda])


def _whereabouts(suite: Suite) -> str:
    if not suite.tests:
        return "no test file. Write one, or test torch.nn with builtin = true in [tool.modtests]"
    files = plural(len(suite.tests), "test file")
    if suite.testpaths:
        return f"{files} in {listed(suite.testpaths)}, by pytest's testpaths"
    rest = f". CI leaves out those in {listed(suite.strays)}; set pytest's testpaths to do so here"
    return f"{files} in {listed(suite.folders)}{rest if suite.strays else ''}"


def _mentions_torch(root: Path, suite: Suite) -> bool:
    """Another package may still bring it, so this only decides what is said."""
    names = ("pyproject.toml", "setup.*", "*requirements*.txt", "requirements/*.txt", "*lock*")
    declared = [source_of(file) for name in names for file in root.glob(name)]
    code = [*suite.tests.values(), *suite.conftests]
    return any("torch" in text for text in declared + code) or any("modtests" in c for c in code)


def _python(root: Path, project: dict[str, Any]) -> str:
    """Empty where the workflow's own will do, or none that modtests runs on."""
    with contextlib.suppress(OSError):
        if pinned := re.search(r"^(?:\w+-)?(3\.1[1-9])\b", text_of(root / ".python-version"), re.M):
            return pinned[1].removeprefix(_PYTHONS[0])
    with contextlib.suppress(InvalidSpecifier):
        wanted = SpecifierSet(str(table(project, "project").get("requires-python", "")))
        fitting = (each for each in _PYTHONS if f"{each}.99" in wanted or each in wanted)
        return next(fitting, "").removeprefix(_PYTHONS[0])
    return ""


def _default_branches(root: Path) -> tuple[str, ...]:
    return (name,) if (name := default_branch(root)) else ("main", "master")
