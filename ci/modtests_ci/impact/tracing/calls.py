"""Sees which functions are called, in any thread, and leaves `sys.settrace` to coverage.py."""

import cProfile
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Protocol

from modtests_ci.impact import nodes
from modtests_ci.impact.tracing.sight import Sight, Spot


@dataclass(slots=True)
class Seen:
    ran: set[str] = field(default_factory=set)
    beneath: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """What ran within each `Spot.holder`."""


class Tracer(Protocol):
    def cut(self) -> Seen:
        """What was called since the last cut. If calls were missed, that includes a process."""


def start_tracer(sight: Sight) -> Tracer:
    if sys.version_info >= (3, 12):
        return _Monitor(sight)
    return _Profiler(sight)


class _Monitor:
    """With `sys.monitoring`, under which code outside the project runs at full speed."""

    def __init__(self, sight: Sight) -> None:
        self._sight, self._seen = sight, Seen()
        self._open: list[str] = []
        """The holders that are running, in whichever thread."""
        self._api: Any = getattr(sys, "monitoring")  # noqa: B009
        # The other numbers are meant for debuggers, coverage, profilers and optimisers.
        self._tool = next((n for n in (4, 3) if self._api.get_tool(n) is None), None)
        if self._tool is None:
            return
        events = self._api.events
        callbacks = {
            events.PY_START: self._started,
            events.PY_RETURN: self._returned,
            events.PY_UNWIND: self._ended,
            events.PY_RESUME: self._resumed,
        }
        self._api.use_tool_id(self._tool, "modtests")
        for event, callback in callbacks.items():
            self._api.register_callback(self._tool, event, callback)
        self._api.set_events(self._tool, sum(callbacks))

    def cut(self) -> Seen:
        seen, self._seen, self._open = self._seen, Seen(), []
        if self._tool is None or not self._api.get_events(self._tool):
            seen.ran.add(nodes.PROCESS)
        return seen

    def _started(self, code: CodeType, _offset: int) -> object:
        try:
            spot = self._sight.spots[code.co_filename][code.co_qualname]
        except KeyError:
            spot = self._sight.spot(code)
        if spot is None:
            return self._api.DISABLE
        self._seen.ran.add(spot[0])
        if spot[1]:
            self._open.append(spot[1])
        for holder in self._open:
            self._seen.beneath[holder].add(spot[0])
        return None

    def _resumed(self, code: CodeType, _offset: int) -> object:
        if (spot := self._sight.spot(code)) is None:
            return self._api.DISABLE
        self._seen.ran.add(spot.node)
        for holder in self._open:
            self._seen.beneath[holder].add(spot.node)
        return None

    def _returned(self, code: CodeType, offset: int, value: object) -> object:
        spot = self._sight.spot(code)
        if spot is None or not spot.holder:
            return self._api.DISABLE
        self._ended(code, offset, value)
        return None

    def _ended(self, code: CodeType, _offset: int, _value: object) -> None:
        spot = self._sight.spot(code)
        if spot and spot.holder and spot.holder in self._open:
            self._open.remove(spot.holder)


class _Profile(cProfile.Profile):
    was_replaced = False

    def __call__(self, *_event: object) -> None:
        """As when a test has taken it from `sys.getprofile`, and given it back."""
        self.was_replaced = True
        self.enable(builtins=False)


class _Profiler:
    """For Python 3.11: cProfile, the one hook on calls that is written in C, for each thread."""

    def __init__(self, sight: Sight) -> None:
        self._sight = sight
        self._main = _Profile(builtins=False)
        self._others: list[tuple[threading.Thread, _Profile]] = []
        self._entered: list[CodeType] = []
        """The first function of each new thread, which its profile begins too late to see."""
        threading.setprofile(self._enter_thread)
        self._main.enable(builtins=False)

    def cut(self) -> Seen:
        seen = Seen()
        current: object = sys.getprofile()
        if current is not self._main or threading.getprofile() != self._enter_thread:
            seen.ran.add(nodes.PROCESS)  # A test has used a profiler of its own.
            threading.setprofile(self._enter_thread)
        self._harvest(self._main, seen)
        holders, elsewhere = list(seen.beneath), Seen(beneath=seen.beneath)
        for entry in list(self._others):
            if not entry[0].is_alive():
                self._others.remove(entry)
            self._harvest(entry[1], elsewhere)
        while self._entered:
            if spot := self._sight.spot(self._entered.pop()):
                elsewhere.ran.add(spot.node)
        for each in (seen.ran, *(seen.beneath[holder] for holder in holders)):
            each |= elsewhere.ran  # A holder may have handed its work to a thread.
        self._main.enable(builtins=False)
        return seen

    def _enter_thread(self, frame: FrameType, *_event: object) -> None:
        profile = _Profile(builtins=False)
        self._entered.append(frame.f_code)
        self._others.append((threading.current_thread(), profile))
        profile.enable(builtins=False)

    def _harvest(self, profile: _Profile, seen: Seen) -> None:
        profile.disable()  # It counts the calls that have not ended, and stops only this thread's.
        entries: list[Any] = profile.getstats()
        profile.clear()
        if profile.was_replaced:
            profile.was_replaced = False
            seen.ran.add(nodes.PROCESS)
        spots = [(spot, each) for each in entries if (spot := self._sight.spot(each.code))]
        seen.ran.update(spot.node for spot, _ in spots)
        if holders := [(spot, entry) for spot, entry in spots if spot.holder]:
            calls: defaultdict[tuple[str, str], list[Any]] = defaultdict(list)
            for entry in entries:
                calls[entry.code.co_filename, entry.code.co_qualname] += entry.calls or ()
            for spot, entry in holders:
                seen.beneath[spot.holder].update(s.node for s in self._beneath(entry.code, calls))

    def _beneath(self, top: CodeType, calls: dict[tuple[str, str], list[Any]]) -> Iterator[Spot]:
        waiting, passed = [top], {(top.co_filename, top.co_qualname)}
        while waiting:
            code = waiting.pop()
            if spot := self._sight.spot(code):
                yield spot
            # Every import goes through importlib, so all would seem to lie beneath each other.
            if not code.co_filename.startswith("<frozen importlib"):
                for call in calls.get((code.co_filename, code.co_qualname), ()):
                    if (key := (call.code.co_filename, call.code.co_qualname)) not in passed:
                        passed.add(key)
                        waiting.append(call.code)
