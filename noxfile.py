"""`nox -s cpu` runs the module matrix. Arguments after `--` go to modtests, or to pytest."""

import os
import shutil
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "ci"))

from modtests_ci.sessions import add_sessions
from modtests_ci.sessions.environment import Needs, prepare
from modtests_ci.sessions.process import run_python
from modtests_ci.sessions.register import register

nox.needs_version = ">=2025.2.9"

# The tests start Python thousands of times, and each would compile what it imports anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

add_sessions()


@register
def tests(session: nox.Session) -> None:
    """Test modtests itself, with pytest."""
    python = prepare(session, Needs(groups=["tests"]))
    run_python(session, python, "-m", "pytest", "-n2", "--ignore=tests/workflows", *session.posargs)


@register
def lint(session: nox.Session) -> None:
    """Check style, types, imports and the workflows."""
    python = prepare(session, Needs(groups=["lint"]))
    session.run(python, "-m", "ruff", "check")
    session.run(python, "-m", "ruff", "format", "--check")
    session.run(python, "-m", "mypy")
    session.run("lint-imports")
    session.run("zizmor", "--offline", "--quiet", ".github")
    session.run(_program(session, "actionlint"), external=True)


@register
def bench(session: nox.Session) -> None:
    """Measure speed beside the peers."""
    python = prepare(session, Needs(groups=["bench"]))
    run_python(session, python, "-m", "tests.benchmarks", *session.posargs)


@register
def act(session: nox.Session) -> None:
    """Run the GitHub workflows on this machine, under act, with pytest."""
    _program(session, "act")
    packages = ["build", "editables", "hatchling", "hypothesis", "nox"]
    python = prepare(session, Needs(torch=None, install=packages))
    run_python(session, python, "-m", "pytest", "-n2", "tests/workflows", *session.posargs)


def _program(session: nox.Session, name: str) -> str:
    if shutil.which(name) is None:
        session.error(f"{name} is not on PATH. Install it from conda-forge or Homebrew.")
    return name
