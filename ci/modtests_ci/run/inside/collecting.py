"""A worker's collection, as the supervisor is to know it."""

import gc
import os
import sys
from collections.abc import Generator

import pytest

from modtests_ci.plugin.collection import describe_failure
from modtests_ci.plugin.entry import devices_needed
from modtests_ci.plugin.identity import axes_of, group_of, id_of
from modtests_ci.run.inside.session import Session, as_text
from modtests_ci.run.messages import Busy, Found, Trouble

DIST = pytest.StashKey[str]()
"""The `--dist` that the user gave, which xdist erases in a worker."""

FOUND = pytest.StashKey[tuple[Found, dict[str, pytest.Item]]]()

_SELDOM = 100_000


class Collecting:
    def __init__(self, session: Session) -> None:
        self._link, self._describe = session.link, session.brief.describe
        self._skipped: dict[str, str] = {}
        self._capture_files: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Collection allocates much and frees little, so garbage is looked for seldom."""
        usual = gc.get_threshold()
        gc.set_threshold(_SELDOM, *usual[1:])
        try:
            return (yield)
        finally:
            if gc.get_threshold()[0] == _SELDOM:
                gc.set_threshold(*usual)

    @pytest.hookimpl(trylast=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        """Descriptors 1 and 2 are now the files in which pytest captures a test's output."""
        capture = getattr(early_config.known_args_namespace, "capture", None)
        if sys.platform == "linux" and capture == "fd":
            self._capture_files = [f"/proc/{os.getpid()}/fd/{os.dup(fd)}" for fd in (1, 2)]

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File | pytest.Directory):
            file = id_of(collector)
            self._link.send(Busy(f"importing {file}", file))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._link.send(Trouble(describe_failure(report)))
        elif report.skipped and isinstance(report.longrepr, tuple):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self._skipped[as_text(report.nodeid)] = as_text(reason)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._link.send(Busy("running the collection hooks"))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        tests = [id_of(item) for item in session.items]
        items = dict(zip(tests, session.items, strict=True))
        found = Found(tests, {}, {}, {}, self._skipped, self._capture_files)
        if self._describe:
            _describe(found, items, session.config)
        session.stash[FOUND] = found, items


def _describe(found: Found, items: dict[str, pytest.Item], config: pytest.Config) -> None:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config.option, "dist", config.stash[DIST])
        for test, item in items.items():
            if axes := axes_of(item):
                found.axes[test] = axes
            if (needed := devices_needed(item)) > 1:
                found.devices_needed[test] = needed
            if (group := group_of(item)) is not None:
                found.groups[test] = as_text(group)
