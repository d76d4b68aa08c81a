"""The sessions that every noxfile gets: one a backend, and one a stage."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import nox

from modtests_ci.backends import Backend, declare
from modtests_ci.errors import UsageError
from modtests_ci.project import read_project, table
from modtests_ci.sessions import github, stages
from modtests_ci.sessions.environment import AUTO, Needs

Action = Callable[[nox.Session], None]


def add_sessions(
    *,
    install: Sequence[str] = (),
    groups: Sequence[str] = (),
    install_for: Mapping[str, Sequence[str]] | None = None,
    torch: str | None = AUTO,
    uv: bool = False,
) -> None:
    """Define a nox session for each backend, and `plan`, `shard`, `merge` and `rerun`.

    Args:
        install: What the tests need, as arguments of `pip install`: `["-e", ".[test]"]`.
        groups: Dependency groups of pyproject.toml to install as well.
        install_for: More arguments of `pip install`, by backend: `{"npu": ["torch_npu"]}`.
        torch: The version of torch, or None for a suite that needs none. By default it is the
            one that the project's lock file or requirements ask for.
        uv: Install with `uv sync`, whose arguments `install` and `install_for` then hold.
    """
    try:
        backends = _read_backends()
        project = stages.Project(backends, Needs(torch, install, groups, uv), install_for or {})
        actions = _actions(project)
    except UsageError as error:
        sys.exit(f"modtests: {error}")
    for name, (summary, action) in actions.items():
        register(action, name=name, summary=summary, default=name == "cpu")


def register(action: Action, *, name: str = "", summary: str = "", default: bool = False) -> None:
    """Define a session whose environment is kept, and whose usage errors have no traceback."""

    def guarded(session: nox.Session) -> None:
        try:
            action(session)
        except UsageError as error:
            session.error(str(error))

    guarded.__doc__ = summary or action.__doc__
    name = name or action.__name__
    # The torch build is chosen through pip's configuration, which uv does not read.
    nox.session(name=name, default=default, reuse_venv=True, venv_backend="virtualenv")(guarded)


def _read_backends() -> dict[str, Backend]:
    document, where = read_project(Path("pyproject.toml")), ("tool", "modtests", "backends")
    return declare({name: table(document, *where, name) for name in table(document, *where)})


def _actions(project: stages.Project) -> dict[str, tuple[str, Action]]:
    steps = {
        "plan": stages.plan,
        "shard": stages.shard,
        "merge": stages.merge,
        "rerun": stages.rerun,
    }
    if os.environ.get("GITHUB_ACTIONS"):
        steps |= {"github-plan": github.plan, "github-merge": github.merge}
        steps |= {"github-history": github.recover_history}
    if taken := steps.keys() & project.backends.keys():
        raise UsageError(f"Backend {min(taken)!r} has the name of a session. Rename it.")
    actions: dict[str, tuple[str, Action]] = {
        name: (
            f"Plan, run and merge the tests on {name}.",
            functools.partial(stages.run, project, backend),
        )
        for name, backend in project.backends.items()
    }
    for name, step in steps.items():
        actions[name] = (step.__doc__ or "", functools.partial(step, project))
    return actions
