"""The outputs of a run. Each is a view of one `Summary`, and decides nothing."""

from modtests_ci.report.files import REPORT_FILES, write_junit, write_reports
from modtests_ci.report.github import publish_to_github
from modtests_ci.report.terminal import print_flaky, print_summary

__all__ = [
    "REPORT_FILES",
    "print_flaky",
    "print_summary",
    "publish_to_github",
    "write_junit",
    "write_reports",
]
