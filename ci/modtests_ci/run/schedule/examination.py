"""An experiment that tells a sick device from bad tests: the same tests run on it and off it."""

from collections import deque
from collections.abc import Sequence
from typing import Literal

from modtests_ci.records.journal import Attempt

CONTROLS = 2
"""How many tests that have passed must fail on the device, and then pass on another."""

WITNESSES = 3
"""How many that have failed on it must pass on another, fail on it again, and pass again."""


class Examination:
    """Each round has a fresh worker, and only the tests that bore the suspicion out go on."""

    def __init__(self, tests: Sequence[str], *, have_passed: bool) -> None:
        self.waiting = deque(tests)
        """What is left of this round."""
        self.verdict: Literal["", "sick", "healthy"] = ""
        self.failure: Attempt | None = None
        """How a test has failed on the device."""
        self.no_better: set[str] = set()
        """The other devices on which the last round has failed too."""
        self._rounds = deque([True, False] if have_passed else [False, True, False])
        self._needed = CONTROLS if have_passed else WITNESSES
        self._entered = tuple(tests)
        self._agreed: list[str] = []

    @property
    def is_on_the_device(self) -> bool:
        return self._rounds[0]

    @property
    def is_in_last_round(self) -> bool:
        return len(self._rounds) == 1

    def hear(self, device: str, attempt: Attempt | None) -> bool:
        """Takes the result of the first waiting test. Returns whether its round goes on."""
        test = self.waiting.popleft()
        if attempt and self.is_on_the_device and attempt.failed:
            self._agreed.append(test)
            self.failure = self.failure or attempt
        elif attempt and not self.is_on_the_device and attempt.outcome == "passed":
            self._agreed.append(test)
        if len(self._agreed) < self._needed <= len(self._agreed) + len(self.waiting):
            return True
        borne_out = len(self._agreed) == self._needed
        if borne_out == self.is_in_last_round:
            self.verdict = "sick" if borne_out else "healthy"
        elif borne_out:
            self._rounds.popleft()
            self._entered = tuple(self._agreed)
        else:
            self.no_better.add(device)
        self.waiting, self._agreed = deque(self._entered), []
        return False
