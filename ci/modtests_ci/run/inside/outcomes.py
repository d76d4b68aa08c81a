"""Reduces pytest's reports of one test to what the journal keeps."""

from collections.abc import Iterator, Sequence

import pytest

from modtests_ci.records.journal import AttemptOutcome
from modtests_ci.run.stacks import without_machinery

Verdict = tuple[AttemptOutcome, str]

_RERUN = "rerun"
"""The outcome that pytest-rerunfailures gives to a failure which it tries again."""


def verdicts(reports: Sequence[pytest.TestReport]) -> list[Verdict]:
    """One, unless a plugin ran the test several times."""
    return [_verdict(each) for each in _executions(reports)]


def has_failed(report: pytest.TestReport) -> bool:
    return report.failed or str(report.outcome) == _RERUN


def headline(report: pytest.TestReport) -> str:
    """The error's own line, as in `ValueError: too big`."""
    crash = getattr(report.longrepr, "reprcrash", None)
    text = crash.message if crash else getattr(report.longrepr, "errorstring", None)
    if text is None and hasattr(report.longrepr, "reprlocation_lines"):
        text = "DocTestFailure: an example did not give the output that it shows"
    line = str(text or report.longreprtext).strip().partition("\n")[0]
    return f"AssertionError: {line}" if line.startswith("assert ") else line


def _executions(reports: Sequence[pytest.TestReport]) -> Iterator[list[pytest.TestReport]]:
    execution: list[pytest.TestReport] = []
    for report in reports:
        if report.when == "setup" and execution:
            yield execution
            execution = []
        execution.append(report)
    yield execution


def _verdict(reports: Sequence[pytest.TestReport]) -> Verdict:
    if failures := [report for report in reports if has_failed(report)]:
        outcome: AttemptOutcome = "failed" if failures[0].when == "call" else "error"
        return outcome, _describe(failures, reports[-1])
    own = [report for report in reports if not isinstance(report, pytest.SubtestReport)]
    for report in own:
        if report.skipped and hasattr(report, "wasxfail"):
            return "xfailed", str(report.wasxfail).removeprefix("reason: ")
        if report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
            return "skipped", str(reason).removeprefix("Skipped: ")
    if not any(report.when == "call" for report in own):
        return "skipped", "pytest did not call the test, as under --setup-only"
    return "passed", ""


def _describe(failures: Sequence[pytest.TestReport], last: pytest.TestReport) -> str:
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
