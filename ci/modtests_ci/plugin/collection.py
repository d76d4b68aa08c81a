"""Files that cannot be collected, treated alike by planner and workers."""

from collections.abc import Collection

import pytest

from modtests_ci.plugin.identity import id_of


def describe_failure(report: pytest.CollectReport) -> str:
    """The error's own line first, then the traceback."""
    text = report.longreprtext.encode(errors="backslashreplace").decode()
    errors = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
    headline = errors[-1] if errors else text.partition("\n")[0]
    return f"Cannot collect {report.nodeid or 'the tests'}: {headline}\n\n{text}"


class LeaveOut:
    """Does not import the files that killed or hung the planner, so that the others can run."""

    def __init__(self, files: Collection[str]) -> None:
        self._files = files

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.File | pytest.Directory) and (
            id_of(collector) in self._files
        ):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None
