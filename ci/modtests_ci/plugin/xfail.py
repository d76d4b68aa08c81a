"""Applies the `[[tool.modtests.xfail]]` entries to test reports."""

from collections.abc import Generator, Sequence

import pytest

from modtests_ci.config import Xfail
from modtests_ci.known import KnownFailure, cover, unexpected_pass
from modtests_ci.plugin.findings import FINDINGS
from modtests_ci.plugin.identity import axes_of, id_of
from modtests_ci.records.finding import Finding, raised_from
from modtests_ci.wording import describe

_COVERED = pytest.StashKey[bool]()
"""One failed subtest satisfies a strict entry."""


class XfailEntries:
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
        known = [_known(entry) for entry in self._entries if entry.selects(test, backend, axes)]
        if known and report.failed and call.excinfo:
            _cover(known, item, call.excinfo.value, report)
        elif report.passed and call.when == "call":
            finding = unexpected_pass(known)
            if finding and not item.stash.get(_COVERED, False):
                report.outcome, report.longrepr = "failed", describe(finding)
                item.stash[FINDINGS] = (finding,)
        return report


def _known(entry: Xfail) -> KnownFailure:
    """An entry that names an error covers it wherever it shows. Any other is strict."""
    raises = (entry.raises.rpartition(".")[2],) if entry.raises else ()
    cure = "" if entry.names_an_error else "Remove or narrow its entry in [[tool.modtests.xfail]]."
    return KnownFailure(entry.reason, raises, entry.match, cure)


def _cover(
    known: Sequence[KnownFailure],
    item: pytest.Item,
    error: BaseException,
    report: pytest.TestReport,
) -> None:
    """A cell is xfailed only if every case that fails is covered."""
    if isinstance(error, pytest.fail.Exception) and str(error).startswith("Timeout"):
        return  # pytest-timeout's
    found = item.stash.get(FINDINGS, ())
    failures = [each for each in found if each.kind == "failure"]
    covered = [
        cover(known, each)
        for each in failures or [Finding("failure", raised=raised_from(error)[:1])]
    ]
    if failures:
        item.stash[FINDINGS] = (*covered, *(each for each in found if each.kind != "failure"))
    if all(each.kind == "known" for each in covered):
        report.outcome, report.wasxfail = "skipped", covered[0].reason
        item.stash[_COVERED] = True
