"""Workers as the scheduler sees them, and where a new one may sit."""

import math
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from modtests_ci.run.schedule.groups import Step


@dataclass(frozen=True, slots=True)
class Batch:
    """Tests that get a fresh worker of their own."""

    purpose: Literal["devices", "retry", "proof", "replay"]
    """`devices`: they need several. `proof`: to see whether suspects are victims."""
    tests: tuple[str, ...]
    seed: int
    replay: int | None = None
    alone: bool = False
    """No other worker shares its device."""
    avoid: tuple[str, ...] = ()
    """Devices to stay off, if there are others."""


@dataclass(slots=True)
class Slot:
    """One worker, from the decision to start it until its process is gone."""

    name: str
    devices: tuple[str, ...]
    """The entries of its visibility mask; a single empty one for a backend without masks."""
    exclusive: bool = False
    batch: Batch | None = None
    """`None` for a worker that takes from the pool."""
    held: deque[Step] = field(default_factory=deque)
    """Tests that only it may run, the running one first."""
    fresh: bool = True
    retiring: bool = False
    """It ends once it is through the group of its last test."""
    lost: bool = False
    """It runs nothing more."""
    last: str = ""
    failed: list[str] = field(default_factory=list)
    streak: int = 0
    """How many of its last tests failed."""
    due: list[str] = field(default_factory=list)
    """The tests to retry once it has gone."""

    @property
    def tests(self) -> tuple[str, ...]:
        return tuple(step.test for step in self.held if not step.prerequisite)

    @property
    def purpose(self) -> str:
        return self.batch.purpose if self.batch else "pool"

    @property
    def repeats(self) -> bool:
        """Whether its tests have all run before."""
        return self.purpose not in ("pool", "devices")

    @property
    def shares_retries(self) -> bool:
        return self.batch is not None and self.purpose == "retry" and len(self.batch.tests) > 1


def place(
    devices: Sequence[str],
    workers: int,
    slots: Collection[Slot],
    *,
    width: int = 1,
    exclusive: bool = False,
    avoid: Collection[str] = (),
) -> tuple[str, ...] | None:
    """The least loaded devices that have room, or `None` until a worker leaves.

    So a replacement gets the device that its predecessor left.
    """
    if len(slots) >= workers:
        return None
    load = Counter(device for slot in slots for device in slot.devices)
    reserved = {device for slot in slots if slot.exclusive for device in slot.devices}
    room = 1 if exclusive else math.ceil(workers / len(devices))
    others = [device for device in devices if device not in avoid]
    wanted = others if len(others) >= width else devices
    free = [device for device in wanted if load[device] < room and device not in reserved]
    return tuple(sorted(free, key=load.__getitem__)[:width]) if len(free) >= width else None
