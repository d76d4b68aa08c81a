"""Reduces what pytest reports of one test to the attempts that the journal keeps."""

import copy
import sys
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field

import pytest

from modtests_ci.adapters.pytest_internals import error_text
from modtests_ci.plugin.findings import FINDINGS
from modtests_ci.records.finding import Finding, finding_of
from modtests_ci.records.journal import Attempt, AttemptOutcome
from modtests_ci.run.protocol.messages import LONGEST_MESSAGE
from modtests_ci.run.protocol.stacks import without_machinery
from modtests_ci.signatures import distinct_errors
from modtests_ci.text import escaped, excerpt, str_of

_RERUN = "rerun"
"""The outcome that pytest-rerunfailures gives to a failure which it tries again."""

_RETRIED = "retried"
"""That of pytest-retry, which then writes the last result into the same report."""

_LARGE_IMPORT = 50
"""In modules."""

_CLOCK = time.perf_counter
"""Taken before a test can replace it."""

_Step = tuple[pytest.TestReport, Finding | None]
"""A report, and the exception behind it."""


@dataclass(slots=True)
class _Execution:
    phases: dict[str, _Step] = field(default_factory=dict)
    subtests: list[_Step] = field(default_factory=list)
    findings: tuple[Finding, ...] = ()
    """Those that a cell handed over."""
    suite_properties: list[tuple[str, object]] = field(default_factory=list)
    shared_seconds: float = 0.0
    imported: bool = False


class Attempts:
    """Sees each report when it is made: a plugin that runs a test again may log it late, or not."""

    def __init__(self) -> None:
        self._executions = [_Execution()]
        self._modules = len(sys.modules)

    def take(self) -> list[Attempt]:
        """Those since the last call: one, unless a plugin ran the test several times."""
        executions, self._executions = self._executions, [_Execution()]
        return [_attempt(each) for each in executions]

    def so_far(self) -> list[Attempt]:
        """What `take` would give, once only the teardown is left."""
        phases = self._executions[-1].phases
        is_over = "call" in phases or not all(report.passed for report, _ in phases.values())
        return [_attempt(each) for each in self._executions] if is_over else []

    @pytest.fixture(scope="session")
    def record_testsuite_property(self) -> Callable[[str, object], None]:
        """In the place of pytest's, which drops what it is given in a worker."""
        return lambda name, value: self._executions[-1].suite_properties.append((name, value))

    def pytest_runtest_logstart(self) -> None:
        self._modules = len(sys.modules)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        start = _CLOCK()
        try:
            return (yield)
        finally:
            if request.scope != "function":
                self._executions[-1].shared_seconds += _CLOCK() - start

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "setup" and self._executions[-1].phases:
            self._executions.append(_Execution())
        execution = self._executions[-1]
        execution.phases[call.when] = report, call.excinfo and finding_of(call.excinfo.value)
        execution.imported = len(sys.modules) >= self._modules + _LARGE_IMPORT
        if call.when == "teardown":  # Shared fixtures end within their last test's.
            execution.shared_seconds += call.duration
        if call.when == "teardown" and FINDINGS in item.stash:
            execution.findings = item.stash[FINDINGS]
            del item.stash[FINDINGS]
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """A subtest's report is logged as a copy, and pytest-forked makes its own elsewhere."""
        execution, when = self._executions[-1], str(report.when)
        _, finding = execution.phases.get(when, (None, None))
        if isinstance(report, pytest.SubtestReport):
            execution.phases.pop(when, None)
            execution.subtests.append((report, finding))
        elif str(report.outcome) == _RETRIED:
            execution.phases[when] = copy.copy(report), finding
            self._executions.append(_Execution())
        else:
            execution.phases[when] = report, finding


def has_failed(report: pytest.TestReport) -> bool:
    return report.failed or str(report.outcome) in (_RERUN, _RETRIED)


def headline(report: pytest.TestReport) -> str:
    """The error's own line, as in `ValueError: too big`."""
    line = escaped(error_text(report).strip()[:LONGEST_MESSAGE].partition("\n")[0])
    return f"AssertionError: {line}" if line.startswith("assert ") else line


def _attempt(execution: _Execution) -> Attempt:
    own = [report for report, _ in execution.phases.values()]
    steps = (*execution.subtests, *execution.phases.values())
    failures = [(report, finding) for report, finding in steps if has_failed(report)]
    findings = execution.findings
    if failures:
        first, _ = failures[0]
        outcome: AttemptOutcome = "failed" if first.when == "call" else "error"
        message = _describe([report for report, _ in failures], steps[-1][0])
        seen = [finding or Finding("failure", headline(report)) for report, finding in failures]
        if any(each.kind == "failure" for each in findings):
            findings = (*findings, *seen[1:])
        else:
            findings = (*distinct_errors(seen), *findings)
    else:
        outcome, message = _without_failure(own)
    return Attempt(
        outcome,
        0.0,
        escaped(excerpt(message, LONGEST_MESSAGE)),
        findings=findings,
        properties=_as_texts(own[-1].user_properties if own else ()),
        suite_properties=_as_texts(execution.suite_properties),
        shared_seconds=max(0.0, round(execution.shared_seconds, 1)),
        imported=execution.imported,
    )


def _as_texts(properties: Iterable[tuple[str, object]]) -> tuple[tuple[str, str], ...]:
    def text(value: object) -> str:
        return escaped(excerpt(str_of(value), LONGEST_MESSAGE))

    return tuple((text(name), text(value)) for name, value in properties)


def _without_failure(reports: list[pytest.TestReport]) -> tuple[AttemptOutcome, str]:
    for report in reports:
        if report.skipped and hasattr(report, "wasxfail"):
            return "xfailed", str(report.wasxfail).removeprefix("reason: ")
        if report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
            return "skipped", str(reason).removeprefix("Skipped: ")
    if not any(report.when == "call" for report in reports):
        return "skipped", "pytest did not call the test, as under --setup-only"
    return "passed", ""


def _describe(failures: list[pytest.TestReport], last: pytest.TestReport) -> str:
    parts = [headline(failures[0])]
    for report in failures:
        if isinstance(report, pytest.SubtestReport):
            parts.append(f"In subtest {report.head_line}:")
        elif report.when != "call":
            parts.append(f"In {report.when}:")
        parts.append(without_machinery(report.longreprtext))
    # Each report repeats the sections of those before it; only a subtest's has its own.
    sections = dict.fromkeys(section for report in (*failures, last) for section in report.sections)
    parts += [f"--- {title} ---\n{text.rstrip()}" for title, text in sections]
    return "\n\n".join(parts)
