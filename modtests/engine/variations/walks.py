"""Which sizes a free size is walked through, and where the walk stops."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

from modtests.engine.variations.conditions import Variation
from modtests.engine.variations.cost import NOISE_SECONDS, Cost, extrapolate
from modtests.engine.variations.search import Search
from modtests.engine.variations.sizes import LARGEST, FreeSize

_FAR = 11
"""From this octave on, the other sizes are as small as can be."""

_TOP = 16

_CHEAP = 1 / 4
_REWARDING = 4
"""Shares of the budget: for a walk that cannot reach the top, and for a leading one that can."""

_PATIENCE = 12

_SHORT = 128
_SHARED = 2**12
"""Sizes under the first share a call, up to this product. A call costs more than they do."""

PAST_BUDGET = "sizes past its budget. It got at least to"


def walk_all(search: Search) -> None:
    """The first case of a cell that has a size walks every octave. Later ones take long steps."""
    walks: dict[str, set[int]] = {}
    firsts = [name for name in search.free if search.is_new("walk", name) and not search.is_light]
    for number, free in enumerate(search.free.values()):
        whole = search.trial.thorough or free.name in firsts
        sizes = _octaves(search, number) if whole else _samples(search.random)
        walks[free.name] = {free.near(size) for size in (1, *sizes, _top_size(search.random))}
    shared = {} if search.trial.thorough or len(walks) < 2 else _share_calls(search, walks)
    short = []
    for free in search.free.values():
        done = shared.get(free.name, [])
        reached = max(
            [
                _walk(
                    search, free, sorted(walks[free.name] - {*done, free.own}), free.name in firsts
                ),
                *done,
            ]
        )
        if reached < min(free.high, 2**_TOP):
            short.append(f"{free.name} {1 << reached.bit_length() - 1:,}")
    if len(search.free) > 1:
        search.attempt({name: free.low for name, free in search.free.items()})
        for _ in range(8 if search.trial.thorough else 2 if search.is_new("together") else 1):
            _together(search)
    if short:
        search.trial.leave_out(f"{PAST_BUDGET} {', '.join(short)}")


def walk_under(search: Search, free: FreeSize, conditions: Sequence[Variation]) -> None:
    """A few long steps, each under the next conditions. Kernels change their path at such sizes."""
    chance = search.random
    sizes = [
        odd_size(chance, 8),
        aligned_size(chance, chance.choice((9, 10))),
        odd_size(chance, chance.choice((11, 12))),
        *[_top_size(chance)] * search.trial.thorough,
    ]
    if steps := sorted({free.near(size) for size in sizes} - {free.own}):
        _walk(search, free, steps, False, conditions)


def odd_size(chance: random.Random, octave: int) -> int:
    """Never just one short of a multiple of 8, which some kernels pad to a whole vector."""
    return (
        (1 << octave) + 8 * chance.randrange(max((1 << octave) // 8, 1)) + chance.choice((1, 3, 5))
    )


def aligned_size(chance: random.Random, octave: int) -> int:
    return int(2**octave * chance.choice((4, 4, 5, 6, 7)) // 4)


def _top_size(chance: random.Random) -> int:
    return chance.randrange(2**_TOP + 1, LARGEST, 2)


def _octaves(search: Search, number: int) -> Iterator[int]:
    """The dtypes together meet an odd and an aligned size in every octave.

    Each meets the first one past the short sizes, which shows a growth that is faster than linear.
    """
    chance, thorough = search.random, search.trial.thorough
    is_alone = sum(not dtype.is_complex for dtype in search.trial.case.dtypes) < 2
    yield from (2, 3, 4, 7) if search.leads or not search.is_composite else ()
    for octave in range(3, _TOP):
        is_near = octave < _FAR
        is_due = not search.is_composite or search.has_turn(octave + 1) or 2**octave == _SHORT
        if search.leads or (is_near and is_due):
            yield odd_size(chance, octave)
        if (is_near or is_alone or thorough) if search.leads else search.has_turn(number + octave):
            yield aligned_size(chance, octave)
        if thorough:
            yield from (2**octave - 1, 2**octave + 1, 2 ** (octave + 1))


def _samples(chance: random.Random) -> list[int]:
    """Steps short enough to show a growth that is faster than linear before it does harm."""
    octaves = chance.choice((3, 4, 5, 6)), chance.choice((7, 8)), chance.choice((9, 10, 11))
    return [chance.choice((odd_size, aligned_size))(chance, octave) for octave in octaves]


def _share_calls(search: Search, walks: dict[str, set[int]]) -> dict[str, list[int]]:
    """Tries short sizes of several walks in one call, and returns those. A 1 would hide faults."""
    small = {name: min(free.own, free.near(2)) for name, free in search.free.items()}
    steps = [(size, name) for name, sizes in walks.items() for size in sorted(sizes)]
    steps = [(size, name) for size, name in steps if 1 < size < _SHORT]
    search.random.shuffle(steps)
    calls: list[dict[str, int]] = []
    for size, name in sorted(steps, key=lambda step: -step[0].bit_length()):
        for call in (*calls, {}):
            sizes = call | {name: size}
            fits = name not in call and math.prod(sizes.values()) <= _SHARED
            if fits and search.affords_sizes(small | sizes, _CHEAP):
                calls += [] if call else [call]
                call[name] = size
                break
    search.each(small | call for call in calls)
    return {name: [call[name] for call in calls if name in call] for name in walks}


def _walk(
    search: Search,
    free: FreeSize,
    sizes: list[int],
    is_first: bool,
    conditions: Sequence[Variation] = (),
) -> int:
    """The largest size that was tried."""
    others = [each for each in search.free.values() if each is not free]
    tiny = {each.name: each.low for each in others}
    # One of them stays at two, so that there are several rows, or several columns.
    if ones := [each for each in others if each.low == 1 < each.high]:
        tiny[search.random.choice(ones).name] = 2
    small = {each.name: min(each.own, each.near(2)) for each in others}
    known: list[tuple[int, Cost]] = [(free.own, search.plain)]
    reached = free.own

    def affords(size: int) -> bool:
        share: float = _REWARDING if search.leads and len(known) > 1 else 1
        if not search.affords(_predicted(known, sizes[-1]), share):
            share = 1 if search.leads else _CHEAP
        share = _CHEAP if conditions else share
        fits = search.affords_weights(tiny | {free.name: size}, share)
        if len(known) == 1 < free.power:  # One size alone would suggest a linear growth.
            fits &= search.affords_sizes(tiny | {free.name: size}, share)
        cost = _predicted(known, size)
        if is_first and search.leads:  # A recurrence must get far once. Its steps need no memory.
            cost = Cost(cost.elements, cost.operations / _PATIENCE, cost.seconds)
        return fits and search.affords(cost, share)

    steps = list(zip(sizes, itertools.cycle(conditions or [{}])))
    while steps:
        wanted, more = steps.pop(0)
        size = wanted
        while size > reached and not affords(size):
            size = free.near(size * 2 // 3 | 1) if size > 3 * free.step else reached
        if size < wanted and size < 1.5 * reached:
            break
        around = {} if size <= 16 else small if size < 2**_FAR else tiny
        is_last = size < wanted and len(known) > 1
        cost = search.attempt({**around, free.name: size, **more}, metered=size > free.own)
        if cost and size > known[-1][0]:
            known.append((size, cost))
            if size < wanted and not is_last:  # One size alone said little of growth: ask again.
                steps.insert(0, (wanted, more))
        reached = max(reached, size)
        if is_last:
            break
    return reached


def _predicted(known: list[tuple[int, Cost]], size: int) -> Cost:
    cost = extrapolate(known, size)
    return cost if known[-1][1].seconds > NOISE_SECONDS else Cost(cost.elements, cost.operations)


def _together(search: Search) -> None:
    """Several sizes moderately large at once, as the tiles of a matrix kernel need."""
    chance = search.random
    chosen = chance.sample(list(search.free.values()), min(len(search.free), 3))
    rest = {name: free.near(1) for name, free in search.free.items()}
    for octave in range(7, 2, -1):
        sizes = {
            f.name: f.near(chance.choice((odd_size, aligned_size))(chance, octave)) for f in chosen
        }
        if search.affords_sizes(rest | sizes, 1 / 2):
            search.attempt(rest | sizes)
            return
