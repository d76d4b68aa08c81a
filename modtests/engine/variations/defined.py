"""Which results of a variation the exact run defines, so that they can be compared."""

import math

import torch
from torch import Tensor

from modtests.engine.building.draws import is_inexact
from modtests.engine.building.modules import dense
from modtests.engine.trials.runs import GRADIENT, STATE, Run, Values
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import layouts, values
from modtests.engine.variations.conditions import GRADIENTS, VALUES, WEIGHTS, Variation, sizes_in
from modtests.engine.variations.symptoms import floating

_LONG = 256


def defined(trial: Trial, variation: Variation, actual: Run, exact: Run) -> tuple[Values, Values]:
    """Of both runs. Where only some elements are undefined, both sides are given one value."""
    found, wanted = actual.values, exact.values
    names = [name for name in found if name in wanted]
    if variation.get(VALUES) in values.NON_FINITE:
        names = [name for name in names if name in floating(exact.outputs)]
    limit = torch.finfo(trial.dtype).max
    wild = [name for name in names if not _is_within(wanted[name], limit)]
    if any(not name.startswith(STATE) for name in wild) or _spoils_gradients(trial, variation):
        names = [name for name in names if not name.startswith(GRADIENT)]
    found, wanted = {n: found[n] for n in names}, {n: wanted[n] for n in names}
    for name in (name for name in wild if name in found):
        undefined = dense(wanted[name]).isnan()
        if undefined.any() and found[name].shape == undefined.shape:
            trial.excuse("Some results are NaN by the formula, and may be anything.")
            found[name] = dense(found[name]).masked_fill(undefined, 0)
            wanted[name] = dense(wanted[name]).masked_fill(undefined, 0)
    return found, wanted


def _spoils_gradients(trial: Trial, variation: Variation) -> bool:
    """Two causes of cancellation at once leave a gradient no digits to hold it to."""
    repeated = {key for key, each in variation.items() if layouts.EXPANDED in str(each)}
    if variation.get(VALUES) != values.OFFSET:
        return WEIGHTS in repeated and bool(repeated - {WEIGHTS, GRADIENTS})
    is_long = max(sizes_in(variation).values(), default=0) >= _LONG
    return is_long or bool(repeated) or not trial.case.reference


def _is_within(value: object, limit: float) -> bool:
    if not isinstance(value, Tensor) or not is_inexact(value):
        return True
    size = float(torch.linalg.vector_norm(dense(value)))
    return size <= limit or (not math.isnan(size) and bool((dense(value).abs() <= limit).all()))
