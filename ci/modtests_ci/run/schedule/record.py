"""The attempts in the journal, as far as a sick device could have spoiled them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from modtests_ci.records.journal import Attempt
from modtests_ci.run.schedule.groups import Groups


@dataclass(frozen=True, slots=True)
class Withdrawal:
    test: str
    workers: tuple[str, ...]
    """Those whose attempts at it do not count, unless they passed."""
    rest: tuple[Attempt, ...]


class Record:
    def __init__(self) -> None:
        self._of: dict[str, list[Attempt]] = {}

    def add(self, test: str, attempt: Attempt) -> bool:
        """Returns whether the test has ever done anything but pass."""
        if troubled := attempt.outcome != "passed" or test in self._of:
            self._of.setdefault(test, []).append(attempt)
        return troubled

    def close(self, test: str) -> None:
        self._of.pop(test, None)

    def failed_in_one_place(self, wanted: Callable[[str], bool]) -> set[str]:
        places = {test: {a.device for a in each if a.failed} for test, each in self._of.items()}
        return {test for test, devices in places.items() if len(devices) == 1 and wanted(test)}

    def withdraw(self, attempts: Iterable[tuple[str, Attempt]], groups: Groups) -> list[Withdrawal]:
        """With a test go the later ones of its group that have since had to do without it."""
        workers: dict[str, set[str]] = {}
        since: dict[str, float] = {}
        for test, attempt in attempts:
            workers.setdefault(test, set()).add(attempt.worker)
            if attempt.failed:
                since.setdefault(test, attempt.started)
        for test, started in since.items():
            members = groups.members(test)
            for later in members[members.index(test) + 1 :]:
                spoiled = (a.worker for a in self._of.get(later, ()) if a.started >= started)
                workers.setdefault(later, set()).update(spoiled)
        withdrawals = []
        for test, names in workers.items():
            before = self._of.get(test, [])
            rest = [a for a in before if a.outcome == "passed" or a.worker not in names]
            if len(rest) < len(before):
                del self._of[test]
                withdrawals.append(Withdrawal(test, tuple(sorted(names)), tuple(rest)))
        return withdrawals
