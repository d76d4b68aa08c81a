"""Workers as the scheduler sees them."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from modtests_ci.run.schedule.examination import Examination
from modtests_ci.run.schedule.groups import Step


@dataclass(frozen=True, slots=True)
class Batch:
    """Tests that get a fresh worker of their own."""

    purpose: Literal["first", "retry", "proof", "check", "replay"]
    """`first`: they have no attempt yet, and need whole devices or are the rest of a group.
    `proof`: to see whether suspects are victims. `check`: to see whether a device is sick."""
    tests: tuple[str, ...]
    seed: int
    replay: int | None = None
    alone: bool = False
    """No other worker shares its device."""
    avoid: tuple[str, ...] = ()
    """Devices to stay off, if there are others."""
    among: tuple[str, ...] = ()
    """The only devices for a check."""
    examination: Examination | None = None
    """`None` also for a check that only tries to start a worker."""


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
    def examination(self) -> Examination | None:
        return self.batch.examination if self.batch else None

    @property
    def repeats(self) -> bool:
        """Whether its tests have all run before."""
        return self.purpose not in ("pool", "first")

    @property
    def shares_retries(self) -> bool:
        return self.batch is not None and self.purpose == "retry" and len(self.batch.tests) > 1
