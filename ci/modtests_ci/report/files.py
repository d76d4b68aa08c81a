"""The table of report files, and how one reaches the disk."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from modtests_ci.namesakes import bears_mark, set_aside
from modtests_ci.records.bulk import without_gc
from modtests_ci.records.summary import SUMMARY_FILE, Summary
from modtests_ci.report.digest import Digest, digest_of
from modtests_ci.report.junit import render_junit
from modtests_ci.report.lcov import LCOV_FILE, LCOV_MARK, render_lcov
from modtests_ci.report.markdown import render_markdown
from modtests_ci.report.page import render_page
from modtests_ci.report.summary_json import render_json
from modtests_ci.saving import save


class _Format(NamedTuple):
    render: Callable[[Digest], Iterable[bytes]]
    mark: bytes
    """Stands near the start of the file, and tells it from another program's of that name."""


# summary.json comes first: CI reads the verdict from it, so it gets the last room on a full disk.
_FORMATS = {
    SUMMARY_FILE: _Format(lambda digest: render_json(digest.summary), b'"verdict"'),
    "junit.xml": _Format(
        lambda digest: render_junit(digest.summary), b'<testsuites name="modtests"'
    ),
    "summary.md": _Format(render_markdown, b" modtests: "),
    "report.html": _Format(render_page, b" modtests</title>"),
}

REPORT_FILES = tuple(_FORMATS)
_MARKS = {name: format.mark for name, format in _FORMATS.items()} | {LCOV_FILE: LCOV_MARK}


@without_gc()
def write_reports(summary: Summary, out: Path) -> None:
    """Write each of `REPORT_FILES` into the folder `out`. Raises `UsageError` if it cannot."""
    digest = digest_of(summary)
    for name, format in _FORMATS.items():
        save(format.render(digest), out / name)
    if summary.coverage:
        save(render_lcov(summary.coverage), out / LCOV_FILE)
    elif bears_mark(out / LCOV_FILE, LCOV_MARK):
        (out / LCOV_FILE).unlink()


def delete_reports(out: Path) -> None:
    """Delete those that we wrote."""
    for name, mark in _MARKS.items():
        if bears_mark(out / name, mark):
            (out / name).unlink()


def set_aside_namesakes(summary: Summary, out: Path, say: Callable[[str], None]) -> None:
    """Rename other programs' files that a report would replace."""
    for name in _MARKS if summary.coverage else _FORMATS:
        set_aside(out / name, _MARKS[name], say)


def write_junit(summary: Summary, path: Path) -> None:
    save(render_junit(summary), path)
