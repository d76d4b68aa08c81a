"""Refuses conditions in an `Xfail` that no variation can have, whose error would pass for known."""

from collections.abc import Collection

from modtests.engine.faults import Fault
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import calls, layouts, values
from modtests.engine.variations.conditions import CALL, RESERVED, VALUES, Variation
from modtests.engine.variations.sizes import free_sizes
from modtests_ci.errors import suggest

_RANKS = set(range(1, 9))


def require_possible(trial: Trial, witness: Variation) -> None:
    free = free_sizes(trial.declared)
    for key, value in witness.items():
        if key in free:
            if not isinstance(value, int) or value < free[key].low:
                cure = f"Give it an int from {free[key].low} up."
                raise Fault(f"An Xfail gives the size {key} the value {value!r}.", cure)
        elif isinstance(value, int):
            cure = f"Its free sizes are {', '.join(free) or 'none'}."
            raise Fault(f"An Xfail names the size {key}, which the case lacks.", cure)
        else:
            _require_among(key, [*RESERVED, *free, *trial.drawn.inputs.tensors()], "the condition")
            _require_among(value, _choices(trial, key), key)


def _choices(trial: Trial, key: str) -> Collection[str]:
    if key == CALL:
        return [*calls.calls_for(trial), *calls.single_gradients(trial), calls.RESUMED]
    if key == VALUES:
        return [*values.NON_FINITE, values.OFFSET, *values.EXPONENTS, *values.MASKS]
    return list(layouts.layouts_for(_RANKS))


def _require_among(given: str, known: Collection[str], what: str) -> None:
    if given not in known:
        raise Fault(
            f"An Xfail names {what} {given!r}, which the case lacks.", suggest(given, known)
        )
