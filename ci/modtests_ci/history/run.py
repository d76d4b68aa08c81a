"""What a merge hands to history, and the letter under which each result is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from modtests_ci.records.changes import Extent, Setting
from modtests_ci.records.journal import Attempt
from modtests_ci.records.plan import Revision
from modtests_ci.records.summary import Result

PASSED, FAILED, FLAKY, SKIPPED, NOT_RUN = "p", "F", "k", "s", "-"
LETTERS = NOT_RUN + SKIPPED + PASSED + FAILED + FLAKY
"""From the one that says least to the one that says most."""

UNTRUSTED = " (untrusted)"
"""Ends the variant under which untrusted runs are kept apart. No label may hold a space."""

_PLAIN = {"passed": PASSED, "skipped": SKIPPED, "xfailed": SKIPPED, "missing": NOT_RUN}


@dataclass(frozen=True, slots=True)
class Run:
    """The results of one backend and variant."""

    backend: str
    variant: str
    results: Sequence[Result]
    revision: Revision
    torch: str
    sources: Mapping[str, int]
    """What each journal or JUnit file is known by, with a number that rises if it grows. By
    these, history knows results that are merged again. Without any, the run is not recorded."""
    extent: Extent = field(default_factory=Extent)
    devices: tuple[str, ...] = ()
    skipped_files: dict[str, str] = field(default_factory=dict)

    @property
    def setting(self) -> Setting:
        machine = self.revision, self.torch, self.devices
        return Setting(self.backend, self.variant, *machine, self.extent, self.skipped_files)

    @property
    def label(self) -> str:
        return label(self.backend, self.variant)


def label(backend: str, variant: str) -> str:
    return f"{backend} ({variant})" if variant else backend


def on_trunk(revision: Revision) -> bool:
    """Whether it is the default branch as everyone has it."""
    return revision.on_default_branch and not revision.changes


def letter(result: Result) -> str:
    """`FLAKY` if it both failed and passed in this run, in either order."""
    if plain := _PLAIN.get(result.outcome):
        return plain
    if result.outcome == "flaky":
        return FLAKY
    # Outside a planned run, a pass before the last failure may be a namesake's or a rerun plugin's
    # empty entry.
    attempts = result.attempts if result.shard else result.attempts[-1:]
    return FLAKY if any(attempt.outcome == "passed" for attempt in attempts) else FAILED


def hardware_of(attempt: Attempt) -> str:
    """Where it ran, in words; empty when unknown."""
    if attempt.device:
        return f"device {attempt.device} of {attempt.host or 'an unnamed host'}"
    return attempt.host and f"host {attempt.host}"
