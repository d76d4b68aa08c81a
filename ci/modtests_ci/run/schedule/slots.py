"""Workers as the scheduler sees them, and where a new one may sit."""

import math
from collections import Counter, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Batch:
    """Tests that get a fresh worker of their own: a retry, a replay, or those on many devices."""

    tests: tuple[str, ...]
    seed: int
    replay: int | None = None
    retry: bool = False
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
    held: deque[str] = field(default_factory=deque)
    """Tests that only it may run, the running one first."""
    fresh: bool = True
    retiring: bool = False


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
