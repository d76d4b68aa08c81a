"""What a variation's results can show besides wrong numbers: a NaN, or a dimension that is lost."""

import contextlib
from dataclasses import replace

import torch
from torch import Tensor

from modtests.engine.building.draws import is_inexact
from modtests.engine.building.modules import dense, is_finite
from modtests.engine.diagnosis import experiments
from modtests.engine.diagnosis.tracing import trace
from modtests.engine.faults import NOT_FINITE, Advisory, Fault, Mismatch, or_wider
from modtests.engine.numbers.oracle import Reference
from modtests.engine.trials import runs
from modtests.engine.trials.runs import GRADIENT, Run, Values
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import values
from modtests.engine.variations.conditions import VALUES, Variation, phrase, sizes_in
from modtests.engine.variations.passes import Pass, varied


def floating(outputs: Values) -> dict[str, Tensor]:
    return {n: x for n, x in outputs.items() if isinstance(x, Tensor) and is_inexact(x)}


def require_nan_kept(base: Trial, variation: Variation, made: Pass, exact: Run) -> None:
    """A formula may also spread a NaN by a factor of 0, to results that do not depend on it."""
    for name, expected in floating(exact.outputs).items():
        actual = dense(made.run.outputs[name])
        lost = dense(expected).isnan() & ~actual.isnan()
        if not lost.any():
            continue
        others = (varied(base, variation, stand_in) for stand_in in (100.0, -100.0))
        high, low = (Reference(t, made.before, made.run.returned).exact for t in others)
        assert high and low
        lost &= ~torch.isclose(high.outputs[name], low.outputs[name], equal_nan=True)
        if lost.any():
            index = lost.nonzero()[0].tolist()
            raise Fault(
                f"{phrase(variation)}, {name} loses a NaN in {int(lost.sum())} of {lost.numel()} "
                f"elements. At {index}: expected nan, actual {actual[lost][0].item():.12g}.",
                "Every comparison with NaN is false. Test for it, so that it is passed on.",
                "loses a NaN",
            )


def require_rank_kept(base: Trial, trial: Trial, variation: Variation, actual: Run) -> None:
    if 1 not in sizes_in(variation).values():
        return
    for name, usual in runs.plain(base).outputs.items():
        output = actual.outputs.get(name)
        if isinstance(output, Tensor) and isinstance(usual, Tensor) and output.ndim < usual.ndim:
            squeezes = trace(trial).first(lambda operation: operation.name == "squeeze")
            raise Fault(
                f"{phrase(variation)}, {name} loses a dimension: its shape is "
                f"{tuple(output.shape)}, and {tuple(usual.shape)} in a plain call.",
                "Give squeeze() the dimension to remove." if squeezes else "Keep it at size 1 too.",
                "loses a dimension",
            )


def advise_of_nan(trial: Trial, variation: Variation, exact: Run) -> None:
    for name, output in floating(exact.outputs).items():
        if dense(output).isnan().any():
            raise Advisory(
                f"{phrase(variation)}, {name} has NaN, in float64 too.",
                "Guard that step, unless callers never pass such inputs.",
                NOT_FINITE,
                source=experiments.source_of_infinity(trial),
            )


def located(trial: Trial, variation: Variation, mismatch: Mismatch, actual: Values) -> Fault:
    """With the step at which an infinity or a NaN starts, if there is one."""
    wild = [name for name, value in actual.items() if not is_finite(value)]
    if variation.get(VALUES) in values.NON_FINITE:
        return mismatch
    in_gradient = bool(wild) and wild[0].startswith(GRADIENT)
    own = trial.case.reference is None
    overflow = None
    with contextlib.suppress(Exception):
        if in_gradient:
            overflow = experiments.source_of_infinite_gradient(trial)
        elif wild or (own and trial.dtype == torch.float16):
            overflow = experiments.source_of_infinity(trial)
    if overflow:
        cure = f"Keep that step's input in range{or_wider(trial.dtype)}."
        mismatch = replace(mismatch, cure=cure, source=overflow)
    # As in `half_overflow`: an output that float16 spoils on large inputs may be a choice.
    is_half_overflow = overflow and trial.dtype == torch.float16 and not in_gradient
    is_offset = variation.get(VALUES) == values.OFFSET
    maybe = (is_half_overflow and variation) or (is_offset and not wild)
    return mismatch.but(Advisory) if own and maybe else mismatch
