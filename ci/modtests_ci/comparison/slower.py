"""Which tests have grown slower, by more than the machine, noise or their order explain."""

import heapq
import itertools
import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence

from modtests_ci.comparison.snapshot import Lanes, Snapshot
from modtests_ci.records.changes import Change

FACTOR, OTHER_HARDWARE_FACTOR = 3, 10
LEAST_GAIN = 0.75
"""In seconds."""
DEVIATIONS = 5

_ENOUGH = 5
"""Of fewer tests than this, a median says nothing about the machine."""
_PLENTY = 2_000
_SHARED_COSTS = 200
"""No more than so many of the tests that became quicker are searched for a cost that moved."""
_SUBSTANTIAL = 0.02
_TICK = 0.001
"""Added to each time before two are divided, since JUnit rounds the shortest to 0."""


def slower_tests(
    old: Snapshot, new: Snapshot, passed: Collection[str]
) -> tuple[list[Change], tuple[float, float]]:
    """Of the tests that `passed` in both, those that gained most first; and the total times."""
    latest, now = {**old.longest, **_flat(old.lanes)}, _flat(new.lanes)
    timed = [test for test in passed if test in latest and test in now]
    pace, noise = _pace_and_noise([(latest[test], now[test]) for test in timed])
    alike = (old.setting.backend, old.setting.devices) == (new.setting.backend, new.setting.devices)
    factor, scale = max(FACTOR if alike else OTHER_HARDWARE_FACTOR, noise), max(1.0, pace)
    gains = {}
    for test in [t for t in timed if now[t] >= LEAST_GAIN and now[t] >= factor * latest[t]]:
        own = now[test] - new.shared_seconds.get(test, 0.0)
        expected = scale * old.longest.get(test, latest[test])
        begins_to_import = test in new.importers and test not in old.importers
        if own >= max(factor * expected, expected + LEAST_GAIN) and not begins_to_import:
            gains[test] = own - expected
    moved = {*_moved_costs(gains, old.lanes, new.lanes, scale)} if gains else set()
    found = [test for test in sorted(gains, key=lambda test: -gains[test]) if test not in moved]
    slower = [Change(t, seconds=(round(latest[t], 3), round(now[t], 3))) for t in found]
    before, after = (round(sum(map(each.__getitem__, timed)), 3) for each in (latest, now))
    return slower, (before, after)


def _flat(lanes: Lanes) -> Mapping[str, float]:
    if len(lanes) == 1:
        return lanes[0]
    return dict(itertools.chain.from_iterable(lane.items() for lane in lanes))


def _pace_and_noise(times: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The median ratio of new to old, and the ratio that its scatter could give by chance.

    Short tests show the speed of Python and longer ones that of the work, so the worse counts.
    """
    paces, noise = [], 1.0
    substantial = [pair for pair in times if pair[0] >= _SUBSTANTIAL]
    for pairs in (times, substantial):
        if len(pairs) >= _ENOUGH:
            some = pairs[:: 1 + len(pairs) // _PLENTY]
            logs = [math.log((max(0, now) + _TICK) / (max(0, old) + _TICK)) for old, now in some]
            paces.append(middle := statistics.median(logs))
            if pairs is substantial:
                deviation = 1.4826 * statistics.median([abs(each - middle) for each in logs])
                noise = math.exp(DEVIATIONS * deviation)
    return math.exp(max(paces, default=0.0)), noise


def _moved_costs(gains: Mapping[str, float], old: Lanes, new: Lanes, scale: float) -> Iterator[str]:
    """The tests that may now pay what another paid before, such as the start of a device.

    On each worker, the first test that needs such a thing pays for it. Only their order shows
    that, as it must show imports and shared fixtures too in JUnit and in older journals.
    """
    before, now = _flat(old), _flat(new)
    old_places, new_places = _places(old), _places(new)
    old_openers, new_openers = _openers(old), _openers(new)
    savings = {
        test: saved
        for test, seconds in before.items()
        if (saved := scale * seconds - now.get(test, 0.0)) >= max(LEAST_GAIN, scale * seconds) / 2
    }
    most_saved = heapq.nlargest(_SHARED_COSTS, savings, key=savings.__getitem__)
    for test, gain in gains.items():
        if test not in old_places:  # It was last timed in an earlier run, in an unknown order.
            if any(test in openers.values() for openers in new_openers):
                yield test
            continue
        (old_lane, old_turn), (new_lane, new_turn) = old_places[test], new_places[test]
        opened = [key for key in ("", _file(test)) if new_openers[new_lane][key] == test]
        payers = {old_openers[old_lane][key] for key in opened} - {test}
        relieved = (other for other in most_saved if savings[other] >= gain / 2)
        if any(scale * before[other] >= gain / 2 for other in payers) or any(
            _precedes(old_places[other], old_lane, old_turn)
            and not _precedes(new_places.get(other), new_lane, new_turn)
            for other in relieved
        ):
            yield test


def _precedes(place: tuple[int, int] | None, lane: int, turn: int) -> bool:
    return place is not None and place[0] == lane and place[1] < turn


def _places(lanes: Lanes) -> dict[str, tuple[int, int]]:
    return {test: (at, turn) for at, lane in enumerate(lanes) for turn, test in enumerate(lane)}


def _openers(lanes: Lanes) -> list[dict[str, str]]:
    """For each worker, its first test of each file, and under the empty name its first of all."""
    return [{key: t for t in reversed([*lane]) for key in ("", _file(t))} for lane in lanes]


def _file(test: str) -> str:
    return test.partition("::")[0]
