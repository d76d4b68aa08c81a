"""torch is large: each build is installed once, and every session that wants it shares it."""

import contextlib
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nox
from nox.command import CommandFailed

from modtests_ci.errors import UsageError
from modtests_ci.sessions.packages import digest, pip_install
from modtests_ci.sessions.tool_cache import drop_unused_builds, tool_cache
from modtests_ci.sessions.wheel_index import (
    SECONDS_FOR_A_SLOW_INDEX,
    any_build_serves,
    is_named,
    patience,
    why_unreachable,
    without_login,
)


@dataclass(frozen=True, slots=True)
class Build:
    version: str
    site_packages: Path
    index: str | None
    """Where it came from; None for pip's own configuration."""


def provide_torch(session: nox.Session, abi: str, version: str, index: str | None) -> Build | None:
    """None when nox is told to install nothing."""
    # The workflow caches the folders of the build `cpu`, by that name.
    build = re.split(r"[^\w.]", index)[-1] if index else "pip"
    kept = tool_cache()
    name = f"torch-{version}-{build}-{digest(abi, str(index))}"
    home = (kept or session.cache_dir.resolve()) / name
    if kept:
        with contextlib.suppress(FileNotFoundError):
            os.utime(home)
        drop_unused_builds(kept)
    if not home.exists():
        fault = why_unreachable(index, patience(index, version)) if index else None
        if index and fault and not is_named(index):
            session.warn(
                f"{without_login(index)} cannot be reached ({fault}), so torch comes from pip's "
                "own configuration, which may hold another build."
            )
            # Kept under its own name, so that the right build replaces it once the index answers.
            return provide_torch(session, abi, version, None)
        if not _install(session, home, version, index, fault):
            return None
    return Build(version, next(home.glob("**/torch-*.dist-info")).parent, index)


def _install(
    session: nox.Session, home: Path, version: str, index: str | None, fault: str | None
) -> bool:
    # Built aside, so that an interrupted or concurrent install is never taken for a whole one.
    with tempfile.TemporaryDirectory(prefix="torch-aside-", dir=home.parent) as aside:
        torch = f"torch=={version}"
        if index and not any_build_serves(index):
            torch = _download(session, torch, index, fault, Path(aside, "wheel"))
        prefix = Path(aside, "prefix")
        apart = ("--ignore-installed", "--no-warn-script-location", "--no-warn-conflicts")
        env = {"PIP_INDEX_URL": index} if index else {}
        ran = pip_install(
            session, "python", [torch, f"--prefix={prefix}", *apart], env, silent=False
        )
        try:
            if ran:
                prefix.rename(home)
        except OSError:
            if not home.exists():  # Else another job of this machine was quicker.
                raise
    return ran


def _download(session: nox.Session, torch: str, index: str, fault: str | None, to: Path) -> str:
    """The wheel, from `index` alone: pip would take another build from any source that it has."""
    to.mkdir()
    # pip ignores an empty variable, so the other sources are replaced, and not cleared.
    env = {"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": index, "PIP_FIND_LINKS": to.as_uri()}
    options = ["--no-deps", f"--dest={to}"]
    if fault:
        # It may only be slow, or behind a proxy that only pip knows.
        session.warn(f"{without_login(index)} has not answered ({fault}). pip tries it once more.")
        options += ["--retries=0", f"--timeout={SECONDS_FOR_A_SLOW_INDEX:g}"]
    try:
        session.run_install("python", "-m", "pip", "download", torch, *options, env=env)
    except CommandFailed:
        cause = f"it cannot be reached ({fault})" if fault else "see pip's output above"
        raise UsageError(
            f"{torch} could not be had from {without_login(index)}: {cause}. No other build is "
            "installed in its place. Try again, or set MODTESTS_TORCH_INDEX to another index, "
            "or to pip for pip's own configuration."
        ) from None
    return str(next(to.iterdir(), torch))  # Under `nox -R` nothing is downloaded, or installed.
