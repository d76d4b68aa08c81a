"""`nox -s cpu` runs the module matrix. Arguments after `--` go to modtests, or to pytest."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "ci"))

from modtests_ci.backends import BUILT_IN
from modtests_ci.sessions import add_sessions
from modtests_ci.sessions.environment import Needs, prepare
from modtests_ci.sessions.process import run_python
from modtests_ci.sessions.register import register

nox.needs_version = ">=2025.2.9"

# The tests start Python thousands of times, and each would compile what it imports anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

NIGHTLY_TORCH = "https://download.pytorch.org/whl/nightly/cpu"

add_sessions()


@register
def tests(session: nox.Session) -> None:
    """Test modtests itself, with pytest."""
    _pytest(session, prepare(session, Needs(groups=["tests"])))


@register
def quick(session: nox.Session) -> None:
    """Run the tests that need no browser and few processes, in about a minute."""
    _pytest(session, prepare(session, Needs(groups=["tests"])), "-m", "not slow")


@register
def triton(session: nox.Session) -> None:
    """Test the manual's Triton kernel, apart, since Triton's presence changes torch.compile."""
    python = prepare(session, Needs(install=["hypothesis", "numpy", "triton"]))
    run_python(session, python, "-m", "pytest", "tests/test_triton.py", *session.posargs)


@register
def newest(session: nox.Session) -> None:
    """Run the tests on the newest pre-releases of pytest, xdist, execnet and torch."""
    python = prepare(session, Needs(torch=None, groups=["tests"]))
    # Named on their own, packages pass the caps in pyproject.toml: pip only warns of those.
    upgrade = (python, "-m", "pip", "install", "--upgrade", "--pre")
    session.run_install(*upgrade, "pytest", "pytest-xdist", "execnet")
    session.run_install(*upgrade, "torch", "--index-url", NIGHTLY_TORCH)
    _pytest(session, python)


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
    session.run(python, "tests/workflows/lint_actions.py")
    if shutil.which("shellcheck"):
        session.run("shellcheck", ".github/actions/modtests.sh", external=True)


@register
def bench(session: nox.Session) -> None:
    """Measure speed beside the peers."""
    python = prepare(session, Needs(groups=["bench"]))
    run_python(session, python, "-m", "tests.benchmarks", *session.posargs)


def gpu_trial(session: nox.Session) -> None:
    """Provoke two faults of a GPU, run the matrix on it, and save everything in --out."""
    options = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    options.add_argument("--backend", default="cuda", type=str.casefold)
    backend = options.parse_known_args(session.posargs)[0].backend
    python = prepare(session, Needs(), BUILT_IN.get(backend, BUILT_IN["cpu"]))
    run_python(session, python, "-m", "gpu_trial", *session.posargs)


register(gpu_trial, name="gpu-trial")


@register
def act(session: nox.Session) -> None:
    """Run the GitHub workflows on this machine, under act, with pytest."""
    _program(session, "act")
    packages = ["build", "editables", "hatchling", "hypothesis", "nox"]
    python = prepare(session, Needs(install=packages))
    arguments = ("-n2", "--dist=worksteal", "tests/workflows", *session.posargs)
    run_python(session, python, "-m", "pytest", *arguments)


def _pytest(session: nox.Session, python: str, *options: str) -> None:
    arguments = ("-n2", "--dist=worksteal", "--ignore=tests/workflows", *options, *session.posargs)
    run_python(session, python, "-m", "pytest", *arguments)


def _program(session: nox.Session, name: str) -> str:
    if shutil.which(name) is None:
        session.error(f"{name} is not on PATH. Install it from conda-forge or Homebrew.")
    return name
