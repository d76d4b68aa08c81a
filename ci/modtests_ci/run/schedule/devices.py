"""Which devices may be used. One whose tests keep failing rests until it has been examined.

Only an experiment takes a device out, or workers that cannot start on it. So bad tests cannot, and
as an experiment needs a second device, the last one stays in for as long as workers start.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from modtests_ci.records.journal import Attempt
from modtests_ci.run.schedule.device import MOST_FAILED_STARTS, Device, Trouble
from modtests_ci.run.schedule.examination import CONTROLS, WITNESSES, Examination
from modtests_ci.run.schedule.slots import Batch, Slot

_TELLING_SECONDS = 1.0
"""The best control takes this long: a shorter one may well leave the device alone."""


@dataclass(frozen=True, slots=True)
class Removal:
    device: str
    sickness: Attempt | None
    """How tests fail on it that pass elsewhere; `None` if no worker starts on it."""
    attempts: tuple[tuple[str, Attempt], ...]
    problems: tuple[str, ...]
    """These two are the device's doing, and do not count: tests, and `Problem.source`s."""


def _takes_new_tests(batch: Batch | None, width: int) -> bool:
    """As a worker for the pool does, so that one of them may pass and serve as a control."""
    return batch is None or (batch.purpose == "first" and width == 1)


