"""Asking a Python what it has, and finding the machine's own."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nox

from modtests_ci.errors import UsageError

SCRIPT_ENVIRONMENT = "_nox_script_mode"

DESCRIBE = """
import importlib.metadata, importlib.util, json, site, sys, sysconfig
ours = importlib.util.find_spec("modtests_ci")
installed = any(importlib.metadata.distributions(name="modtests"))
print(json.dumps({
    "path": sys.executable,
    "abi": f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}",
    "site_packages": sysconfig.get_path("purelib"),
    "sites": [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)],
    "has_torch": importlib.util.find_spec("torch") is not None,
    "modtests": ours.origin if ours and installed else None,
}))
"""


@dataclass(frozen=True, slots=True)
class Python:
    path: str
    abi: str
    site_packages: str
    sites: list[str]
    has_torch: bool
    modtests: str | None
    """A file of the modtests that it has installed."""


def describe(path: str) -> Python | None:
    """None for one that is too old or does not start."""
    answer = subprocess.run([path, "-P", "-c", DESCRIBE], capture_output=True, text=True)
    return None if answer.returncode else Python(**json.loads(answer.stdout.splitlines()[-1]))


def python_in(scripts: str) -> Python:
    path = shutil.which("python", path=scripts)
    if python := path and describe(path):
        return python
    raise UsageError(f"{scripts} has no working Python 3.11 or later. Delete that environment.")


def machine_python(session: nox.Session, *, wants_torch: bool) -> Python:
    """The one on PATH, or else the one that runs nox."""
    on_path = (shutil.which(name, path=session.env["PATH"]) for name in ("python", "python3"))
    paths = [path for path in (*on_path, sys.executable) if path]
    for python in map(describe, paths):
        if python and (python.has_torch or not wants_torch):
            return python
    raise UsageError(
        f"--no-venv needs Python 3.11 or later with torch, and {paths[0]} is not that. Activate "
        "one, or leave --no-venv out. MODTESTS_TORCH=none runs a suite that needs no torch."
    )


def hide_script_environment(session: nox.Session) -> None:
    """For a noxfile with a script block, nox puts an environment of its own first on PATH."""
    folders = [each for each in os.get_exec_path() if SCRIPT_ENVIRONMENT not in Path(each).parts]
    session.env["PATH"] = os.pathsep.join(folders)
    if Path(os.environ.get("VIRTUAL_ENV", "")).name == SCRIPT_ENVIRONMENT:
        session.env["VIRTUAL_ENV"] = None
