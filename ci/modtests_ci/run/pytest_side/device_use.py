"""Whether each test used the backend's device. Where a meter cannot see, that stays unknown."""

from collections.abc import Generator

import msgspec
import pytest

from modtests_ci.plugin.hookspecs import Meter, Reading, together
from modtests_ci.records.journal import Attempt
from modtests_ci.run.pytest_side.children import Children

_WORKSPACE_UNIT = 128 * 1024
"""The first matrix product leaves cuBLAS a workspace for good, of a multiple of these bytes."""

_IMPORTS = object()


class DeviceUse:
    """A plugin."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._children = meter, Children()
        self._readings = [meter.read()]
        self._left: dict[object, int] = {_IMPORTS: 0} if self._readings[0].held else {}
        """The fixtures and files that left tensors on the device, with the bytes held before."""

    def begin(self) -> None:
        self._readings = [self._meter.read()]
        self._children.begin()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if request.scope == "function":
            return (yield)
        before = self._read().held
        try:
            return (yield)
        finally:
            if self._read().held > before:
                self._left[request.fixturename] = before

    def finish(self, item: pytest.Item, attempts: list[Attempt]) -> list[Attempt]:
        """The attempts since `begin`, with what they did to the device."""
        held = self._read().held
        before, seen = self._readings[0], together(self._readings[1:])
        if held > before.held and (held - before.held) % _WORKSPACE_UNIT:
            self._left[item.path] = min(before.held, self._left.get(item.path, before.held))
        facts: dict[str, object] = {}
        if seen.used:
            facts = {"used_device": True, "peak_bytes": seen.peak}
        elif self._children.were_there():
            facts = {"had_children": True}
        elif seen.used is False and not self._could_reach(item, held):
            facts = {"used_device": False}
        return [msgspec.structs.replace(each, **facts) for each in attempts]

    def _read(self) -> Reading:
        self._readings.append(self._meter.read())
        return self._readings[-1]

    def _could_reach(self, item: pytest.Item, held: int) -> bool:
        """Whether it may have worked in place, which allocates nothing, on tensors made earlier."""
        sources = (_IMPORTS, item.path, *getattr(item, "fixturenames", ()))
        return any(held > self._left.get(each, held) for each in sources)