class Devices:
    def __init__(self, names: Sequence[str]) -> None:
        """A backend without a mask has one device, whose name is empty."""
        self.names = tuple(names) or ("",)
        self._of = {name: Device(name) for name in self.names}
        self._controls: dict[str, float] = {}
        """The seconds of the tests that have passed at once, and can run alone."""
        self._marks: dict[str, int] = {}
        self._blamed_files: set[str] = set()
        self._failed_wide_starts = 0
        self.vouched = False
        """A device has proved healthy since the last pass."""

    @property
    def several(self) -> bool:
        return len(self.names) > 1

    @property
    def live(self) -> list[str]:
        return [device.name for device in self._live()]

    @property
    def none_is_better(self) -> bool:
        """Whether tests that die would die on any device."""
        live = self._live()
        unknowable = not self.several or any(each.is_beyond_examining for each in live)
        return self.vouched or unknowable or all(each.in_doubt for each in live)

    def open_to(self, batch: Batch | None, width: int = 1) -> list[str]:
        """Where a worker may start now. Without a batch, it is one for the pool."""
        if batch and batch.among:
            return list(batch.among)
        if width > 1 and self._failed_wide_starts >= MOST_FAILED_STARTS:
            return []
        pool = _takes_new_tests(batch, width)
        return [each.name for each in self._live() if not self._rests(each, pool=pool)]

    # How workers start

    def started(self, slot: Slot) -> None:
        if len(slot.devices) > 1:
            self._failed_wide_starts = 0
        for device in self._under(slot):
            if not device.removed:
                device.failed_starts.clear()

    def failed_to_start(self, source: str, names: Sequence[str]) -> None:
        self._failed_wide_starts += len(names) > 1
        for device in (self._of[name] for name in names):
            device.failed_starts.append(source)
            if device.is_out:
                self._failed_wide_starts = 0

    def break_everywhere(self, slot: Slot, files: Collection[str]) -> bool:
        """The worker could not import these. Whether that is their fault, and not its device's."""
        if len(slot.devices) == 1:
            self._of[slot.devices[0]].broken_files.update(files)
        return all(device.broken_files.issuperset(files) for device in self._live())

    def blame(self, files: Collection[str]) -> None:
        """The starts that failed for these files say nothing against a device."""
        new = set(files) - self._blamed_files
        self._blamed_files |= new
        for device in self._of.values():
            if new & device.broken_files and not device.removed:
                device.failed_starts.clear()

    # How tests go

    def begin(self, slot: Slot) -> None:
        self._marks[slot.name] = len(self._of[slot.devices[0]].troubles)

    def observe(self, slot: Slot, test: str, attempt: Attempt, lost: bool) -> None:
        for device in self._under(slot) if self.several else ():
            if attempt.outcome != "passed":
                device.add(Trouble(test, attempt, lost, device.attempts, slot.name))
            elif len(slot.devices) == 1 and device.sickness is None:
                self.vouched = False
                device.clear(self._marks[slot.name])
                if not device.in_doubt:
                    device.examination = None
                for each in self._of.values():
                    each.undecided &= each.is_beyond_examining
            device.attempts += 1
            device.attempts_of[slot.name] += 1

    def add_control(self, test: str, seconds: float) -> None:
        if self.several:
            self._controls[test] = seconds

    def source_of_problem(self, slot: Slot) -> str:
        """A name by which a failure outside the tests can be withdrawn, if it ever could be."""
        if slot.fresh or not self.several:
            return slot.name if slot.fresh and self.names != ("",) else ""
        source = f"{slot.name}:{sum(len(device.troubles) for device in self._under(slot))}"
        for device in self._under(slot):
            device.add(Trouble(source, worker=slot.name))
        return source

    def turns_away(self, slot: Slot, failed: bool) -> bool:
        """Whether a worker is to leave. One that passes stays, and so clears its device."""
        self._advance()
        pool = _takes_new_tests(slot.batch, len(slot.devices))
        return any(
            each.sickness or (failed and self._rests(each, pool=pool))
            for each in (self._under(slot) if self.several else ())
        )

    # Examinations

    def checks(self, slots: Collection[Slot], seed: int) -> Iterator[Batch]:
        """What would decide about the devices that rest, and is not under way."""
        self._advance()
        for device in self._live() if self.several else ():
            examination = device.examination
            if device.failed_starts:
                if not any(slot.fresh and device.name in slot.devices for slot in slots):
                    yield Batch("check", (), seed, among=(device.name,))
            elif examination and not any(slot.examination is examination for slot in slots):
                places = [device] if examination.is_on_the_device else self._others(device)
                trusted = [each for each in places if not each.in_doubt] or places
                among = tuple(each.name for each in trusted)
                tests = tuple(examination.waiting)
                yield Batch("check", tests, seed, among=among, examination=examination)

    def examine_the_rest(self, witnesses: Collection[str]) -> bool:
        """For the end of a shard, when no pass can clear a device. Returns whether any is due.

        `witnesses` are the tests that can run alone, and have failed on one device only.
        """
        for device in self._live() if self.several else ():
            if device.examination or (device.strikes and self._examine(device)):
                continue
            if device.reviewed < device.attempts and self._others(device):
                device.reviewed = device.attempts
                tests = list(dict.fromkeys(t.name for t in device.pattern(witnesses.__contains__)))
                if tests:
                    spread = tests[:: -max(1, len(tests) // (2 * WITNESSES - 1))]
                    device.examination = Examination(spread[: 2 * WITNESSES - 1], have_passed=False)
        return any(device.examination for device in self._live())

    def removals(self, tests_are_left: bool) -> list[Removal]:
        """The devices that have gone out since the last call."""
        self._advance()
        removals = []
        for device in self._of.values():
            excuses = bool(device.sickness or self.live)
            if device.name and device.is_out and not device.removed and (excuses or tests_are_left):
                device.removed = True
                doing = device.its_doing() if excuses else []
                attempts = tuple((each.name, each.attempt) for each in doing if each.attempt)
                problems = (*(t.name for t in doing if not t.attempt), *device.failed_starts)
                removals.append(Removal(device.name, device.sickness, attempts, problems))
        return removals

    def _advance(self) -> None:
        for device in self._live() if self.several else ():
            examination = device.examination
            if examination is None:
                if device.in_doubt:
                    self._examine(device)
            elif examination.verdict == "sick":
                device.examination, device.sickness = None, examination.failure
            elif examination.verdict == "healthy":
                device.examination, self.vouched = None, True
                device.acquit()
            elif not (examination.is_on_the_device or self._others(device)):
                device.examination, device.undecided = None, True
                device.in_vain += 1
                for test in examination.waiting:
                    self._controls.pop(test, None)

    def _examine(self, device: Device) -> bool:
        if self._controls and not device.undecided and self._others(device):
            seconds = self._controls
            best = heapq.nsmallest(CONTROLS, seconds, lambda t: abs(seconds[t] - _TELLING_SECONDS))
            device.examination = Examination((best * CONTROLS)[:CONTROLS], have_passed=True)
        return device.examination is not None

    def _others(self, device: Device) -> list[Device]:
        """Those that could pass what this one fails."""
        tried = device.examination.no_better if device.examination else ()
        return [
            each
            for each in self._live()
            if each is not device and each.name not in tried and not each.undecided
            if not (each.examination and each.examination.is_in_last_round)
        ]

    def _rests(self, device: Device, *, pool: bool) -> bool:
        """Until a test has passed there is no control, and the others are left to find one."""
        if not self.several:
            return False
        waits = pool and device.in_doubt and not device.is_beyond_examining
        return bool(device.examination or device.failed_starts) or (
            waits and not all(each.in_doubt for each in self._live())
        )

    def _live(self) -> list[Device]:
        return [device for device in self._of.values() if not device.is_out]

    def _under(self, slot: Slot) -> list[Device]:
        return [self._of[name] for name in slot.devices]
