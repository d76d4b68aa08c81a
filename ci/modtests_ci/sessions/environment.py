"""A session's environment: its own with a shared torch, or the machine's under --no-venv."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nox

from modtests_ci import source
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.errors import UsageError, suggest
from modtests_ci.project import read_project, table
from modtests_ci.sessions.interpreter import hide_script_environment, machine_python, python_in
from modtests_ci.sessions.packages import digest, install
from modtests_ci.sessions.releases import DEFAULT_TORCH
from modtests_ci.sessions.torch_build import provide_torch
from modtests_ci.sessions.wheel_index import also_from, index_for


@dataclass(frozen=True, slots=True)
class Needs:
    """What a session installs beside modtests."""

    torch: str | None = DEFAULT_TORCH
    install: Sequence[str] = ()
    groups: Sequence[str] = ()


def prepare(session: nox.Session, needs: Needs | None, backend: Backend = BUILT_IN["cpu"]) -> str:
    """Install modtests, and `needs` if any. Returns the Python to run."""
    torch = _torch_version(needs.torch) if needs else None
    command = os.environ.get("MODTESTS_INSTALL") if needs else None
    packages = _requirements(needs) if needs and not command else []
    session.env["MODTESTS_INSTALL"] = None
    if session.venv_backend == "none":
        hide_script_environment(session)
        _run_install_command(session, command)
        return _prepare_machine(session, packages, wants_torch=torch is not None)
    _prepare_own(session, packages, torch, backend)
    _run_install_command(session, command)
    return "python"


def _prepare_own(
    session: nox.Session, packages: list[str], torch: str | None, backend: Backend
) -> None:
    python = python_in(session.bin)
    if torch is None:
        install(session, python, packages)
    elif build := provide_torch(session, python.abi, torch, index_for(backend, torch)):
        # With the pin, a project that wants another torch is an error, not a silent replacement.
        pinned = [f"torch=={torch}", "numpy", *packages]
        # torchvision and the like must come from the same index.
        options, env = also_from(build.index) if build.index else ([], {})
        install(session, python, [*pinned, *options], borrowed=[str(build.site_packages)], env=env)


def _prepare_machine(session: nox.Session, packages: list[str], *, wants_torch: bool) -> str:
    """The machine's Python is never changed: what it lacks goes into an overlay that sees it."""
    base = machine_python(session, wants_torch=wants_torch)
    if base.modtests:
        root = source.checkout()
        if root and not Path(base.modtests).resolve().is_relative_to(root / "ci"):
            # That copy may be of another commit, and this checkout's code is what is to run.
            folders = (str(root), str(root / "ci"), os.environ.get("PYTHONPATH"))
            session.env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        return base.path
    overlay = session.cache_dir.resolve() / f"overlay-{digest(base.path, base.abi, *packages)}"
    scripts = str(overlay / ("Scripts" if os.name == "nt" else "bin"))
    if shutil.which("pip", path=scripts) is None:
        session.log(f"{base.path} lacks modtests, which goes into {overlay}.")
        virtualenv = (sys.executable, "-m", "virtualenv", "--no-periodic-update")
        session.run_install(*virtualenv, "--python", base.path, overlay, silent=True)
    python = python_in(scripts)
    install(session, python, packages, borrowed=base.sites)
    session.env["PATH"] = os.pathsep.join([scripts, session.env["PATH"] or ""])
    return python.path


def _run_install_command(session: nox.Session, command: str | None) -> None:
    if command:
        session.run_install("bash", "-eo", "pipefail", "-c", command, external=True)


def _torch_version(default: str | None) -> str | None:
    version = os.environ.get("MODTESTS_TORCH") or default
    if version is None or version.casefold() == "none":
        return None
    if not re.fullmatch(r"\d+(\.\d+)+[\w.+]*", version):
        raise UsageError(f"{version!r} is not a torch version. Write {DEFAULT_TORCH}, or none.")
    return version


def _requirements(needs: Needs) -> list[str]:
    if not needs.groups:
        return list(needs.install)
    project = read_project(Path("pyproject.toml"))
    known = table(project, "dependency-groups")
    for group in needs.groups:
        if group not in known:
            raise UsageError(
                f"pyproject.toml has no dependency group {group!r}. {suggest(group, known)}"
            )
    # pip has --group only from 25.1.
    return [*needs.install, *nox.project.dependency_groups(project, *needs.groups)]
