"""What the collector in the subprocess tells the planner."""

from msgspec import Struct

from modtests_ci.records.plan import Axes

EVENTS_VARIABLE = "MODTESTS_COLLECTOR_EVENTS"


class Test(Struct, frozen=True, array_like=True):
    id: str
    axes: Axes
    group: str | None


class Importing(Struct, frozen=True, tag=True):
    file: str | None
    """Whom to blame if the process now dies or hangs; `None` for conftest.py and the hooks."""


class Failed(Struct, frozen=True, tag=True):
    message: str


class Found(Struct, frozen=True, tag=True):
    tests: list[Test]
    preload: tuple[str, ...]


Event = Importing | Failed | Found
