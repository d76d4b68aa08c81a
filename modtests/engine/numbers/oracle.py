"""What a run should have given: by the case's reference, or else by the module in float64."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from modtests.case import Case
from modtests.engine.building import modules, trees
from modtests.engine.building.draws import is_inexact, like
from modtests.engine.building.factories import name_arguments
from modtests.engine.building.state import State
from modtests.engine.diagnosis.tracing import narrowest_dtype
from modtests.engine.faults import Fault, Mismatch, Unchecked
from modtests.engine.numbers.compare import Comparison, changes
from modtests.engine.numbers.tolerance import Rounding, underflowing
from modtests.engine.quirks.same_noise import SameNoise
from modtests.engine.quirks.thresholds import RoundedThresholds
from modtests.engine.quirks.wide_kernels import WideKernels
from modtests.engine.trials import runs
from modtests.engine.trials.domains import is_whole
from modtests.engine.trials.randomness import CPU
from modtests.engine.trials.runs import Run, Values, all_identical
from modtests.engine.trials.trial import Trial


def snapshot(module: nn.Module) -> dict[str, Tensor | None]:
    """The parameters and buffers in float64 on the CPU, tied and trainable as they were."""
    return _copy(modules.slots_of(module))


@dataclass(frozen=True)
class Reference:
    """The case's formula, from the state that the module had before it returned `observed`."""

    trial: Trial
    before: dict[str, Tensor | None]
    observed: Any

    @property
    def has_observed(self) -> bool:
        """Whether the formula has read the module's output, and so holds for that one alone."""
        return "_wide_observed" in vars(self)

    @cached_property
    def _wide_observed(self) -> Any:
        return trees.map_tensors(_widen, self.observed)

    @cached_property
    def exact(self) -> Run | None:
        """None where the reference has asserted all that can be said of a random module."""
        try:
            return self._evaluate(None)
        except AssertionError:
            raise
        except Exception as error:
            raise Fault(
                "The reference raised", "Correct the reference.", "reference", error
            ) from error

    def noise(self, rounding: Rounding) -> Values:
        noisy = self._evaluate(rounding)
        return changes(noisy.values, self.exact.values) if noisy and self.exact else {}

    def _evaluate(self, rounding: Rounding | None) -> Run | None:
        wide = self.trial.widened()
        assert wide.case.reference is not None
        arrange = rounding.nudge if rounding else Tensor.clone
        inputs, leaves = runs.tracked_inputs(wide, arrange)
        start = _copy(self.before)
        tied = {id(t): name for name, t in reversed(start.items())}
        weights = {n: t for n, t in start.items() if t is not None and t.requires_grad}
        leaves |= {name: tensor for name, tensor in weights.items() if tied[id(tensor)] == name}
        slots = trees.map_tensors(lambda t: arrange(t) if t.requires_grad else t, start)
        state = State(slots, _options(wide), wide.mode == "train", lambda: self._wide_observed)
        with rounding or contextlib.nullcontext():
            returned = wide.case.reference(state, *inputs.args, **inputs.kwargs)
            if returned is None and self.has_observed:
                return None
            if returned is None and self.observed is not None:
                cure = "Return the expected output. Only one that reads m.observed may return None."
                raise Fault("The reference returned None.", cure, "reference")
            outputs = trees.flatten(returned, "output")
            gradients = runs.backward(wide, outputs, leaves, arrange)
        return Run(returned, outputs, gradients, {n: t for n, t in slots.items() if t is not None})


@dataclass(frozen=True)
class WideRun:
    """The module itself on the CPU, with the trial's values, in the widest dtype that it runs."""

    trial: Trial

    @property
    def exact(self) -> Run:
        return self._widest[1]

    def noise(self, rounding: Rounding) -> Values:
        wide, exact = self._widest
        rounding.rounds_float32 = wide.dtype == torch.float32
        module = wide.build()
        with torch.no_grad():
            for parameter in modules.trainable(module).values():
                parameter.copy_(rounding.nudge(parameter))
        with rounding, RoundedThresholds(self.trial.precision):
            noisy = runs.run(wide, module, arrange=_but_labels(rounding.nudge))
        return changes(noisy.values, exact.values)

    @cached_property
    def _widest(self) -> tuple[Trial, Run]:
        for dtype in (torch.float64, torch.float32):
            wide = self.trial.widened(dtype)
            try:
                return wide, runs.run(wide)
            except Exception as error:
                last = error
        raise Unchecked("it has no reference, and no float64 run to stand in for one", error=last)


def scatter_of(trial: Trial) -> Callable[[Rounding], Values] | None:
    """For `Comparison.scatter`. It runs on the CPU, since a device's kernels may be in question."""
    if trial.is_pinned_to_torch:
        return None
    home = trial.but(device=CPU)

    def sample(rounding: Rounding) -> Values:
        module = home.build()
        with torch.no_grad():
            for parameter in modules.trainable(module).values():
                parameter.copy_(rounding.jolt(parameter))
        moved = runs.run(home, module, arrange=_but_labels(rounding.jolt))
        return changes(moved.values, runs.plain(home).values)

    return sample


