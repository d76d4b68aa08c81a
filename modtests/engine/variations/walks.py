"""Which sizes a free size is walked through, and where the walk stops."""

import math
import random

from modtests.engine.variations.cost import Cost, extrapolate
from modtests.engine.variations.search import Search
from modtests.engine.variations.sizes import LARGEST, FreeSize

_FAR = 11
"""From this octave on, the other sizes are as small as can be."""

_TOP = 16

_CHEAP = 1 / 6
"""Of the budget of one variation."""

_SHORT = 128
_SHARED = 2**12
"""Sizes under the first share a call, up to this product. A call costs more than they do."""


def walk_all(search: Search) -> None:
    """The first case of a cell that has a size walks every octave. Later ones take long steps."""
    walks: dict[str, dict[int, bool]] = {}
    for number, free in enumerate(search.free.values()):
        whole = search.trial.thorough or (search.is_new("walk", free.name) and not search.is_light)
        due, if_cheap = _octaves(search, number) if whole else (_samples(search.random), [])
        walks[free.name] = {free.near(size): False for size in if_cheap}
        walks[free.name] |= {free.near(size): True for size in (1, *due)}
    shared = {} if search.trial.thorough or len(walks) < 2 else _share_calls(search, walks)
    short = []
    for free in search.free.values():
        done = shared.get(free.name, [])
        rest = {size: is_due for size, is_due in walks[free.name].items() if size not in done}
        reached = max([_walk(search, free, rest), *done])
        if reached < min(free.high, 2**_TOP):
            short.append(f"{free.name} {1 << reached.bit_length() - 1:,}")
    if len(search.free) > 1:
        search.attempt({name: free.low for name, free in search.free.items()})
        for _ in range(8 if search.trial.thorough else 2 if search.is_new("together") else 1):
            _together(search)
    if short:
        search.trial.leave_out(f"sizes past its budget. It got at least to {', '.join(short)}")


def odd_size(chance: random.Random, octave: int) -> int:
    """Never just one short of a multiple of 8, which some kernels pad to a whole vector."""
    return (
        (1 << octave) + 8 * chance.randrange(max((1 << octave) // 8, 1)) + chance.choice((1, 3, 5))
    )


def aligned_size(chance: random.Random, octave: int) -> int:
    return int(2**octave * chance.choice((4, 4, 5, 6, 7)) // 4)


def _top_size(chance: random.Random) -> int:
    return chance.randrange(2**_TOP + 1, LARGEST, 2)


def _octaves(search: Search, number: int) -> tuple[list[int], list[int]]:
    """The sizes that are this dtype's turn, and those that it takes as well where they are cheap.

    The dtypes together meet an odd and an aligned size in every octave, and each meets the largest.
    """
    trial, chance = search.trial, search.random
    real = [dtype for dtype in trial.case.dtypes if not dtype.is_complex] or [trial.dtype]
    turn = number + (real.index(trial.dtype) if trial.dtype in real else 0)
    hands = 1 if trial.thorough else len(real)
    due = [2, 3, 4, 7, _top_size(chance), *[2**_TOP] * trial.thorough]
    if_cheap: list[int] = []
    for octave in range(3, _TOP):
        hand = (turn + octave) % hands
        (due if hand == 0 else if_cheap).append(odd_size(chance, octave))
        if hand == hands // 2:
            due.append(aligned_size(chance, octave))
        elif hand == 0:
            if_cheap.append(aligned_size(chance, octave))
        if trial.thorough:
            due += 2**octave - 1, 2**octave, 2**octave + 1
    return due, if_cheap


def _samples(chance: random.Random) -> list[int]:
    """Steps short enough to show a growth that is faster than linear before it does harm."""
    octaves = chance.choice((3, 4, 5, 6)), chance.choice((7, 8)), chance.choice((9, 10, 11))
    sizes = [chance.choice((odd_size, aligned_size))(chance, octave) for octave in octaves]
    return [*sizes, _top_size(chance)]


def _share_calls(search: Search, walks: dict[str, dict[int, bool]]) -> dict[str, list[int]]:
    """Tries short sizes of several walks in one call, and returns those. A 1 would hide faults."""
    small = {name: min(free.own, free.near(2)) for name, free in search.free.items()}
    steps = [(size, name) for name, sizes in walks.items() for size in sizes if 1 < size < _SHORT]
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


def _walk(search: Search, free: FreeSize, sizes: dict[int, bool]) -> int:
    """The largest size that was tried. `sizes` says of each whether it is due at any price."""
    others = [each for each in search.free.values() if each is not free]
    tiny = {each.name: each.low for each in others}
    # One of them stays at two, so that there are several rows, or several columns.
    if ones := [each for each in others if each.low == 1 < each.high]:
        tiny[search.random.choice(ones).name] = 2
    small = {each.name: min(each.own, each.near(2)) for each in others}
    known: list[tuple[int, Cost]] = [(free.own, search.plain)]
    reached = free.own
    for size in sorted(sizes.keys() - {free.own}):
        if not sizes[size] and not search.affords(_predicted(known, size), _CHEAP):
            continue
        wanted = size
        while size > reached and not search.affords(_predicted(known, size)):
            size = free.near(size * 2 // 3 | 1) if size > 3 * free.step else reached
        if size < wanted and size < 1.5 * reached:
            break
        around = {} if size <= 16 else small if size < 2**_FAR else tiny
        is_last = size < wanted and len(known) > 1  # One size alone says little of growth.
        cost = search.attempt({**around, free.name: size}, metered=size > free.own)
        if cost and size > known[-1][0]:
            known.append((size, cost))
        reached = max(reached, size)
        if is_last:
            break
    return reached


def _predicted(known: list[tuple[int, Cost]], size: int) -> Cost:
    """Short times are mostly noise, and say nothing of growth."""
    cost = extrapolate(known, size)
    return cost if known[-1][1].seconds > 0.02 else Cost(cost.elements, cost.operations)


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
