"""Replays in one plain pytest process on this terminal, with the debugger. Also its plugin."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from modtests_ci.backends import Backend
from modtests_ci.plugin import arguments
from modtests_ci.plugin.groups import groups_of
from modtests_ci.plugin.identity import id_of
from modtests_ci.records.plan import Plan
from modtests_ci.run.schedule.groups import Groups

_TESTS_VARIABLE = "MODTESTS_FOREGROUND_TESTS"
_DIST = pytest.StashKey[str]()


def debug(plan: Plan, backend: Backend, tests: Sequence[str], seed: int) -> int:
    """Returns pytest's exit status."""
    words = arguments.pytest_arguments(plan.selection, backend.name, backend.args, seed)
    command = [sys.executable, "-m", "pytest", "-p", __name__, "--pdb", *words]
    with tempfile.TemporaryDirectory(prefix="modtests-") as folder:
        path = Path(folder, "tests.json")
        path.write_text(json.dumps(tests), encoding="utf-8")
        env = backend.environ(os.environ) | arguments.hash_seed(plan.seed)
        env[_TESTS_VARIABLE] = str(path)
        # Ctrl-C belongs to the debugger. A handler, unlike SIG_IGN, is not inherited.
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            return subprocess.call(command, env=env)
        finally:
            signal.signal(signal.SIGINT, previous)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    config.stash[_DIST] = config.option.dist
    config.option.numprocesses, config.option.lf = 0, False
    config.option.continue_on_collection_errors = True
    return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(
    config: pytest.Config, items: list[pytest.Item]
) -> Generator[None]:
    yield
    wanted = json.loads(Path(os.environ.pop(_TESTS_VARIABLE)).read_bytes())
    by_id = {id_of(item): item for item in items}
    if absent := [test for test in wanted if test not in by_id]:
        raise pytest.UsageError(
            f"{absent[0]} is not collected here. Check out the recorded commit."
        )
    names = zip(map(id_of, items), groups_of(items, config.stash[_DIST]), strict=True)
    groups = Groups({test: name for test, name in names if name is not None})
    items[:] = [by_id[step.test] for step in groups.steps(wanted, without=())]
