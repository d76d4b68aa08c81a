"""Known failures: the one rule behind `Xfail`, configured entries, the baseline and the gaps."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from modtests_ci.records.finding import Finding, Raised, Source
from modtests_ci.records.plan import Axes
from modtests_ci.wording import describe

_FAILED_CHECK = ("AssertionError", "Exception", "BaseException")


@dataclass(frozen=True, slots=True)
class KnownFailure:
    """One that applies to the test at hand."""

    reason: str
    raises: tuple[str, ...] = ()
    """Names of classes, bare or after their module's. Empty for any."""
    match: str | None = None
    if_passing: str = ""
    """The cure for a test that passes. Empty where it may pass."""
    source: Source = ""

    def covers(self, finding: Finding) -> bool:
        """By one of its exceptions. A cell's finding is also the AssertionError that it prints."""
        printed = [Raised(_FAILED_CHECK, describe(finding))] if finding.check else []
        return any(
            self._is_named(raised) and re.search(self.match or "", raised.text)
            for raised in (*finding.raised, *printed)
        )

    def _is_named(self, raised: Raised) -> bool:
        names = {*raised.types, *(kind.rpartition(".")[2] for kind in raised.types)}
        return not self.raises or not names.isdisjoint(self.raises)


def cover(known: Iterable[KnownFailure], finding: Finding) -> Finding:
    """The finding, as a known one if some entry covers it."""
    entry = next((each for each in known if each.covers(finding)), None)
    if entry is None:
        return finding
    return replace(finding, kind="known", reason=entry.reason, known_from=entry.source)


def can_be_known(finding: Finding) -> bool:
    """Whether a check found it, or a test raised it and pytest-timeout did not."""
    if not finding.raised:
        return bool(finding.check)
    first = finding.raised[0]
    return first.name != "Failed" or not first.text.startswith("Timeout")


def backend_of(run: str, axes: Axes) -> str:
    """The backend by which an entry selects a test. Plain pytest has cells of several."""
    return axes.get("device", run)


def unexpected_pass(known: Sequence[KnownFailure]) -> Finding | None:
    """The failure of a test that passed, if a strict entry says that it fails."""
    for entry in (each for each in known if each.if_passing):
        symptom = f"It passed, but is expected to fail ({entry.reason})."
        return Finding("failure", symptom, cure=entry.if_passing, cause="xfail")
    return None
