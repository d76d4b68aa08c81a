"""What a step of the merge contributes to the summary."""

from dataclasses import dataclass

from modtests_ci.history.run import Run
from modtests_ci.records.summary import Error, Note, ShardRun
from modtests_ci.text import writable


@dataclass(frozen=True, slots=True)
class Findings:
    runs: tuple[Run, ...] = ()
    shards: tuple[ShardRun, ...] = ()
    errors: tuple[Error, ...] = ()
    notes: tuple[Note, ...] = ()
    scopes: tuple[str, ...] = ()
    """What the verdict is limited to."""

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            self.runs + other.runs,
            self.shards + other.shards,
            self.errors + other.errors,
            self.notes + other.notes,
            self.scopes + other.scopes,
        )


def gap(message: str, shard: str = "") -> Error:
    """Something is absent or unreadable, so the run cannot be green."""
    return Error(shard, writable(message), "incomplete")


def failure(message: str, shard: str = "") -> Error:
    """Something failed outside the tests."""
    return Error(shard, writable(message), "failed")


def note(message: str, snippet: str = "") -> Note:
    return Note(writable(message), snippet)
