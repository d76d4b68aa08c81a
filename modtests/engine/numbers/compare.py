"""Holding one set of results against another, and naming the worst element."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from modtests.engine.building.draws import is_inexact, like
from modtests.engine.building.modules import dense
from modtests.engine.faults import Fault, Mismatch
from modtests.engine.numbers import tolerance
from modtests.engine.numbers.tolerance import Rounding
from modtests.engine.trials.runs import GRADIENT, Values
from modtests.engine.trials.trial import Trial

_FEW = 16
_SCATTERED = 192


@dataclass(slots=True)
class _Miss:
    name: str
    actual: Tensor
    expected: Tensor
    error: Tensor
    allowed: Tensor
    spread: Tensor

    @property
    def excess(self) -> Tensor:
        return self.error - self.allowed - tolerance.SPREAD * self.spread

    @property
    def bound(self) -> Tensor:
        return self.allowed + tolerance.SPREAD * self.spread

    @property
    def is_marginal(self) -> bool:
        """A thousandth of the elements, each near its bound or within another element's noise."""
        if int((self.excess > 0).sum()) > max(self.error.numel() // 1000, 1):
            return False
        reach = (4 * self.bound).clamp(min=tolerance.SPREAD * self.spread.max())
        return bool((self.error <= reach).all())

    def is_within(self, factor: float) -> bool:
        return bool((self.error <= factor * self.bound.max()).all())

    def widen(self, change: object, scale: float = 1) -> None:
        if isinstance(change, Tensor) and change.shape == self.error.shape:
            size = _wide(dense(change)).abs().nan_to_num(0, 0) * scale
            # Chance leaves a few elements unmoved in every sample, and a ReLU half of them.
            usual = size.flatten().kthvalue(max(size.numel() * 3 // 4, 1)).values
            self.spread = self.spread.maximum(size.clamp(min=usual))

    def mismatch(self, when: str, also: str, cure: str, cause: str) -> Mismatch:
        excess, allowed = self.excess, self.bound
        worst = int(excess.flatten().argmax())
        shape = excess.shape  # torch.unravel_index would import SymPy, for half a second.
        index = tuple(worst // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape))
        symptom = (
            f"{when}, {self.name} differs in {int((excess > 0).sum())} of {excess.numel()} "
            f"elements. Worst at {[*index]}: expected {self.expected[index].item():.12g}, "
            f"actual {self.actual[index].item():.12g}, allowed error {allowed[index]:.2g}.{also}"
        )
        is_nan = bool(self.actual[index].isnan())
        return Mismatch(
            symptom, cure, cause, subject=self.name, index=index, allowed=allowed, is_nan=is_nan
        )


@dataclass(frozen=True, slots=True)
class Comparison:
    """`when` and `cure` frame the message of a fault."""

    trial: Trial
    when: str
    cure: str = ""
    cause: str = ""
    dtype: torch.dtype | None = None
    """The precision that the results can have, if that is not the trial's."""
    rounded: int = 1
    """How many of the two sides carry rounding error."""
    samples: int = 0
    """Of rounding noise, in place of the dtype's own number."""
    cancels: bool = False
    """The values are large, or repeat, so that differences of them keep few digits."""
    saturates: bool = False
    """A gradient near 0 may be the difference of two incoming ones."""
    is_known: Callable[[Fault], bool] | None = None
    """A miss that is known anyway needs no costly search for an excuse."""
    plain: Callable[[], Values] = dict
    """The results at the case's own sizes. A few elements cannot say what size is typical."""
    scatter: Callable[[Rounding], Values] | None = None
    """How far the expected results move when their own run is repeated on nearly equal values."""
    on_sample: Callable[[], None] = lambda: None
    """Called for each sample of noise, which costs more than the run itself."""

    def require(
        self, actual: Values, expected: Values, noisy: Callable[[Rounding], Values] | None = None
    ) -> None:
        """Raise a fault unless the two agree.

        `noisy` computes the exact results under rounding noise. It is asked only after a miss, and
        until that is explained or the samples are used up.
        """
        self.require_structure(actual, expected)
        numbers = ((n, _numbers(a), _numbers(expected[n])) for n, a in actual.items())
        pairs = [(n, a, e) for n, a, e in numbers if a is not None and e is not None]
        terms = self._terms([a for _, a, _ in pairs])
        misses = [miss for pair in pairs if (miss := self._miss(*pair, terms))]
        excuses = []
        if misses and len(left := self._without_cancelled(misses, expected, terms)) < len(misses):
            misses, excuses = left, ["A gradient is mere rounding on both sides, and counts as 0."]
        if misses and noisy and self._declared is None:
            misses = self._unexplained(misses, noisy)
            excuses.append("The formula magnifies rounding, which explains a larger error.")
        if misses and noisy and self.scatter and self._declared is None:
            misses = self._beyond_scatter(misses, self.scatter)
            excuses[-1] = "A plain run moves as far when its values change in their last digit."
        if misses:
            raise self._mismatch(misses)
        for excuse in excuses:
            self.trial.excuse(excuse)

    def require_structure(self, actual: Values, expected: Values) -> None:
        """The same nesting and shapes, and the same values where they are no tensors."""
        if actual.keys() != expected.keys():
            missing, extra = sorted(expected.keys() - actual), sorted(actual.keys() - expected)
            raise self._fault(f"expected {missing or 'no more'}, actual {extra or 'nothing'}")
        for name, value in actual.items():
            if not _same_kind(value, expected[name]):
                raise self._fault(
                    f"{name}: expected {_kind(expected[name])}, actual {_kind(value)}"
                )

    def _mismatch(self, misses: list[_Miss]) -> Mismatch:
        others = ", ".join(miss.name for miss in misses[1:4])
        also = f"\nOthers that differ: {others}{', ...' * (len(misses) > 4)}." if others else ""
        first = misses[0].mismatch(self.when, also, self.cure, self.cause)
        factor = 16 if self._precision.to_real().itemsize > 2 else 2
        return replace(
            first,
            is_marginal=all(miss.is_marginal for miss in misses),
            is_slight=all(miss.is_within(factor) for miss in misses),
        )

    def _fault(self, what: str) -> Fault:
        return Fault(f"{self.when}, {what}.", self.cure, self.cause)

    @property
    def _precision(self) -> torch.dtype:
        return self.dtype or self.trial.precision

    @property
    def _accumulator(self) -> torch.dtype:
        return torch.promote_types(self._precision, torch.float32)

    @property
    def _declared(self) -> float | None:
        return tolerance.declared_tolerance(self.trial.case, self._precision)

    def _terms(self, results: list[Tensor]) -> int:
        """No reduction is longer than the largest tensor in sight."""
        tensors = (*results, *self.trial.drawn.varying.values())
        return max((tensor.numel() for tensor in tensors), default=0)

    def _miss(self, name: str, actual: Tensor, expected: Tensor, terms: int) -> _Miss | None:
        actual, expected = dense(actual), dense(expected)
        if actual.dtype == expected.dtype and torch.equal(actual, expected):
            return None
        if not actual.numel():
            return None
        got, wanted = _wide(actual), _wide(expected)
        error = (got - wanted).abs()
        if not is_inexact(actual):
            allowed = torch.zeros_like(error)
        else:
            dtype = max(self._precision, actual.dtype, key=lambda each: torch.finfo(each).eps)
            if self._declared is None and tolerance.is_surely_allowed(error, wanted, dtype, terms):
                return None
            allowed = tolerance.allowance(wanted, dtype, terms, self._declared) * self.rounded
            if self._declared is None and wanted.numel() < _FEW:
                allowed += self._typical(name, wanted.numel()) * tolerance.rate(dtype, terms)
            if bool((error <= allowed).all()):
                return None
            extreme = _same_extreme(got, wanted, dtype)
            if expected.dtype == torch.float64 != dtype:  # There an infinity is no overflow.
                extreme &= ~wanted.isinf() | (got == wanted)
            if bool((extreme & (got != wanted)).any()):
                self.trial.excuse("Some values are NaN, or out of range, on both sides.")
            error = error.masked_fill(extreme, 0)
        error = error.nan_to_num(math.inf, math.inf)
        miss = _Miss(name, got, wanted, error, allowed, torch.zeros_like(error))
        return miss if bool((error > allowed).any()) else None

    def _typical(self, name: str, count: int) -> float:
        """Of that result in a plain call, if it has more elements there."""
        usual = self.plain().get(name)
        if not isinstance(usual, Tensor) or usual.is_nested or usual.numel() <= count:
            return 0
        return float(_wide(dense(usual)).abs().nan_to_num(0, 0).square().mean().sqrt())

    def _without_cancelled(self, misses: list[_Miss], expected: Values, terms: int) -> list[_Miss]:
        """Drop the gradients that are zero on both sides, up to the rounding of the largest one.

        The true gradient of a bias before a normalisation is zero, and what a kernel returns for
        it is the error of a long sum. Where values repeat, a normalisation may see only constants
        and send back huge terms, each rounded to the dtype before they cancel.
        """
        gradients = [dense(t) for name, t in expected.items() if name.startswith(GRADIENT)]
        sizes = (t.abs().nan_to_num(0, 0).max().item() for t in gradients if t.numel())
        largest = max(sizes, default=0)
        floor = tolerance.rate(self._accumulator, terms) * largest
        residue = max(floor, torch.finfo(self._precision).eps * largest * self.cancels)

        def is_cancelled(miss: _Miss) -> bool:
            is_nil = (miss.expected.abs() <= floor) & (miss.actual.abs() <= residue)
            return miss.name.startswith(GRADIENT) and bool(is_nil.all())

        return [miss for miss in misses if not is_cancelled(miss)]

    def _unexplained(self, misses: list[_Miss], noisy: Callable[[Rounding], Values]) -> list[_Miss]:
        rounding = Rounding(self._precision, self.trial.seed)
        # A variation may saturate a gate, whose distance from 1 is finer than float32's steps.
        if self.cancels or (self.samples and rounding.scale < 1):
            rounding.allow_for_cancellation()
        if self.saturates:
            for miss in (miss for miss in misses if miss.name.startswith(GRADIENT)):
                miss.spread += 2 * torch.finfo(self._accumulator).eps
        # One complex operation is several real ones, each with its own rounding.
        first, scale = None, rounding.scale * (4 if self._precision.is_complex else 1)
        for number in range(self.samples or rounding.samples):
            if misses[0] is not first and self.is_known and self.is_known(self._mismatch(misses)):
                break
            first = misses[0]
            self.on_sample()
            rounding.to_nearest = self.cancels and number % 3 == 2
            try:
                sample = noisy(rounding)
            except Exception:  # Noise may take a formula out of its domain. That excuses nothing.
                continue
            for miss in misses:
                miss.widen(sample.get(miss.name), scale)
            misses = [miss for miss in misses if bool((miss.excess > 0).any())]
            if not misses:
                break
        return misses

    def _beyond_scatter(
        self, misses: list[_Miss], scatter: Callable[[Rounding], Values]
    ) -> list[_Miss]:
        """A fused kernel hides its steps from the noise. Its own results show what they lose."""
        rounding = Rounding(self._precision, self.trial.seed)
        for number in range(4 * self.samples or _SCATTERED):
            if number >= 6 and not all(miss.is_within(64 / number**0.5) for miss in misses):
                break  # More samples would not make up for that.
            self.on_sample()
            try:
                sample = scatter(rounding)
            except Exception:
                continue
            for miss in misses:
                miss.widen(sample.get(miss.name))
            if not (misses := [miss for miss in misses if bool((miss.excess > 0).any())]):
                break
        return misses


def changes(noisy: Values, exact: Values) -> Values:
    """What `Comparison.require` wants of `noisy`: how far each tensor has moved."""
    return {
        name: _wide(dense(value)) - _wide(dense(exact[name]))
        for name, value in noisy.items()
        if isinstance(value, Tensor) and _same_kind(value, exact.get(name))
    }


def _numbers(value: Any) -> Tensor | None:
    """A module may return a Python float or a NumPy array."""
    if isinstance(value, Tensor):
        return value
    is_array = getattr(getattr(value, "dtype", None), "kind", "O") in "biufc"
    if is_array or isinstance(value, float | complex):
        plain = value.tolist() if is_array else value
        is_complex = torch.tensor(plain).is_complex()
        return torch.tensor(plain, dtype=torch.complex128 if is_complex else torch.float64)
    return None


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(like(torch.float64, tensor) if is_inexact(tensor) else torch.float64)


def _same_extreme(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> Tensor:
    """Where both are NaN, or both are at the end of the dtype's range on the same side."""
    both_nan = actual.isnan() & expected.isnan()
    if actual.is_complex() or expected.is_complex():
        return both_nan | (actual == expected)
    info = torch.finfo(dtype)
    edge = info.max * (1 - 4 * info.eps)
    return both_nan | (actual.minimum(expected) >= edge) | (actual.maximum(expected) <= -edge)


def _same_kind(actual: object, expected: object) -> bool:
    if isinstance(actual, Tensor) and isinstance(expected, Tensor):
        return actual.is_nested or expected.is_nested or actual.shape == expected.shape
    if isinstance(actual, Tensor) or isinstance(expected, Tensor):
        return False
    if isinstance(actual, int | str | None):
        return actual == expected
    shapes = (getattr(each, "shape", None) for each in (actual, expected))
    return type(actual) is type(expected) and next(shapes) == next(shapes)


def _kind(value: object) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)[:60]
