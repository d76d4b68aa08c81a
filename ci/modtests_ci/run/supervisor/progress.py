"""Shows that a shard is alive: one line that is redrawn on a terminal, a few lines in a log."""

import contextlib
import datetime
import shutil
import time
from collections import Counter
from collections.abc import Mapping
from typing import TextIO

from modtests_ci.records.journal import Attempt
from modtests_ci.text import clip, inert, one_line

FIRST_LINE_AFTER = 5.0
"""Seconds. In a log the pauses between lines double from this, up to `LONGEST_PAUSE`."""
LONGEST_PAUSE = 30.0
MOST_FAILURES_NAMED = 10

_WORTH_NAMING = 3.0
_REDRAW = 0.2
_ERASE = "\r\x1b[K"


class Progress:
    def __init__(self, shard: str, total: int, stream: TextIO | None) -> None:
        """Without a stream it only counts."""
        self.total = total
        self._shard, self._stream = shard, stream
        self._live = stream is not None and stream.isatty()
        self._began = time.monotonic()
        self._pause = _REDRAW if self._live else FIRST_LINE_AFTER
        self._due = self._began + self._pause
        self._states: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._failures = 0

    def count(self, test: str, attempt: Attempt) -> None:
        before = self._states.get(test)
        state = "failed" if attempt.failed else "flaky" if before == "failed" else attempt.outcome
        if before:
            self._counts[before] -= 1
        self._states[test] = state
        self._counts[state] += 1
        if attempt.failed and before is None:
            self._failures += 1
            if self._failures <= MOST_FAILURES_NAMED:
                news = f"{attempt.outcome}: {clip(test, 200)}: {clip(attempt.headline, 200)}"
                self._show(f"{self._shard}: {news}", keep=True)

    def correct(self, test: str, state: str | None) -> None:
        """Failures of it were other tests' doing, or a device's. `None`: it has yet to run."""
        if before := self._states.pop(test, None):
            self._counts[before] -= 1
        if state:
            self._states[test] = state
            self._counts[state] += 1

    def tick(self, under_way: Mapping[str, float]) -> None:
        """`under_way` holds what each process is doing, and for how many seconds."""
        now = time.monotonic()
        if now < self._due:
            return
        if not self._live:
            self._pause = min(2 * self._pause, LONGEST_PAUSE)
        self._due = now + self._pause
        what, seconds = max(under_way.items(), key=lambda each: each[1], default=("", 0.0))
        slow = f"; {seconds:.0f} s so far: {clip(what, 200)}" if seconds > _WORTH_NAMING else ""
        self._show(self.line() + slow, keep=not self._live)

    def line(self) -> str:
        elapsed = datetime.timedelta(seconds=round(time.monotonic() - self._began))
        counts = "".join(f", {n:,} {state}" for state, n in sorted(self._counts.items()) if n)
        return f"{self._shard}: {len(self._states):,} of {self.total:,} tests in {elapsed}{counts}"

    def close(self) -> None:
        if self._live:
            self._show("", keep=False)

    def _show(self, line: str, *, keep: bool) -> None:
        if self._stream is None:
            return
        line = inert(one_line(line))
        text = f"{line}\n" if keep else line[: shutil.get_terminal_size().columns - 1]
        with contextlib.suppress(OSError):  # A closed pipe is no reason to lose a run.
            self._stream.write(_ERASE + text if self._live else text)
            self._stream.flush()
