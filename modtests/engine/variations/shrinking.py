"""Reduces a failing variation to the fewest conditions and the smallest sizes that still fail."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from modtests.devices.dtypes import dtype_name
from modtests.devices.gaps import has_dtype, missing_kernel
from modtests.engine.building.factories import declared_name
from modtests.engine.faults import Fault
from modtests.engine.variations.conditions import INPUTS, Variation, sizes_in, without
from modtests.engine.variations.sizes import FreeSize, free_sizes
from modtests.engine.variations.verdict import Verdict

IsKnown = Callable[[Variation, Fault], bool]
Affords = Callable[[dict[str, int]], bool]


def shrunk(verdict: Verdict, is_known: IsKnown, affords: Affords) -> Fault:
    """The fault of the smallest variation, saying where it begins and in which dtypes it shows.

    Each failing step would pay for the whole search for an excuse, so only the last one does.
    """
    best, limits = _shrunk(replace(verdict, samples=2), is_known, affords)
    if best.fault and not best.fault.error and best.variation != verdict.variation:
        best = Verdict(best.base, best.variation).reach()
        if not best.fault or is_known(best.variation, best.fault):
            best, limits = _shrunk(verdict, is_known, affords)
    assert best.fault is not None
    summary = "; ".join(filter(None, [*limits, _dtypes(best) if best.variation else ""]))
    if best.fault.error:  # The error follows the symptom, after a colon.
        return best.fault.but(also=summary and f"({summary})", conditions=best.variation)
    first_line, *others = best.fault.symptom.split("\n")
    also = f"It {summary}." if limits else summary and f"It fails in {summary}."
    symptom = "\n".join([f"{first_line} {also}".strip(), *others])
    return best.fault.but(symptom=symptom, conditions=best.variation)


def _shrunk(verdict: Verdict, is_known: IsKnown, affords: Affords) -> tuple[Verdict, list[str]]:
    """With where each of its sizes begins to fail."""
    base, best, first = replace(verdict.base, remarks=[]), verdict, verdict.fault
    assert first is not None
    tried: dict[object, bool] = {frozenset(verdict.variation.items()): True}

    def fails(variation: Variation) -> bool:
        nonlocal best
        key = frozenset(variation.items())
        if key not in tried:
            other = Verdict(base, variation, samples=verdict.samples).reach()
            fault = other.fault
            tried[key] = bool(fault and _alike(fault, first) and not is_known(variation, fault))
            best = other if tried[key] else best
        return tried[key]

    def drop_conditions() -> None:
        """Without a size that is below its own, the tensors grow."""
        for key in [*best.variation] * 2:  # Dropping one may make another needless.
            rest, size = without(best.variation, key), sizes_in(best.variation).get(key)
            if key in best.variation and (
                not size or size > free[key].own or affords(sizes_in(rest))
            ):
                fails(rest)

    def shrink_sizes() -> None:
        for name, size in sizes_in(best.variation).items():
            around = best.variation
            if tried.get(frozenset({**around, name: size - free[name].step}.items())) is False:
                continue
            _smallest(free[name], size, lambda n: fails({**around, name: n}))  # noqa: B023

    free = free_sizes(base.declared)
    if verdict.variation and not fails({}):
        for step in drop_conditions, shrink_sizes, drop_conditions, shrink_sizes:
            step()
    names = list(base.drawn.inputs.tensors())
    if INPUTS in best.variation and len(names) > 1:
        rest, layout = without(best.variation, INPUTS), best.variation[INPUTS]
        any(fails({**rest, name: layout}) for name in names)
    limits = []
    for name, size in sizes_in(best.variation).items():
        if size > free[name].own:
            limits.append(f"fails at {name} {size}, passes at {size - free[name].step}")
        elif size < free[name].own and frozenset(without(best.variation, name).items()) in tried:
            limits.append(f"fails at {name} {size}, passes at {free[name].own}")
    return best, limits


def _alike(one: Fault, other: Fault) -> bool:
    return (one.kind, type(one.error)) == (other.kind, type(other.error))


def _smallest(free: FreeSize, failing: int, fails: Callable[[int], bool]) -> None:
    """Ends at a size that fails above one that passes, often at or just past a power of two."""
    if failing < free.own:
        return
    marks = sorted({free.near(2**k + odd) for k in range(17) for odd in (0, 1)})
    passing = free.own
    for size in (size for size in marks if free.own < size < failing):
        if fails(size):
            failing = size
            break
        passing = size
    # In double steps first, since a fault may keep to odd or to even sizes.
    for step in (2 * free.step, free.step):
        low = passing if step > free.step else max(passing, failing - 2 * step)
        while failing - low > step:
            middle = failing - max((failing - low) // (2 * step), 1) * step
            low, failing = (low, middle) if fails(middle) else (middle, failing)
    while failing - free.step > free.own and fails(failing - free.step):
        failing -= free.step


def _dtypes(verdict: Verdict) -> str:
    base, failing, tried = verdict.base, [], 0
    assert verdict.fault is not None
    for dtype in base.case.dtypes:
        lacking = missing_kernel(base.backend, declared_name(base.case), dtype)
        if (lacking and base.is_torchs_class) or not has_dtype(base.backend, dtype):
            continue
        with contextlib.suppress(Exception):
            other = Verdict(replace(base, dtype=dtype), verdict.variation, samples=12)
            other = verdict if dtype == base.dtype else other.reach()
            tried += 1
            if other.fault and type(other.fault.error) is type(verdict.fault.error):
                failing.append(dtype_name(dtype))
    return f"{', '.join(failing)} only" if len(failing) < tried else "every dtype" * (tried > 1)
