"""What each session does: choose an environment, and run one modtests command in it."""

import contextlib
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nox

from modtests_ci.backends import Backend, find
from modtests_ci.errors import UsageError
from modtests_ci.sessions.environment import Needs, prepare
from modtests_ci.sessions.hardware import what_is_lacking
from modtests_ci.sessions.process import run_python
from modtests_ci.sessions.wheel_index import ALL, named_indexes


@dataclass(frozen=True, slots=True)
class Project:
    backends: Mapping[str, Backend]
    needs: Needs
    install_for: Mapping[str, Sequence[str]]

    def __post_init__(self) -> None:
        for name in (*self.install_for, *(named_indexes().keys() - {ALL})):
            find(name, self.backends)
        for arguments in (self.needs.install, self.needs.groups, *self.install_for.values()):
            if isinstance(arguments, str):
                raise UsageError(f"add_sessions takes lists: write {arguments.split()}.")

    def prepare(self, session: nox.Session, backend: Backend) -> str:
        """Install what `backend` needs, once its hardware is seen; returns the Python to use."""
        if session.venv_backend != "none" and (lacking := what_is_lacking(backend)):
            raise UsageError(
                f"This machine cannot run {backend.name}: {lacking}. Run it on one that can, or "
                "use `nox -s sim` for a simulated device. If the device is here and a torch "
                "that sees it is installed, add --no-venv."
            )
        install = (*self.needs.install, *self.install_for.get(backend.name, ()))
        return prepare(session, replace(self.needs, install=install), backend)


def run(project: Project, backend: Backend, session: nox.Session) -> None:
    modtests(session, project.prepare(session, backend), "run", "--backend", backend.name)


def plan(project: Project, session: nox.Session) -> None:
    """Write the plan, for any backend, with torch's CPU build."""
    modtests(session, project.prepare(session, project.backends["cpu"]), "plan")


def shard(project: Project, session: nox.Session) -> None:
    """Run one shard of the plan, as in `-- cuda-3`, with its backend's torch."""
    backend = _of_shard(project, session.posargs[0] if session.posargs else "")
    modtests(session, project.prepare(session, backend), "shard")


def merge(project: Project, session: nox.Session) -> None:
    """Merge results into one summary. Installs neither torch nor the project."""
    modtests(session, prepare(session, None), "merge")


def rerun(project: Project, session: nox.Session) -> None:
    """Replay a shard, the failures or one test of an earlier run."""
    modtests(session, project.prepare(session, rerun_backend(project, session.posargs)), "rerun")


def modtests(session: nox.Session, python: str, *command: str, codes: Sequence[int] = (0,)) -> None:
    """Run `command` with the session's arguments, then those in MODTESTS_ARGS."""
    text = os.environ.get("MODTESTS_ARGS", "")
    try:
        further = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"Cannot split the arguments {text!r}: {error}.") from None
    session.env["MODTESTS_ARGS"] = None
    args = [*command, *session.posargs, *further]
    # -P keeps the working directory off sys.path, as the `modtests` script does.
    run_python(session, python, "-P", "-m", "modtests", *args, codes=codes)


def rerun_backend(project: Project, args: Sequence[str]) -> Backend:
    """The backend asked for, or else the run's accelerator if this machine has it, or cpu."""
    if name := _option(args, "--backend"):
        return find(name, project.backends)
    if id := _option(args, "--shard"):
        return _of_shard(project, id)
    planned = _planned_backends(Path(_option(args, "--from") or "test-results"))
    candidates = (backend for name, backend in project.backends.items() if name in planned)
    usable = (each for each in candidates if each.needs_hardware and not what_is_lacking(each))
    return next(usable, project.backends["cpu"])


def _of_shard(project: Project, id: str) -> Backend:
    name, _, number = id.rpartition("-")
    if not name or not number.isdigit():
        raise UsageError(f"Expected a shard's id, such as cuda-3, and got {id!r}.")
    return find(name, project.backends)


def _option(args: Sequence[str], flag: str) -> str | None:
    value = None
    for arg, following in zip(args, [*args[1:], None], strict=False):
        if arg == "--":
            break
        if arg == flag:
            value = following
        elif arg.startswith(f"{flag}="):
            value = arg.removeprefix(f"{flag}=")
    return value


def _planned_backends(folder: Path) -> set[str]:
    names: set[str] = set()
    for path in folder.rglob("plan.json"):
        # modtests names a damaged plan itself, once it is installed.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            names.update(shard["backend"] for shard in json.loads(path.read_bytes())["shards"])
    return names
