"""torch is large: each build is installed once, and every session that wants it shares it."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nox

from modtests_ci.sessions.packages import digest, pip_install
from modtests_ci.sessions.wheel_index import why_unreachable, without_login


@dataclass(frozen=True, slots=True)
class Build:
    site_packages: Path
    index: str | None
    """Where it came from; None for pip's own configuration."""


def provide_torch(session: nox.Session, abi: str, version: str, index: str | None) -> Build | None:
    """None when nox is told to install nothing."""
    # The workflow caches the folders of the build `cpu`, by that name.
    build = re.split(r"[^\w.]", index)[-1] if index else "pip"
    home = session.cache_dir.resolve() / f"torch-{version}-{build}-{digest(abi, str(index))}"
    if not home.exists():
        if index and (fault := why_unreachable(index)):
            session.warn(
                f"{without_login(index)} cannot be reached ({fault}), so torch comes from pip's "
                "own configuration, which may hold another build."
            )
            # Kept under its own name, so that the right build replaces it once the index answers.
            return provide_torch(session, abi, version, None)
        if not _install(session, home, version, index):
            return None
    return Build(next(home.glob("**/torch-*.dist-info")).parent, index)


def _install(session: nox.Session, home: Path, version: str, index: str | None) -> bool:
    # Built aside, so that an interrupted or concurrent install is never taken for a whole one.
    with tempfile.TemporaryDirectory(dir=home.parent) as aside:
        prefix = Path(aside, "prefix")
        apart = ("--ignore-installed", "--no-warn-script-location", "--no-warn-conflicts")
        arguments = [f"torch=={version}", f"--prefix={prefix}", *apart]
        env = {"PIP_INDEX_URL": index} if index else {}
        ran = pip_install(session, "python", arguments, env, silent=False)
        if ran and not home.exists():
            prefix.rename(home)
    return ran
