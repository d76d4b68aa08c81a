"""Rounding can explain an error that leaves nothing of the result, as in a rotary angle."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from modtests.devices.dtypes import dtype_name
from modtests.engine.building.modules import dense
from modtests.engine.diagnosis import experiments
from modtests.engine.diagnosis.tracing import trace
from modtests.engine.faults import Advisory
from modtests.engine.numbers import oracle
from modtests.engine.numbers.compare import changes
from modtests.engine.numbers.tolerance import Rounding, declared_tolerance
from modtests.engine.trials import runs
from modtests.engine.trials.runs import Values
from modtests.engine.trials.trial import Trial

_WRONG = 0.1
"""An error of this share of an element plus the typical one leaves less than one digit."""

_MANY = 0.05
_DRAWS = 6
"""A kink or a router that falls the other way spoils a few elements, and only in some draws."""


def require_digits_kept(
    trial: Trial,
    actual: Values,
    exact: Values,
    reseeded: Callable[[int], Trial] | None = None,
    lead: str = "In",
) -> None:
    """In half precision, no output is far from its float64 value in draw after draw."""
    if trial.dtype.itemsize > 2 or declared_tolerance(trial.case, trial.dtype) is not None:
        return
    lost = _lost(trial, actual, exact)
    if not lost:
        return
    for draw in range(1, _DRAWS):
        seed = trial.seed + draw
        other = reseeded(seed) if reseeded else replace(trial, seed=seed)
        outputs = runs.outputs_of(other, other.build())
        again = _lost(other, outputs, oracle.WideRun(other).exact.outputs)
        lost = {name: what for name, what in lost.items() if name in again}
        if not lost:
            return
    source = experiments.first_difference(trace(trial), trace(trial.widened()), trial.dtype)
    raise Advisory(
        f"{lead} {dtype_name(trial.dtype)}, rounding leaves {next(iter(lost.values()))}",
        "Compute what goes into that step, such as positions or angles, in float32; or declare a "
        "tolerance.",
        source=source,
    )


def require_stable(trial: Trial, actual: Values, exact: Values, when: str) -> None:
    """In float32, no output is lost unless rounding the inputs alone would lose it too.

    Noise cannot tell: a variance taken as E[x²] - E[x]² explains its own error by its own steps.
    """
    if trial.dtype != torch.float32 or declared_tolerance(trial.case, trial.dtype) is not None:
        return
    lost, wide = _lost(trial, actual, exact), trial.widened()
    errors = changes({name: actual[name] for name in lost}, exact)
    rounding = Rounding(trial.dtype, trial.seed)

    def nudged(tensor: Tensor) -> Tensor:
        return tensor + 4 * (rounding.nudge(tensor) - tensor)

    for _ in range(_DRAWS if lost else 0):
        moved = changes(runs.run(wide, arrange=nudged).outputs, exact)
        lost = {
            name: what
            for name, what in lost.items()
            if name in moved and moved[name].abs().max() < _WRONG * errors[name].abs().max()
        }
    if lost:
        cure = "Take the mean off first, as in ((x - mean) ** 2).mean(), or declare a tolerance."
        raise Advisory(f"{when}, cancellation leaves {next(iter(lost.values()))}", cure)


def _lost(trial: Trial, actual: Values, exact: Values) -> dict[str, str]:
    lost = {}
    for name, output in actual.items():
        expected = exact.get(name)
        if not isinstance(expected, Tensor) or not expected.is_floating_point():
            continue
        got, wanted = dense(output).double(), dense(expected)
        if got.shape != wanted.shape:
            continue
        in_range = wanted.abs() < torch.finfo(trial.dtype).max
        error, size = (got - wanted).abs()[in_range], wanted.abs()[in_range]
        typical = size.square().mean().sqrt()
        share = (error > _WRONG * (size + typical)).double().mean()
        # An output that is zero in exact arithmetic has no digits to lose.
        if share >= _MANY and typical > torch.finfo(trial.dtype).eps:
            lost[name] = (
                f"{share:.0%} of {name} without one right digit: the error is up to "
                f"{error.max():.2g}, where values are about {typical:.2g}."
            )
    return lost
