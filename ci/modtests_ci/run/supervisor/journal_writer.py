"""Writes a shard's journal, an event at a time, and takes it up again after an interruption."""

import os
import re
from collections import defaultdict
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.records.journal import (
    Attempt,
    Event,
    Note,
    Problem,
    Ran,
    Started,
    encode,
    read_journal,
)


class JournalWriter:
    """Unbuffered: an event survives the death of this process once `write` has returned."""

    def __init__(self, path: Path, started: Started, *, resume: bool) -> None:
        earlier = _take_up(path, started) if resume else ()
        self.attempts: defaultdict[str, list[Attempt]] = defaultdict(list)
        """Those from before a resume."""
        for event in earlier:
            if isinstance(event, Ran):
                self.attempts[event.test].append(event.attempt)
        self._said = {event for event in earlier if isinstance(event, Note | Problem)}
        self._file = path.open("ab" if resume else "wb")
        self.write(started)

    @property
    def first_serial(self) -> int:
        """A number above that of every worker so far."""
        workers = {attempt.worker for attempts in self.attempts.values() for attempt in attempts}
        numbers = (re.search(r"\d+", worker) for worker in workers)
        return max((int(number[0]) + 1 for number in numbers if number), default=0)

    def write(self, event: Event) -> None:
        self._file.write(encode(event))
        self._file.flush()

    def say(self, event: Note | Problem) -> None:
        """Writes it once, however many workers report it."""
        if event not in self._said:
            self._said.add(event)
            self.write(event)

    def close(self) -> None:
        self._file.close()


def _take_up(path: Path, started: Started) -> tuple[Event, ...]:
    whole_lines = path.read_bytes().rfind(b"\n") + 1 if path.exists() else 0
    if not whole_lines:
        path.unlink(missing_ok=True)
        return ()
    first = read_journal(path).started
    if (first.plan, first.shard) != (started.plan, started.shard):
        raise UsageError(
            f"{path} is of shard {first.shard} of plan {first.plan}, not of {started.shard} of "
            f"plan {started.plan}. Run the shard without --resume."
        )
    os.truncate(path, whole_lines)  # A kill may have left half a line.
    return read_journal(path).events
