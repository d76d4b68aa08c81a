"""Dropout deep inside a module, where the output does not tell which elements were dropped.

One sample is repeated through a large batch. The reference draws noise of its own, and the two
sets of outputs must have one distribution.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from modtests import Case, State, Xfail
from modtests.catalogue._chance import margin
from modtests.inputs import Maker

SAMPLES = 4000
RATE = 0.4


def dropout(m: State, x: Tensor) -> Tensor:
    rate = m.option("dropout", 0.0)
    if not m.training or rate == 0:
        return x
    if rate == 1:
        return x * 0
    kept: Tensor = x * (torch.rand(x.shape) >= rate) / (1 - rate)
    return kept


def assert_same_distribution(observed: Tensor, simulated: Tensor) -> None:
    """Compare the distributions along dimension 1, for each element of the others."""
    assert observed.shape == simulated.shape, f"the shape should be {tuple(simulated.shape)}"
    ours, theirs = (x.detach().movedim(1, -1).flatten(0, -2) for x in (simulated, observed))
    ours, theirs = ours.sort().values, theirs.sort().values
    count = ours.shape[1]
    shift = math.ceil(2 * margin(count) * count)  # Each of the two samples may stray by a margin.
    rounding = 1e-3 * ours.abs().max()
    for low, high in ((ours, theirs), (theirs, ours)):
        assert (low[:, :-shift] <= high[:, shift:] + rounding).all(), (
            "the outputs are not distributed as the documented dropout makes them"
        )


def _first(output: Any) -> Tensor:
    first: Tensor = output if isinstance(output, Tensor) else output[0]
    return first


def _in_distribution(reference: Callable[..., Any]) -> Callable[..., Any]:
    def compare(m: State, *inputs: Any, **named: Any) -> None:
        with torch.no_grad():
            simulated = reference(m, *inputs, **named)
        assert_same_distribution(_first(m.observed), _first(simulated))

    return compare


def _repeated(shape: Any) -> Maker:
    steps, _, features = shape
    return Maker(
        lambda: torch.randn(steps, 1, features, dtype=torch.float64).repeat(1, SAMPLES, 1),
        f"one sample {SAMPLES} times, {(steps, SAMPLES, features)}",
    )


def dropout_cases(case: Case, *of_all_dropped: Xfail) -> Iterator[Case]:
    """Cases for the `dropout` option, from one whose inputs are shapes (steps, batch, features)."""
    assert case.reference is not None
    noisy = replace(case, kwargs={**case.kwargs, "dropout": RATE}, modes_differ=True)
    yield replace(
        noisy,
        inputs=[_repeated(shape) for shape in case.inputs],
        reference=_in_distribution(case.reference),
        dtypes=(torch.float32, torch.float64),
        modes=["train"],
        only=["forward"],
    )
    yield replace(noisy, modes=["eval"], only=["forward"])
    yield replace(noisy, modes=["train"], only=["grad", "if_train_and_eval_modes_differ"])
    # With everything dropped, nothing is left to chance, in any dtype.
    certain = {**case.kwargs, "dropout": 1.0}
    yield replace(noisy, kwargs=certain, modes=["train"], only=["forward"], xfail=of_all_dropped)
