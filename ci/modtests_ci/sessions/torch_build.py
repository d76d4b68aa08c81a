"""torch is large: each build is installed once, and every session that wants it shares it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import nox

from modtests_ci.sessions.packages import digest
from modtests_ci.sessions.wheel_index import why_unreachable, without_login

FELL_BACK = "installed-without-its-index"


@dataclass(frozen=True, slots=True)
class Build:
    site_packages: Path
    index: str | None
    """Where it came from; None for pip's own configuration."""


def provide_torch(session: nox.Session, abi: str, version: str, index: str | None) -> Build | None:
    """None when nox is told to install nothing."""
    home = session.cache_dir.resolve() / f"torch-{version}-{digest(abi, str(index))}"
    if not home.exists() and not _install(session, home, version, index):
        return None
    found = next(home.glob("**/torch-*.dist-info"))
    return Build(found.parent, None if (home / FELL_BACK).exists() else index)


def _install(session: nox.Session, home: Path, version: str, index: str | None) -> bool:
    fault = index and why_unreachable(index)
    if index and fault:
        session.warn(
            f"{without_login(index)} cannot be reached ({fault}), so torch comes from pip's own "
            f"configuration, which may hold another build. To try again later, delete {home}."
        )
    # Built aside, so that an interrupted or concurrent install is never taken for a whole one.
    with tempfile.TemporaryDirectory(dir=home.parent) as aside:
        prefix = Path(aside, "prefix")
        ran = session.run_install(
            *("python", "-m", "pip", "install", f"torch=={version}", f"--prefix={prefix}"),
            *("--ignore-installed", "--no-warn-script-location", "--no-warn-conflicts"),
            env={"PIP_INDEX_URL": index} if index and not fault else {},
        )
        if ran is None:
            return False
        if fault:
            (prefix / FELL_BACK).touch()
        if not home.exists():
            prefix.rename(home)
    return True
