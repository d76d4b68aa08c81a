"""Where a new worker may sit."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from modtests_ci.run.replay import worker_name
from modtests_ci.run.schedule.devices import Devices
from modtests_ci.run.schedule.groups import Groups, Step
from modtests_ci.run.schedule.slots import Batch, Slot


class Need(NamedTuple):
    width: int = 1
    """How many devices."""
    exclusive: bool = False
    """Whether no other worker may be on them."""


class Seating:
    def __init__(self, workers: int, devices: Devices, first_serial: int) -> None:
        self.slots: dict[str, Slot] = {}
        self.groups = Groups({})
        self._devices = devices
        self._room = math.ceil(workers / len(devices.names))
        """A device takes no more when another is out: they might not fit into its memory."""
        self._serials = itertools.count(first_serial)
        self._devices_needed: Mapping[str, int] = {}
        self._exclusive: set[str] = set()

    def learn(
        self, groups: Groups, devices_needed: Mapping[str, int], exclusive: Iterable[str]
    ) -> None:
        """What one test of a group needs, they all get."""
        by_need = sorted(devices_needed.items(), key=lambda each: each[1])
        self.groups = groups
        self._devices_needed = {each: n for test, n in by_need for each in groups.members(test)}
        self._exclusive = {each for test in exclusive for each in groups.members(test)}

    def slot(self, batch: Batch | None) -> Slot | None:
        """A new worker for the batch or the pool, or `None` until another leaves."""
        tests = batch.tests if batch else ()
        width, exclusive = self.need(tests)
        exclusive |= batch is not None and batch.alone
        devices = self._place(batch, width, exclusive)
        if len(devices) < width or self.group_in_use(tests):
            return None
        name = worker_name(next(self._serials), batch.replay if batch else None)
        return Slot(name, devices, exclusive, batch, deque(map(Step, tests)))

    def need(self, tests: Sequence[str]) -> Need:
        """On a machine with too few devices a test gets all there are, and skips itself."""
        needed = max((self._devices_needed.get(test, 1) for test in tests), default=1)
        width = min(needed, len(self._devices.names))
        return Need(width, width > 1 or not self._exclusive.isdisjoint(tests))

    def settle(self, slot: Slot) -> bool:
        """Whether a worker that was seated before the needs of its tests were known may stay."""
        width, exclusive = self.need(slot.tests)
        others = (each for each in self.slots.values() if each is not slot)
        if exclusive and not any({*each.devices} & {*slot.devices} for each in others):
            slot.exclusive = True
        return width <= len(slot.devices) and (slot.exclusive or not exclusive)

    def runs_alone(self, test: str) -> bool:
        """Whether it needs neither an earlier test nor a second device."""
        return self.groups.members(test)[0] == test and self.need([test]).width == 1

    def group_in_use(self, tests: Sequence[str]) -> bool:
        """Tests of one group never run at the same time: they may share a port or a file."""
        names = self.groups.names
        held = (test for slot in self.slots.values() for test in slot.tests) if tests else ()
        in_use = {names[test] for test in held if test in names}
        return any(names.get(test) in in_use for test in tests)

    def _place(self, batch: Batch | None, width: int, exclusive: bool) -> tuple[str, ...]:
        """The least loaded devices that have room. So a replacement gets its predecessor's."""
        slots, live = self.slots.values(), self._devices.live
        load = Counter(device for slot in slots for device in slot.devices)
        reserved = {device for slot in slots if slot.exclusive for device in slot.devices}
        room = 1 if exclusive else self._room
        others = [device for device in live if not (batch and device in batch.avoid)]
        wanted = others if len(others) >= width else live
        free = [
            device
            for device in self._devices.open_to(batch, width)
            if device in wanted and load[device] < room and device not in reserved
        ]
        return tuple(sorted(free, key=load.__getitem__)[:width])
