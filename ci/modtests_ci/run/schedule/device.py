"""What has gone wrong on one device, and which of it would be the device's doing."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from modtests_ci.records.journal import Attempt
from modtests_ci.records.operators import lacks_only_operators
from modtests_ci.run.schedule.examination import Examination
from modtests_ci.run.schedule.failures import signature

MOST_FAILED_STARTS = 2
"""Of workers in a row that never finished collecting, before no other is started there."""

STRIKES = 3
"""After so many deaths without a pass, or one hang, a device is in doubt. The same goes for
ordinary failures, of which it takes four times as many each time that it has proved healthy."""

MOST_IN_VAIN = 3

MANY, PART = 6, 0.25
"""A device that also passes tests is suspected when so many fail on it with one type of error, and
they are this part of what it has run since the first of them."""


@dataclass(frozen=True, slots=True)
class Trouble:
    """An attempt that was no pass; or, without one, a failure outside the tests."""

    name: str
    """The test, or the `Problem.source`."""
    attempt: Attempt | None = None
    lost: bool = False
    serial: int = 0
    """How many attempts the device had had before."""
    worker: str = ""

    @property
    def is_strike(self) -> bool:
        attempt = self.attempt
        return self.lost or bool(attempt and attempt.failed and not lacks_only_operators(attempt))


@dataclass(slots=True)
class Device:
    name: str
    troubles: list[Trouble] = field(default_factory=list)
    attempts: int = 0
    attempts_of: Counter[str] = field(default_factory=Counter)
    """By worker."""
    strikes: int = 0
    """Its failures that no pass has followed."""
    failed_starts: list[str] = field(default_factory=list)
    broken_files: set[str] = field(default_factory=set)
    """Those that a worker on it could not import."""
    examination: Examination | None = None
    undecided: bool = False
    """It has failed an examination that no other device passed, and no test has passed since."""
    in_vain: int = 0
    """How often that has happened since it last passed one."""
    reviewed: int = 0
    """How many of its attempts have been searched for a pattern. An examination adds none."""
    sickness: Attempt | None = None
    """How tests fail on it that pass elsewhere."""
    removed: bool = False
    _deaths: int = 0
    _cleared: int = 0
    _patience: int = STRIKES

    @property
    def is_out(self) -> bool:
        return self.sickness is not None or len(self.failed_starts) >= MOST_FAILED_STARTS

    @property
    def is_beyond_examining(self) -> bool:
        """As in a suite whose tests pass only once, or only after others."""
        return self.in_vain >= MOST_IN_VAIN

    @property
    def in_doubt(self) -> bool:
        return self._deaths >= STRIKES or self.strikes >= self._patience

    def add(self, trouble: Trouble) -> None:
        self.troubles.append(trouble)
        self._count(trouble)

    def clear(self, upto: int) -> None:
        """A test has passed that began after that many troubles, so the device did not cause them.

        One that began earlier says nothing: the device may have turned sick while it ended.
        """
        if upto > self._cleared:
            self._cleared, self.undecided = upto, False
            self.strikes = self._deaths = self.in_vain = 0
            for trouble in self.troubles[upto:]:
                self._count(trouble)

    def acquit(self) -> None:
        if self.strikes >= self._patience:
            self._patience *= 4
        self.clear(len(self.troubles))

    def pattern(self, counts: Callable[[str], bool]) -> list[Trouble]:
        """The failures, of the tests that count, that are too many and too much alike."""
        kinds: defaultdict[tuple[str, ...], list[Trouble]] = defaultdict(list)
        for trouble in self.troubles:
            if trouble.attempt and trouble.is_strike and counts(trouble.name):
                kinds[_kind(trouble.attempt)].append(trouble)
        alike = max(kinds.values(), key=len, default=[])
        many = len({trouble.name for trouble in alike}) >= MANY
        return alike if many and len(alike) >= PART * (self.attempts - alike[0].serial) else []

    def its_doing(self) -> list[Trouble]:
        """Once it is out: what does not count, because it will be tried again elsewhere.

        A failure outside the tests is among it only if all the tests of its worker are: no other
        test need use the fixture that failed.
        """
        troubles = self._like_its_sickness()
        repeated = Counter(each.worker for each in troubles if each.attempt)
        return [
            t for t in troubles if t.attempt or repeated[t.worker] == self.attempts_of[t.worker]
        ]

    def _like_its_sickness(self) -> list[Trouble]:
        """All since its last pass, and before that what looks the same."""
        earlier, since = self.troubles[: self._cleared], self.troubles[self._cleared :]
        if self.sickness is None:
            return since
        kind, exact = _kind(self.sickness), signature(self.sickness)
        widespread = any(t.attempt and _kind(t.attempt) == kind for t in self.pattern(bool)[:1])
        located = any(finding.line for finding in self.sickness.findings)

        def is_alike(attempt: Attempt) -> bool:
            return _kind(attempt) == kind if widespread else located and signature(attempt) == exact

        return [each for each in earlier if each.attempt and is_alike(each.attempt)] + since

    def _count(self, trouble: Trouble) -> None:
        hung = trouble.attempt is not None and trouble.attempt.outcome == "timeout"
        self.strikes += trouble.is_strike
        self._deaths += STRIKES if hung else trouble.lost


def _kind(attempt: Attempt) -> tuple[str, ...]:
    """The outcome, and the type of the error."""
    return attempt.outcome, *signature(attempt)[2:3]
