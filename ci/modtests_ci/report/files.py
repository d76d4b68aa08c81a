"""The table of report files, and how one reaches the disk."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.records.summary import SUMMARY_FILE, Summary
from modtests_ci.report.junit import render_junit
from modtests_ci.report.markdown import render_markdown
from modtests_ci.report.page import render_page
from modtests_ci.report.summary_json import render_json

# summary.json comes first: CI reads the verdict from it, so it gets the last room on a full disk.
_FORMATS: dict[str, Callable[[Summary], Iterable[bytes]]] = {
    SUMMARY_FILE: render_json,
    "junit.xml": render_junit,
    "summary.md": render_markdown,
    "report.html": render_page,
}

REPORT_FILES = tuple(_FORMATS)


def write_reports(summary: Summary, out: Path) -> None:
    """Write each of `REPORT_FILES` into the folder `out`. Raises `UsageError` if it cannot."""
    for name, render in _FORMATS.items():
        _write(render(summary), out / name)


def write_junit(summary: Summary, path: Path) -> None:
    _write(render_junit(summary), path)


def _write(chunks: Iterable[bytes], path: Path) -> None:
    """A reader finds the whole of the old file or the whole of the new one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.writelines(chunks)
        partial.replace(path)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. "
            "Give --out a folder that is writable and has room."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
