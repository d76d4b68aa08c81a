"""The pytest plugin inside the planner's subprocess. It reports to a file, an event a line."""

import faulthandler
import gc
import os
import signal
import sys
from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from modtests_ci.plan.narrowing import Narrowing
from modtests_ci.processes import die_with_parent
from modtests_ci.run.preload import preloadable
from modtests_ci.run.protocol.messages import SETTINGS_VARIABLE, Found, Message
from modtests_ci.run.pytest_side.collecting import Collecting, describe

_EVENTS = Path(os.environ.pop(SETTINGS_VARIABLE))
_FIRST_ENVIRONMENT = dict(os.environ)
_MAXFAIL = pytest.StashKey[int]()


def _tell(event: Message) -> None:
    with _EVENTS.open("ab") as file:
        file.write(msgspec.json.encode(event) + b"\n")


_COLLECTING = Collecting(_tell)
_NARROWING = Narrowing()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests() -> Generator[None]:
    die_with_parent()
    gc.disable()  # Collection allocates much and frees little, and this process ends after it.
    stderr = os.dup(2)  # Before pytest captures it.
    faulthandler.enable(stderr)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, stderr)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Whatever the user's options ask for, list every test and write no report."""
    config.stash[_MAXFAIL], config.option.maxfail = config.option.maxfail or 0, 0
    config.option.verbose = -2
    config.option.xmlpath = None
    config.pluginmanager.register(_COLLECTING)
    config.pluginmanager.register(_NARROWING)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    result = yield  # Raises if collection is abandoned, whereas pytest_collection_finish is called.
    tests = describe(session.items, session.config.getoption("dist", "no"))
    preload = preloadable(_FIRST_ENVIRONMENT, os.environ, sys.modules)
    durations = session.config.getoption("durations", None)
    asked = _NARROWING.filters(session.config), session.config.stash[_MAXFAIL]
    _tell(Found(tests, _COLLECTING.skipped_files, (), preload, *asked, durations))
    gc.freeze()
    return result
