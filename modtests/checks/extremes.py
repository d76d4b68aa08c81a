"""Inputs that real data has and Gaussian samples lack: zeros, all negatives, large values."""

from collections.abc import Callable

import torch
from torch import Tensor

from modtests.engine.toolkit import (
    NOT_FINITE,
    Advisory,
    Comparison,
    Fault,
    Mismatch,
    Trial,
    Unchecked,
    blaming,
    check,
    experiments,
    is_inexact,
    modules,
    or_wider,
    oracle,
    runs,
    unbounded,
)

LARGE = 512.0
"""Common in the activations of trained networks. Its square overflows float16."""

MODEST = 100.0
"""A true gradient above this may overflow on its way back with no fault of the module's."""

_VARIATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "all zeros": torch.zeros_like,
    "all negative": lambda tensor: -tensor.abs(),
}


def enlarged(tensor: Tensor) -> Tensor:
    return tensor * (LARGE / tensor.abs().max())


def with_free_inputs(trial: Trial, change: Callable[[Tensor], Tensor]) -> Trial:
    free = unbounded(trial.declared)
    return trial.with_each_input(lambda name, tensor: change(tensor) if name in free else tensor)


@check(applies=unbounded, dtypes=(torch.float32, torch.float16), mode="one")
def finite_gradients(trial: Trial) -> None:
    """Inputs that are all zeros, or all negative, give no NaN in outputs or gradients."""
    for what, change in _VARIATIONS.items():
        varied = with_free_inputs(trial, change)
        result = runs.run(varied)
        for name, output in result.outputs.items():
            if not modules.is_finite(output) and modules.dense(output).isnan().any():
                raise Fault(
                    f"With inputs {what}, {name} has NaN.",
                    f"Add an epsilon that this dtype can hold{or_wider(trial.dtype)}.",
                    NOT_FINITE,
                    source=experiments.source_of_infinity(varied),
                )
        if bad := [
            name for name, gradient in result.gradients.items() if not modules.is_finite(gradient)
        ]:
            _judge_gradient(varied, bad[0], what)


def _judge_gradient(trial: Trial, name: str, what: str) -> None:
    exact = oracle.WideRun(trial).exact
    true = exact.gradients.values()
    if all(map(modules.is_finite, true)) and any(
        (modules.dense(each).abs() > MODEST).any() for each in true
    ):
        trial.excuse("A gradient overflows where the true one is large too.")
        return
    sure = not all(map(modules.is_finite, true)) and all(
        map(modules.is_finite, exact.outputs.values())
    )
    raise (Fault if sure else Advisory)(
        f"With inputs {what}, the gradient of {name} is not finite.",
        "Keep that step's input inside its domain, with an epsilon or a clamp; torch.where() on "
        "its result is not enough.",
        NOT_FINITE,
        source=experiments.source_of_infinite_gradient(trial),
        subject=runs.GRADIENT + name,
    )


@check(applies=unbounded, dtypes=(torch.float16,), mode="one", echoes=("forward",))
def half_overflow(trial: Trial) -> None:
    """In float16, large inputs give the right output if float16 can hold that output."""
    large = with_free_inputs(trial, enlarged)
    try:
        oracle.under_one_noise(large, _compare_with_float64)
    except Mismatch as mismatch:
        source = experiments.source_of_infinity(large, sound=trial)
        if source is None:
            trial.excuse("On large inputs the output is off, though nothing overflows.")
            return
        cure = "Do that step in float32, and cast the result back."
        overflow = f"float16 overflows in {source.name}()"
        raise mismatch.but(Advisory, overflow, cure=cure, line=source.line) from None


def _compare_with_float64(large: Trial) -> None:
    when = f"With inputs up to {LARGE:g}"
    with blaming(
        when, {"(?i)overflow|\\b(nan|inf)\\b|finite": "Do that step in float32."}, kind=Advisory
    ):
        actual = runs.outputs_of(large, large.build())
    expected = oracle.WideRun(large).exact.outputs
    limit = torch.finfo(torch.float16).max
    sizes = (
        modules.dense(x).abs() for x in expected.values() if isinstance(x, Tensor) and is_inexact(x)
    )
    if any((size.isfinite() & (size > limit)).any() for size in sizes):
        raise Unchecked("at that scale the true output is too large for float16")
    Comparison(large, when).require(actual, expected)
