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

from modtests_ci.plan.events import EVENTS_VARIABLE, Event, Failed, Found, Importing, Test
from modtests_ci.plugin.collection import describe_failure
from modtests_ci.plugin.identity import axes_of, group_of, id_of
from modtests_ci.processes import die_with_parent
from modtests_ci.run.preload import preloadable

_EVENTS = Path(os.environ.pop(EVENTS_VARIABLE))
_FIRST_ENVIRONMENT = dict(os.environ)


def _tell(event: Event) -> None:
    with _EVENTS.open("ab") as file:
        file.write(msgspec.json.encode(event) + b"\n")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests() -> Generator[None]:
    die_with_parent()
    gc.disable()  # Collection allocates much and frees little, and this process ends after it.
    stderr = os.dup(2)  # Before pytest captures it.
    faulthandler.enable(stderr)
    if sys.platform != "win32":
        faulthandler.register(signal.SIGTERM, stderr)
    _tell(Importing(None))
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """Whatever the user's options ask for, list every test and write no report."""
    config.option.maxfail = 0
    config.option.verbose = -2
    config.option.xmlpath = None


def pytest_collectstart(collector: pytest.Collector) -> None:
    if isinstance(collector, pytest.File | pytest.Directory):
        _tell(Importing(id_of(collector)))


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed:
        _tell(Failed(describe_failure(report)))


def pytest_collection_modifyitems() -> None:
    _tell(Importing(None))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    result = yield  # Raises if collection is abandoned, whereas pytest_collection_finish is called.
    tests = [Test(id_of(item), axes_of(item), group_of(item)) for item in session.items]
    _tell(Found(tests, preloadable(_FIRST_ENVIRONMENT, os.environ, sys.modules)))
    gc.freeze()
    return result