def under_one_noise(trial: Trial, attempt: Callable[[Trial], None]) -> None:
    """Make a comparison of two runs. If it misses and the module is random, its noise is pinned."""
    try:
        attempt(trial)
    except Mismatch:
        if trial.noise or not trial.is_random:
            raise
    else:
        return
    noise = SameNoise(trial.precision)
    try:
        attempt(trial.but(noise=noise))
    except Mismatch:
        if not noise.diverged:
            raise
        raise Unchecked("it runs, but its values decide how much noise it draws") from None


def require_same(
    comparison: Comparison,
    run: Callable[[Trial], Run],
    plain: Callable[[Trial], Run] = runs.plain,
) -> None:
    """Two runs of the trial that take different paths must agree, up to their rounding."""

    def attempt(trial: Trial) -> None:
        expected, actual = plain(trial), run(trial)
        both = replace(comparison, trial=trial, rounded=2)
        with contextlib.suppress(Mismatch):
            both.require(actual.values, expected.values)
            return
        reference = _reference(trial, actual) if trial.case.reference else None
        if not reference or not reference.exact:
            require_close(both, actual.values, expected.values, WideRun(trial))
        elif trial.is_random:  # The reference reads the noise, so the real kernel can draw it.
            exact = reference.exact.values
            both.require(actual.values, {n: exact[n] for n in actual.values}, reference.noise)
        else:
            both = replace(both, scatter=scatter_of(trial))
            both.require(actual.values, expected.values, reference.noise)

    under_one_noise(comparison.trial, attempt)


def require_close(comparison: Comparison, actual: Values, expected: Values, wide: WideRun) -> None:
    """Allow for conditioning, and for a float32 step inside float64."""
    trial = comparison.trial
    try:
        comparison.require(actual, expected)
        return
    except Mismatch:
        if not trial.noise and trial.is_random:
            raise
    if comparison.rounded == 2 or trial.dtype == torch.float64:  # Neither side is the more exact.
        comparison = replace(comparison, scatter=scatter_of(trial))
    noise = underflowing(wide.noise) if comparison.saturates else wide.noise
    try:
        comparison.require(actual, expected, noise)
    except Mismatch:
        if trial.case.reference or trial.dtype.to_real() != torch.float64:
            raise
        replace(comparison, dtype=narrowest_dtype(trial)).require(actual, expected, noise)
        trial.excuse("A step inside is less exact than float64, and sets the tolerance.")


def may_blame_torch(trial: Trial) -> bool:
    """For a known fault of a CPU kernel. With a reference, torch's own modules answer for it."""
    return has_cpu_kernels(trial) and not trial.is_pinned_to_torch


def has_cpu_kernels(trial: Trial) -> bool:
    return trial.device == CPU or trial.backend.device == "sim"


def apart_from_torchs_sums(
    trial: Trial,
    require: Callable[[Callable[[Trial], Run]], None],
    run: Callable[[Trial], Run] = runs.plain,
    missed: bool = False,
) -> None:
    """`require(run)`; and after a miss once more, with some of torch's kernels in float64.

    With `missed`, a quick comparison has shown a miss already. In half precision, where those
    kernels are the likely cause, the second try then comes first.
    """
    missed &= trial.dtype.itemsize == 2
    made: dict[int, tuple[Trial, Run]] = {}

    def mended(each: Trial) -> Run:
        if id(each) not in made:
            with WideKernels(trial.dtype):
                made[id(each)] = each, run(each.but())
        return made[id(each)][1]

    def is_mendable() -> bool:
        if trial.dtype.is_complex or not may_blame_torch(trial):
            return False
        try:
            return not all_identical(mended(trial).values, run(trial).values)
        except RuntimeError:  # The CPU may lack a kernel of the device's.
            return False

    if not (missed and is_mendable()):
        try:
            require(run)
        except Mismatch:
            if missed or not is_mendable():
                raise
        else:
            return
    require(mended)
    trial.excuse("A kernel of torch's loses digits. With an exact one in its place, it is right.")


def _but_labels(move: runs.Change) -> runs.Change:
    """Whole numbers are exact. Moved, a label would change so much as to excuse anything."""
    return lambda x: x.clone() if x.numel() > 1 and is_whole(x.detach()) else move(x)


def _reference(trial: Trial, observed: Run) -> Reference:
    return Reference(trial, snapshot(trial.build()), observed.returned)


def _options(trial: Trial) -> dict[str, Any]:
    case = trial.case
    given = name_arguments(case.factory, case.args, case.kwargs)
    if all(isinstance(value, int | float | str | None) for value in given.values()):
        return given
    options = name_arguments(case.factory, *trees.map_tensors(_widen, trial.arguments()))
    nested = {name: value for name, value in given.items() if isinstance(value, Case)}
    return options | {
        n: _options(replace(trial, case=c, seed=trial.seed + 1)) for n, c in nested.items()
    }


def _widen(tensor: Tensor) -> Tensor:
    values = modules.dense(tensor)
    return values.to(like(torch.float64, values), copy=True)


def _copy(slots: dict[str, Tensor | None]) -> dict[str, Tensor | None]:
    def copy(tensor: Tensor) -> Tensor:
        return _widen(tensor).requires_grad_(tensor.requires_grad and is_inexact(tensor))

    return dict(trees.map_tensors(copy, slots))
