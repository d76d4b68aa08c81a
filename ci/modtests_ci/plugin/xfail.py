"""Applies the `[[tool.modtests.xfail]]` entries and the baseline to test reports."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from modtests_ci.baseline.entries import Baseline, sight
from modtests_ci.baseline.file import BASELINE_FILE
from modtests_ci.config import Xfail
from modtests_ci.known import KnownFailure, backend_of, can_be_known, cover, unexpected_pass
from modtests_ci.plugin.findings import FINDINGS
from modtests_ci.plugin.identity import axes_of, id_of
from modtests_ci.records.finding import Finding, finding_of
from modtests_ci.wording import describe, plural

_BASELINED = "mt_baselined"
"""An attribute of a report, so that it reaches xdist's controller."""


@dataclass(slots=True)
class _Execution:
    is_calling: bool = False
    """A report that is made meanwhile is a subtest's."""
    has_failed: bool = False
    covered: Finding | None = None


_EXECUTION = pytest.StashKey[_Execution]()


class KnownFailures:
    def __init__(self, entries: Sequence[Xfail], baseline: Baseline | None, backend: str) -> None:
        self._entries, self._baseline, self._backend = entries, baseline, backend
        self._baselined: set[str] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        execution = item.stash.setdefault(_EXECUTION, _Execution())
        execution.is_calling = True
        try:
            return (yield)
        finally:
            execution.is_calling = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "setup":
            item.stash[_EXECUTION] = _Execution()
        execution = item.stash.setdefault(_EXECUTION, _Execution())
        if report.failed:
            if call.excinfo and (covered := self._cover(item, call.excinfo.value, call.when)):
                _xfail(report, covered)
                execution.covered = execution.covered or covered
            else:
                execution.has_failed = True
        elif report.passed and call.when == "call" and not execution.is_calling:
            if execution.has_failed:
                return report  # pytest fails it for its subtests.
            if execution.covered:
                _xfail(report, execution.covered)
            elif finding := unexpected_pass(self._configured(item)):
                report.outcome, report.longrepr = "failed", describe(finding)
                item.stash[FINDINGS] = (finding,)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if getattr(report, _BASELINED, False):
            self._baselined.add(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._baselined:
            failures = plural(len(self._baselined), "failure")
            terminalreporter.write_line(f"{BASELINE_FILE} covers {failures}.", yellow=True)

    def _configured(self, item: pytest.Item) -> list[KnownFailure]:
        test, axes = id_of(item), axes_of(item)
        backend = backend_of(self._backend, axes)
        return [_known(entry) for entry in self._entries if entry.selects(test, backend, axes)]

    def _cover(self, item: pytest.Item, error: BaseException, when: str) -> Finding | None:
        """The finding to name, if all are covered: a cell has one for each case that fails."""
        if not can_be_known(raised := finding_of(error)):
            return None
        found = item.stash.get(FINDINGS, ())
        own = [each for each in found if each.kind == "failure" and each.check and when == "call"]
        configured = [] if when == "teardown" else self._configured(item)
        judged = [self._judge(item, each, configured) for each in own or [raised]]
        is_covered = all(each.kind == "known" for each in judged)
        # Of many subtests with one known error, one is enough.
        if own or (is_covered and judged[0].reason not in (each.reason for each in found)):
            item.stash[FINDINGS] = (*judged, *(each for each in found if each not in own))
        return max(judged, key=lambda each: each.known_from == "baseline") if is_covered else None

    def _judge(self, item: pytest.Item, finding: Finding, known: list[KnownFailure]) -> Finding:
        if self._baseline:
            axes = axes_of(item)
            sighting = sight(id_of(item), backend_of(self._backend, axes), axes, finding)
            known = [*known, *self._baseline.known(sighting)]
        # An entry names the error that a plain test raised, and none that this was raised from.
        outermost = finding if finding.check else replace(finding, raised=finding.raised[:1])
        return replace(cover(known, outermost), raised=finding.raised)


def _known(entry: Xfail) -> KnownFailure:
    """An entry that names an error covers it wherever it shows. Any other is strict."""
    raises = (entry.raises.rpartition(".")[2],) if entry.raises else ()
    cure = "" if entry.names_an_error else "Remove or narrow its entry in [[tool.modtests.xfail]]."
    return KnownFailure(entry.reason, raises, entry.match, cure, "xfail")


def _xfail(report: pytest.TestReport, finding: Finding) -> None:
    report.outcome, report.wasxfail = "skipped", finding.reason
    if finding.known_from == "baseline":
        report.wasxfail = f"In the baseline: {finding.reason}"
        setattr(report, _BASELINED, True)
