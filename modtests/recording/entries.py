"""What a recording found, as text that can leave its process; and which of it is kept."""

import collections
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

from msgspec import Struct

SETTINGS_VARIABLE = "MODTESTS_RECORD"
TOKEN = re.compile(r"\b_t[0-9a-f]{12,}\b")
PER_CLASS = 3
MAX_ELEMENTS = 1_000_000
"""Of one call's weights, inputs and outputs together."""

Why = Literal["unwritten", "too large", "never ran"]
"""Why a class has no case. Of several reasons, the first of these is given."""


class Settings(Struct, frozen=True):
    """What the command tells the pytest processes."""

    package: str
    max_elements: int
    target: str
    folder: str
    """Where each process leaves its `Recording`."""


class Definition(Struct, frozen=True):
    """What a token stands for. A token is a variable that gets its name only in the file."""

    kind: Literal["import", "constant", "function"]
    name: str
    """The name that it would like to have."""
    code: str
    """The module to import from, the constant's expression, or the function's body."""


class Rank(NamedTuple):
    """Of a call. The least is the best."""

    is_narrowed: bool
    """Its case leaves out a mode, a dtype or an input."""
    is_other_method: bool
    is_empty: bool
    elements: int
    test: str
    turn: int


class Entry(Struct, frozen=True):
    """One case that has been seen to run."""

    module: str
    name: str
    kind: str
    """What it shares with the cases that differ from it only in numbers."""
    configurations: frozenset[str]
    """An entry that shares one of these checks the same thing."""
    rank: Rank
    code: str
    definitions: dict[str, Definition]
    notes: tuple[str, ...] = ()


class Omission(Struct, frozen=True, order=True):
    """A class without a case."""

    module: str
    name: str
    why: Why
    elements: int = 0
    reason: str = ""

    @property
    def explanation(self) -> str:
        large = f"it is too large, with {self.elements:,} elements in its smallest call"
        return large if self.why == "too large" else self.reason


class Recording(Struct, frozen=True):
    entries: tuple[Entry, ...] = ()
    omissions: tuple[Omission, ...] = ()
    error: str = ""
    """Why the package cannot be recorded at all."""

    @property
    def classes(self) -> set[tuple[str, str]]:
        return {(entry.module, entry.name) for entry in self.entries}

    def omitted(self, why: Why) -> list[Omission]:
        return [each for each in self.omissions if each.why == why]


class Ranked(Protocol):
    @property
    def kind(self) -> Hashable: ...
    @property
    def rank(self) -> Rank: ...


_Ranked = TypeVar("_Ranked", bound=Ranked)


def by_worth(calls: Iterable[_Ranked]) -> list[_Ranked]:
    """The best of each kind, then the second best of each, so that a few calls differ the most."""
    seen: collections.Counter[Hashable] = collections.Counter()
    rounds = []
    for call in sorted(calls, key=lambda call: call.rank):
        rounds.append((seen[call.kind], call))
        seen[call.kind] += 1
    return [call for _, call in sorted(rounds, key=lambda pair: pair[0])]


def chosen(entries: Iterable[Entry]) -> list[Entry]:
    """Of one class: the best entry of each configuration, and of those the most different."""
    best: list[Entry] = []
    for entry in sorted(entries, key=lambda entry: (entry.rank, entry.code)):
        if all(entry.configurations.isdisjoint(other.configurations) for other in best):
            best.append(entry)
    return by_worth(best)[:PER_CLASS]


def merged(recordings: Sequence[Recording]) -> Recording:
    """As if one process had run all the tests."""
    entries: dict[tuple[str, str], list[Entry]] = {}
    for entry in (entry for each in recordings for entry in each.entries):
        entries.setdefault((entry.module, entry.name), []).append(entry)
    order = ("unwritten", "too large", "never ran")
    found = sorted(omission for each in recordings for omission in each.omissions)
    omissions: dict[tuple[str, str], Omission] = {}
    for omission in sorted(found, key=lambda omission: order.index(omission.why)):
        omissions.setdefault((omission.module, omission.name), omission)
    # A base class is left out of the list by the process in which its subclass ran.
    listed = [{(o.module, o.name) for o in each.omissions} for each in recordings]
    return Recording(
        tuple(entry for key in sorted(entries) for entry in chosen(entries[key])),
        tuple(
            omission
            for key, omission in sorted(omissions.items())
            if key not in entries
            and (omission.why != "never ran" or all(key in each for each in listed))
        ),
        next((each.error for each in recordings if each.error), ""),
    )


def names_of(recording: Recording) -> dict[tuple[str, str], str]:
    """Each class's name in ids. Namesakes get as much of their modules' names as parts them."""
    classes = recording.classes

    def name(module: str, own: str) -> str:
        parts = [*module.split("."), own.rpartition(".")[2]]
        others = [f".{m}.{n.rpartition('.')[2]}" for m, n in classes if (m, n) != (module, own)]
        ends = (".".join(parts[start:]) for start in reversed(range(len(parts))))
        return next((end for end in ends if not any(o.endswith(f".{end}") for o in others)), own)

    return {key: name(*key) for key in classes}
