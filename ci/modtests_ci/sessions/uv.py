"""Filling an environment with `uv sync`, so that the project's lock file decides what is in it."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import nox

from modtests_ci.project import read_project
from modtests_ci.sessions.interpreter import Python
from modtests_ci.sessions.packages import modtests_requirement, pip_install
from modtests_ci.sessions.pins import find_lock, only_for_torch
from modtests_ci.sessions.tool_cache import tool_cache


def point_uv_at(session: nox.Session, python: Python) -> None:
    """Every `uv` that the session then runs is found, and works on that environment."""
    session.env["UV_PROJECT_ENVIRONMENT"] = str(Path(python.path).parents[1])
    session.env["UV_PYTHON"] = python.path
    if kept := not os.environ.get("UV_CACHE_DIR") and tool_cache():
        session.env["UV_CACHE_DIR"] = str(kept / "uv")  # A container's home does not last.
    path = session.env.get("PATH") or os.environ["PATH"]
    if shutil.which("uv", path=path) is None:
        home = session.cache_dir.resolve() / "uv"
        if shutil.which("uv", path=home / "bin") is None:
            pip_install(session, python.path, ["uv", f"--target={home}", "--upgrade"], {})
        session.env["PATH"] = os.pathsep.join([str(home / "bin"), path])


def sync(session: nox.Session, arguments: Sequence[str], *, with_torch: bool) -> None:
    lock = find_lock(["uv.lock"])
    options = ["--inexact"]  # modtests is not in the lock file, and stays.
    if lock and "--frozen" not in arguments and not os.environ.get("UV_FROZEN"):
        options.append("--locked")
    if not with_torch:
        if lock is None:
            _uv(session, "lock")
        left_out = only_for_torch(read_project(lock or find_lock(["uv.lock"]) or Path("uv.lock")))
        options += [f"--no-install-package={name}" for name in left_out]
        # What an earlier session installed would hide the torch that is meant.
        _uv(session, "pip", "uninstall", "--quiet", *left_out)
    _uv(session, "sync", *options, *arguments)


def add_modtests(session: nox.Session) -> None:
    _uv(session, "pip", "install", *modtests_requirement())


def _uv(session: nox.Session, *arguments: str) -> None:
    found = shutil.which("uv", path=session.env.get("PATH")) or "uv"
    session.run_install(found, *arguments, external=True, silent=True)
