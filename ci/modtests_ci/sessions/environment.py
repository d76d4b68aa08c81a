"""Filling a session's environment, and leaving it alone when nothing has changed."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import nox

from modtests_ci import source
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.errors import UsageError, suggest
from modtests_ci.project import read_project, table
from modtests_ci.sessions.torch_build import provide_torch
from modtests_ci.sessions.wheel_index import index_for

DEFAULT_TORCH = "2.13.0"
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
SCRIPT_ENVIRONMENT = "_nox_script_mode"

DESCRIBE = """
import importlib.metadata, importlib.util, json, site, sys, sysconfig
print(json.dumps({
    "path": sys.executable,
    "abi": f"{sys.implementation.cache_tag}{getattr(sys, 'abiflags', '')}",
    "site_packages": sysconfig.get_path("purelib"),
    "sites": [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)],
    "has_torch": importlib.util.find_spec("torch") is not None,
    "has_modtests": any(importlib.metadata.distributions(name="modtests")),
}))
"""


@dataclass(frozen=True, slots=True)
class Needs:
    """What a session installs beside modtests."""

    torch: str | None = DEFAULT_TORCH
    install: Sequence[str] = ()
    groups: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Python:
    path: str
    abi: str
    site_packages: str
    sites: list[str]
    has_torch: bool
    has_modtests: bool


def prepare(session: nox.Session, needs: Needs | None, backend: Backend = BUILT_IN["cpu"]) -> str:
    """Install modtests, and `needs` if any. Returns the Python to run."""
    torch = _torch_version(needs.torch) if needs else None
    command = os.environ.get("MODTESTS_INSTALL") if needs else None
    packages = _requirements(needs) if needs and not command else []
    session.env["MODTESTS_INSTALL"] = None
    if session.venv_backend == "none":
        _hide_script_environment(session)
        _run_install_command(session, command)
        return _prepare_outside(session, packages, wants_torch=torch is not None)
    python = _describe(shutil.which("python", path=session.bin) or "python")
    _prepare_inside(session, python, packages, torch, backend)
    _run_install_command(session, command)
    return "python"


def _prepare_inside(
    session: nox.Session, python: Python, packages: list[str], torch: str | None, backend: Backend
) -> None:
    if torch is None:
        return _install(session, python, packages, link="")
    build = provide_torch(session, python.abi, torch, index_for(backend))
    if build is None:
        return None
    if build.index:
        # torchvision and the like must match the build.
        extra = os.environ.get("PIP_EXTRA_INDEX_URL", "")
        env = {"PIP_EXTRA_INDEX_URL": f"{extra} {build.index}".strip()}
    else:
        env = {}
    # With the pin, a project that wants another torch is an error, not a silent replacement.
    packages = [f"torch=={torch}", "numpy", *packages]
    return _install(session, python, packages, _link([str(build.site_packages)]), env)


def _prepare_outside(session: nox.Session, packages: list[str], *, wants_torch: bool) -> str:
    """The machine's Python is never changed: what it lacks goes into an overlay that sees it."""
    base = _machine_python(session, wants_torch=wants_torch)
    if base.has_modtests:
        return base.path
    overlay = session.cache_dir.resolve() / f"overlay-{_digest(base.path, base.abi, *packages)}"
    scripts = str(overlay / ("Scripts" if os.name == "nt" else "bin"))
    if shutil.which("pip", path=scripts) is None:
        session.log(f"{base.path} lacks modtests, which goes into {overlay}.")
        session.run_install(
            *(sys.executable, "-m", "virtualenv", "--no-periodic-update", "-p", base.path, overlay),
            silent=True,
        )
    python = _describe(shutil.which("python", path=scripts) or "python")
    _install(session, python, packages, _link(base.sites))
    session.env["PATH"] = os.pathsep.join([scripts, session.env["PATH"] or ""])
    return python.path


def _machine_python(session: nox.Session, *, wants_torch: bool) -> Python:
    on_path = (shutil.which(name, path=session.env["PATH"]) for name in ("python", "python3"))
    paths = [path for path in (*on_path, sys.executable) if path]
    for python in map(_describe, paths):
        if python.has_torch or not wants_torch:
            return python
    raise UsageError(
        f"--no-venv uses the machine's torch, and {paths[0]} has none. Activate an environment "
        "that has it, or leave --no-venv out. MODTESTS_TORCH=none runs a suite that needs no torch."
    )


def _hide_script_environment(session: nox.Session) -> None:
    """For a noxfile with a script block, nox puts an environment of its own first on PATH."""
    folders = [each for each in os.get_exec_path() if SCRIPT_ENVIRONMENT not in Path(each).parts]
    session.env["PATH"] = os.pathsep.join(folders)
    if Path(os.environ.get("VIRTUAL_ENV", "")).name == SCRIPT_ENVIRONMENT:
        session.env["VIRTUAL_ENV"] = None


def _install(
    session: nox.Session,
    python: Python,
    packages: list[str],
    link: str,
    env: dict[str, str] | None = None,
) -> None:
    site = Path(python.site_packages)
    root = source.checkout()
    arguments = [*(["-e", str(root)] if root else [f"modtests @ {source.source_url()}"]), *packages]
    files = [path for name in (*PROJECT_FILES, *packages) if (path := Path(name)).suffix]
    contents = [path.read_bytes().hex() for path in files if os.path.isfile(path)]  # noqa: PTH113
    stamp = site / f"modtests-{_digest(link, source.fingerprint(), *arguments, *contents)}.stamp"
    if stamp.exists():
        return
    (site / "modtests-shared.pth").write_text(link, encoding="ascii")
    pip = (python.path, "-m", "pip")
    for old in site.glob("modtests-*.stamp"):
        # pip keeps an installed version, even when the source now holds other code.
        if session.run_install(*pip, "uninstall", "--yes", "modtests", silent=True) is not None:
            old.unlink()
    if session.run_install(*pip, "install", *arguments, env=env, silent=True) is not None:
        stamp.touch()


def _link(sites: Sequence[str]) -> str:
    """The text of a .pth file that adds other site-packages folders after this one."""
    return "".join(f"import site; site.addsitedir({site!a})\n" for site in sites)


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


def _describe(path: str) -> Python:
    answer = subprocess.run([path, "-P", "-c", DESCRIBE], capture_output=True, text=True)
    if answer.returncode != 0:
        raise UsageError(f"modtests needs Python 3.11 or later; {path} said: {answer.stderr}")
    return Python(**json.loads(answer.stdout.splitlines()[-1]))


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
