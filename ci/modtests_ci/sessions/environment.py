"""A session's environment: its own with a shared torch, or the machine's under --no-venv."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nox

from modtests_ci import source
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.errors import UsageError, suggest
from modtests_ci.project import read_project, table
from modtests_ci.sessions import uv
from modtests_ci.sessions.interpreter import (
    Python,
    hide_script_environment,
    machine_python,
    python_in,
)
from modtests_ci.sessions.packages import borrow, digest, install
from modtests_ci.sessions.pins import project_torch
from modtests_ci.sessions.releases import DEFAULT_TORCH
from modtests_ci.sessions.torch_build import Build, provide_torch
from modtests_ci.sessions.wheel_index import also_from, index_for, named_for

AUTO = "auto"


@dataclass(frozen=True, slots=True)
class Needs:
    """What a session installs beside modtests."""

    torch: str | None = DEFAULT_TORCH
    """`AUTO` leaves the version to the project."""
    install: Sequence[str] = ()
    groups: Sequence[str] = ()
    uv: bool = False


def prepare(session: nox.Session, needs: Needs | None, backend: Backend = BUILT_IN["cpu"]) -> str:
    """Install modtests, and `needs` if any. Returns the Python to run."""
    command = os.environ.get("MODTESTS_INSTALL", "") if needs else ""
    needs = replace(needs, torch=_torch_version(needs.torch)) if needs else Needs(torch=None)
    if command:
        needs = Needs(needs.torch)
    session.env["MODTESTS_INSTALL"] = None
    if session.venv_backend == "none":
        hide_script_environment(session)
        _run_install_command(session, command, backend)
        return _prepare_machine(session, needs)
    if session.venv_backend == "uv" and shutil.which("pip", path=session.bin) is None:
        session.install("pip")
    if needs.uv or re.search(r"\buv\s+sync\b", command):
        _prepare_with_uv(session, needs, command, backend)
    else:
        _prepare_with_pip(session, needs, command, backend)
    return "python"


def _prepare_with_pip(session: nox.Session, needs: Needs, command: str, backend: Backend) -> None:
    python, packages = python_in(session.bin), _requirements(needs)
    words = [word.strip("'\"") for word in command.split()]
    if needs.torch is None:
        install(session, python, packages)
    elif build := _shared_torch(session, python, needs.torch, [*packages, *words], backend):
        # With the pin, a project that wants another torch is an error, not a silent replacement.
        pinned = [f"torch=={build.version}", "numpy", *packages]
        # torchvision and the like must come from the same index.
        options, env = also_from(build.index) if build.index else ([], {})
        install(session, python, [*pinned, *options], borrowed=[str(build.site_packages)], env=env)
    _run_install_command(session, command, backend)


def _prepare_with_uv(session: nox.Session, needs: Needs, command: str, backend: Backend) -> None:
    """torch is the lock file's, unless another is named or the lock file has none."""
    python = python_in(session.bin)
    uv.point_uv_at(session, python)

    def lend(version: str) -> None:
        if build := _shared_torch(session, python, version, [], backend):
            borrow(python, [str(build.site_packages)])

    named = needs.torch if needs.torch != AUTO or named_for(backend) else None
    if named:
        lend(named)  # First, since an extension's build imports it.
    if command:
        _run_install_command(session, command, backend)
    else:
        uv.sync(session, _sync_arguments(needs), with_torch=not named)
    uv.add_modtests(session)
    if needs.torch is None or any(Path(python.site_packages).glob("torch-*.dist-info")):
        borrow(python, [])
    elif not named:
        lend(needs.torch)


def _shared_torch(
    session: nox.Session, python: Python, version: str, arguments: Sequence[str], backend: Backend
) -> Build | None:
    if version == AUTO:
        version = project_torch(arguments, None if named_for(backend) else backend.wheels)
        if version != DEFAULT_TORCH:
            session.log(f"The project asks for torch {version}.")
    return provide_torch(session, python.abi, version, index_for(backend, version))


def _prepare_machine(session: nox.Session, needs: Needs) -> str:
    """The machine's Python is never changed: what it lacks goes into an overlay that sees it."""
    packages = _sync_arguments(needs) if needs.uv else _requirements(needs)
    base = machine_python(session, wants_torch=needs.torch is not None)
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
    if needs.uv:
        borrow(python, base.sites)
        uv.point_uv_at(session, python)
        uv.sync(session, packages, with_torch=not base.has_torch)
        uv.add_modtests(session)
    else:
        install(session, python, packages, borrowed=base.sites)
    session.env["PATH"] = os.pathsep.join([scripts, session.env["PATH"] or ""])
    return python.path


def _run_install_command(session: nox.Session, command: str, backend: Backend) -> None:
    if command:
        env = {"MODTESTS_BACKEND": backend.name}
        session.run_install("bash", "-eo", "pipefail", "-c", command, env=env, external=True)


def _torch_version(default: str | None) -> str | None:
    version = os.environ.get("MODTESTS_TORCH") or default
    if version is None or version.casefold() == "none":
        return None
    if version != AUTO and not re.fullmatch(r"\d+(\.\d+)+[\w.+]*", version):
        raise UsageError(f"{version!r} is not a torch version. Write {DEFAULT_TORCH}, or none.")
    return version


def _sync_arguments(needs: Needs) -> list[str]:
    if of_pip := {"-e", "-r", "-c"}.intersection(needs.install):
        raise UsageError(
            f"With uv=True, `install` holds arguments of `uv sync`, which has no {min(of_pip)}. "
            'It installs the project by itself; name an extra as ["--extra", "test"].'
        )
    return [*needs.install, *(f"--group={group}" for group in needs.groups)]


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
