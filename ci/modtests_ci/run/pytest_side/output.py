"""Keeps a test's output within bounds, before pytest reads it into memory."""

import os
import sys
from collections.abc import Generator
from os import lseek  # By name, so that a test may mock that of `os`.

import pytest

from modtests_ci.adapters.pytest_internals import error_text
from modtests_ci.run.protocol.messages import LONGEST_MESSAGE
from modtests_ci.run.pytest_side.attempts import headline
from modtests_ci.text import clip, excerpt

_MOST_BYTES = 1_000_000


class Output:
    def __init__(self) -> None:
        self._files: list[int] = []

    @property
    def paths(self) -> tuple[str, ...]:
        """By which another process can open the capture files."""
        files = self._files if sys.platform == "linux" else ()
        return tuple(f"/proc/{os.getpid()}/fd/{file}" for file in files)

    @pytest.hookimpl(trylast=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        """Descriptors 1 and 2 are now the files in which pytest captures a test's output."""
        if getattr(early_config.known_args_namespace, "capture", None) == "fd":
            self._files = [os.dup(1), os.dup(2)]

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None]:
        try:
            return (yield)
        finally:
            for file in self._files:
                _cut(file)

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Errors, logs and `--capture=sys` are in memory already. No more copies are made."""
        if report.failed and len(error_text(report)) > LONGEST_MESSAGE:
            text = excerpt(report.longreprtext, LONGEST_MESSAGE // 2)
            report.longrepr = f"{clip(headline(report), 1_000)}\n\n{text}"
        report.sections = [(name, excerpt(text, LONGEST_MESSAGE)) for name, text in report.sections]


def _cut(file: int) -> None:
    size, kept = lseek(file, 0, os.SEEK_END), LONGEST_MESSAGE // 5
    if size > _MOST_BYTES:
        lseek(file, -kept, os.SEEK_END)
        end = os.read(file, kept)
        os.ftruncate(file, lseek(file, kept, os.SEEK_SET))
        os.write(file, f"\n[... {size - 2 * kept:,} bytes left out ...]\n".encode() + end)
