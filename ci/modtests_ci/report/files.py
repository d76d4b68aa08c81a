"""The table of report files, and how one reaches the disk."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from modtests_ci.errors import UsageError
from modtests_ci.records.summary import SUMMARY_FILE, Summary
from modtests_ci.report.junit import render_junit
from modtests_ci.report.markdown import render_markdown
from modtests_ci.report.page import render_page
from modtests_ci.report.summary_json import render_json


class _Format(NamedTuple):
    render: Callable[[Summary], Iterable[bytes]]
    mark: bytes
    """Stands near the start of the file, and tells it from another program's of that name."""


# summary.json comes first: CI reads the verdict from it, so it gets the last room on a full disk.
_FORMATS = {
    SUMMARY_FILE: _Format(render_json, b'"verdict"'),
    "junit.xml": _Format(render_junit, b'<testsuites name="modtests"'),
    "summary.md": _Format(render_markdown, b" modtests: "),
    "report.html": _Format(render_page, b" modtests</title>"),
}

REPORT_FILES = tuple(_FORMATS)


def write_reports(summary: Summary, out: Path) -> None:
    """Write each of `REPORT_FILES` into the folder `out`. Raises `UsageError` if it cannot."""
    for name, format in _FORMATS.items():
        _write(format.render(summary), out / name)


def delete_reports(out: Path) -> None:
    """Delete those that we wrote."""
    for path in _present(out):
        if _is_ours(path):
            path.unlink()


def set_aside_namesakes(out: Path) -> Iterator[tuple[Path, Path]]:
    """Rename other programs' files that a report would replace. Yields the old and new paths."""
    for path in _present(out):
        if not _is_ours(path):
            names = (path.with_name(f"{path.name}.{n}.orig") for n in itertools.count(1))
            yield path, path.rename(next(name for name in names if not name.exists()))


def _present(out: Path) -> list[Path]:
    return [out / name for name in _FORMATS if (out / name).is_file()]


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return _FORMATS[path.name].mark in file.read(1024)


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
