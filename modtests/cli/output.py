"""What the commands print: results on standard output, messages on standard error."""

import io
import sys
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from modtests_ci.errors import UsageError
from modtests_ci.records.summary import EXIT_CODES, Summary
from modtests_ci.report import print_summary, write_reports
from modtests_ci.report.files import set_aside_namesakes
from modtests_ci.text import inert


class _Pipe(io.FileIO):
    """Drops all that follows a fault, and keeps quiet if that is only a reader who has left."""

    _broken = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._broken else super().write(data)
        except OSError as error:
            self._broken = True
            if not isinstance(error, BrokenPipeError):
                raise UsageError(f"Cannot print: {error.strerror}. Redirect elsewhere.") from None
            return len(data)


def make_printing_safe() -> None:
    """Neither a reader that has left, as `head` does, nor a narrow encoding may end a run."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None or stream is not getattr(sys, f"__{name}__"):  # A caller has taken it.
            continue
        if not stream.isatty():
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            stream = io.TextIOWrapper(pipe, stream.encoding, line_buffering=True)
            setattr(sys, name, stream)
        stream.reconfigure(errors="backslashreplace")


def say(message: str) -> None:
    click.echo(inert(message), err=True)


def show_summary(summary: Summary, out: Path | None) -> None:
    print_summary(summary, out, Console())


def conclude(summary: Summary, out: Path) -> int:
    """Write the four outputs and print the summary. Returns the exit status."""
    written = None
    try:
        set_aside_namesakes(summary, out, say)
        write_reports(summary, out)
        written = out
    finally:
        show_summary(summary, written)
    return EXIT_CODES[summary.verdict]
