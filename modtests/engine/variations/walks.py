"""Which sizes a free size is walked through, and where the walk stops."""

import math
import random
from collections.abc import Iterator

from modtests.engine.variations.cost import Cost, extrapolate
from modtests.engine.variations.search import Search
from modtests.engine.variations.sizes import LARGEST, FreeSize

_COSTLY = 11
"""From this octave on, the sizes are dealt out over the dtypes. The largest goes to all of them."""

_TOP = 16


def walk_all(search: Search) -> None:
    """The first case of a cell that has a size walks every octave. Later ones take long steps."""
    short = []
    for number, free in enumerate(search.free.values()):
        whole = search.trial.thorough or (search.is_new("walk", free.name) and not search.is_light)
        sizes = _octaves(search, number) if whole else _samples(search.random)
        reached = _walk(search, free, sorted({free.near(size) for size in (1, *sizes)}))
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


def _octaves(search: Search, number: int) -> Iterator[int]:
    trial, chance = search.trial, search.random
    real = [dtype for dtype in trial.case.dtypes if not dtype.is_complex] or [trial.dtype]
    turn = number + (real.index(trial.dtype) if trial.dtype in real else 0)
    yield from (2, 3, 4, 7)
    for octave in range(3, _TOP):
        hands = 1 if trial.thorough else min(len(real), 4 if octave >= _COSTLY else 2)
        if octave < _COSTLY or (turn + octave) % hands == 0:
            yield odd_size(chance, octave)
        if (turn + octave) % hands == hands // 2:
            yield aligned_size(chance, octave)
        if trial.thorough:
            yield from (2**octave - 1, 2**octave, 2**octave + 1)
    yield from (2**_TOP,) * trial.thorough
    yield _top_size(chance)


def _samples(chance: random.Random) -> Iterator[int]:
    low, high = chance.randrange(3, 8), chance.randrange(8, _COSTLY)
    pick = chance.sample((odd_size, aligned_size), 2)
    yield from (pick[0](chance, low), pick[1](chance, high), _top_size(chance))


def _walk(search: Search, free: FreeSize, sizes: list[int]) -> int:
    """The largest size that was tried. Beside a size past 16, the others are as small as can be."""
    others = [each for each in search.free.values() if each is not free]
    tiny = {each.name: each.low for each in others}
    # One of them stays at two, so that there are several rows, or several columns.
    if ones := [each for each in others if each.low == 1 < each.high]:
        tiny[search.random.choice(ones).name] = 2
    small = {each.name: min(each.own, each.near(2)) for each in others}
    known: list[tuple[int, Cost]] = [(free.own, search.plain)]
    reached = free.own
    for size in (size for size in sizes if size != free.own):
        wanted = size
        while size > reached and not search.affords(_predicted(known, size)):
            size = free.near(size * 2 // 3 | 1) if size > 3 * free.step else reached
        if size < wanted and size < 1.5 * reached:
            break
        around = {} if size <= 16 else small if size < 2**_COSTLY else tiny
        cost = search.attempt({**around, free.name: size})
        if cost and size > known[-1][0]:
            known.append((size, cost))
        reached = max(reached, size)
        if size < wanted:
            break
    return reached


def _predicted(known: list[tuple[int, Cost]], size: int) -> Cost:
    """Short times are mostly noise, and say nothing of growth."""
    cost = extrapolate(known, size)
    return cost if known[-1][1].seconds > 0.1 else Cost(cost.elements, cost.operations)


def _together(search: Search) -> None:
    """Several sizes moderately large at once, as the tiles of a matrix kernel need."""
    chance = search.random
    chosen = chance.sample(list(search.free.values()), min(len(search.free), 3))
    rest = {name: free.near(1) for name, free in search.free.items()}
    share = math.prod(max(1, rest[f.name]) / f.own for f in search.free.values() if f not in chosen)
    for octave in range(7, 2, -1):
        sizes = {
            f.name: f.near(chance.choice((odd_size, aligned_size))(chance, octave)) for f in chosen
        }
        growth = share * math.prod(sizes[free.name] / free.own for free in chosen)
        if search.affords(Cost(search.plain.elements * growth, search.plain.operations)):
            search.attempt(rest | sizes)
            return
