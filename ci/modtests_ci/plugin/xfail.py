"""Applies the `[[tool.modtests.xfail]]` entries to test reports."""

from collections.abc import Generator, Sequence

import pytest

from modtests_ci.config import Xfail
from modtests_ci.plugin.identity import axes_of, id_of


class KnownFailures:
    def __init__(self, entries: Sequence[Xfail], backend: str) -> None:
        self._entries = entries
        self._backend = backend

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" or report.skipped:
            return report
        test, axes = id_of(item), axes_of(item)
        backend = axes.get("device", self._backend)
        for entry in self._entries:
            if not entry.selects(test, backend, axes):
                continue
            if report.failed and _covers(entry, call.excinfo):
                report.outcome = "skipped"
                report.wasxfail = entry.reason
                item.stash[_COVERED] = True
                break
            if report.passed and call.when == "call" and _must_fail(entry, item, call):
                report.outcome = "failed"
                report.longrepr = (
                    f"Passed, but is listed under [[tool.modtests.xfail]] ({entry.reason}). "
                    "Remove or narrow that entry."
                )
                break
        return report


_COVERED = pytest.StashKey[bool]()


def _must_fail(entry: Xfail, item: pytest.Item, call: pytest.CallInfo[None]) -> bool:
    """An entry without `raises` is strict, and satisfied by one failed subtest."""
    return entry.raises is None and not item.stash.get(_COVERED, False)


def _covers(entry: Xfail, raised: pytest.ExceptionInfo[BaseException] | None) -> bool:
    if raised is None:
        return False
    if raised.errisinstance(pytest.fail.Exception) and str(raised.value).startswith("Timeout"):
        return False  # pytest-timeout's
    if entry.raises is None:
        return True
    return entry.raises.rpartition(".")[2] in {kind.__name__ for kind in raised.type.__mro__}
