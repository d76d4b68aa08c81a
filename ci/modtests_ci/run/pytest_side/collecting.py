"""Reports a collection as it goes, in a worker and in the planner's subprocess."""

import gc
from collections.abc import Callable, Generator

import pytest

from modtests_ci.plugin.entry import EXCLUSIVE_MARK, devices_needed
from modtests_ci.plugin.groups import groups_of
from modtests_ci.plugin.identity import SMALL, axes_of, id_of
from modtests_ci.run.protocol.messages import Busy, Message, SessionError, Test
from modtests_ci.text import escaped

_SELDOM = 100_000


class Collecting:
    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self.skipped_files: dict[str, str] = {}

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

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File | pytest.Directory):
            file = id_of(collector)
            self._send(Busy(f"importing {file}", file))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        file = escaped(report.nodeid)
        if report.failed:
            text = escaped(report.longreprtext)
            errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
            error = errors[-1] if errors else text.partition("\n")[0]
            self._send(
                SessionError(f"Cannot collect {file or 'the tests'}: {error}\n\n{text}", file=file)
            )
        elif report.skipped and isinstance(report.longrepr, tuple):
            self.skipped_files[file] = escaped(report.longrepr[2].removeprefix("Skipped: "))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._send(Busy("running the collection hooks"))


def describe(items: list[pytest.Item], dist: str) -> list[Test]:
    """`dist` is the `--dist` that the user gave."""
    grouped = zip(items, groups_of(items, dist), strict=True)
    return [
        Test(
            id_of(item),
            axes_of(item),
            group,
            devices_needed(item),
            small=item.stash.get(SMALL, False),
            exclusive=item.get_closest_marker(EXCLUSIVE_MARK) is not None,
        )
        for item, group in grouped
    ]
