"""How far a result may lie from the exact one. docs/reference/checks.md explains the rule."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from modtests.case import Case
from modtests.torch_internals import DispatchMode, schema

_UNITS = {torch.float16: 3, torch.bfloat16: 3, torch.float32: 32, torch.float64: 4096}
"""Units in the last place for the kernel's own arithmetic. Halves compute in float32 and round
once; float64 has to allow for the reference, which is no more exact than it."""

SPREAD = 2
"""How many times the largest change that rounding noise makes in the reference is allowed too."""

_RUNNING_SUMS = ("aten::index_add", "aten::index_put")
"""They add one term at a time, and drift where terms repeat. Under noise they do so in float32."""

_LONG = 512
"""From so many terms on, the rounding errors within a sum are simulated too."""


def rate(dtype: torch.dtype, terms: int) -> float:
    """The relative error allowed in a result that adds up at most `terms` values."""
    real = dtype.to_real()
    accumulator = torch.promote_types(real, torch.float32)
    return _UNITS[real] * torch.finfo(real).eps + math.sqrt(terms) * torch.finfo(accumulator).eps


def allowance(expected: Tensor, dtype: torch.dtype, terms: int, declared: float | None) -> Tensor:
    """The error allowed in each element of a float64 or complex128 tensor."""
    info = torch.finfo(dtype)
    size = expected.abs()
    size = size.where(size <= info.max, 0)
    if declared is not None:
        return (declared * size.max()).expand_as(size)
    largest = size.max().clamp(min=info.tiny)
    typical = (size / largest).square().mean().sqrt() * largest
    # Kernels flush subnormal numbers to 0, but float16's are too large to be given up.
    least = info.tiny / 16 if dtype.to_real() == torch.float16 else info.tiny
    return (size + typical) * rate(dtype, terms) + least


def is_surely_allowed(error: Tensor, expected: Tensor, dtype: torch.dtype, terms: int) -> bool:
    """A quick test by the typical size alone, which most results pass."""
    norm = float(torch.linalg.vector_norm(expected))
    allowed = norm / math.sqrt(expected.numel()) * rate(dtype, terms)
    return norm <= torch.finfo(dtype).max and float(error.max()) <= allowed


def declared_tolerance(case: Case, dtype: torch.dtype) -> float | None:
    return case.tolerance.get(dtype) if isinstance(case.tolerance, Mapping) else case.tolerance


class Rounding(DispatchMode):
    """Rounds each float64 result up or down at random, to the digits that `dtype` has.

    Running a formula under it shows how much error its own conditioning makes of rounding:
    cancellation, and kinks such as a ReLU whose input is nearly zero. Only the mantissa is cut,
    so overflow is never excused.
    """

    def __init__(self, dtype: torch.dtype, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        real = dtype.to_real()
        # float64 cannot be rounded finer than it is: use float32's steps, and scale the effect.
        grid = torch.float32 if real == torch.float64 else real
        self.scale = rate(real, 0) / rate(grid, 0)
        self.rounds_float32 = False
        """For a formula that does not run in float64."""
        self.exact_inputs = False
        """Only the formula's own steps add noise. Fused ones hide theirs, so their operands do."""
        self.underflows = False
        """What is too small for the dtype becomes 0, as a saturated gate does."""
        self.to_nearest = False
        """As hardware rounds. Taking one constant off many values then moves them all one way."""
        self.samples = 48 if real.itemsize == 2 else 12
        self._real = real
        self._step = round(torch.finfo(grid).eps / torch.finfo(torch.float64).eps)
        # Kernels flush subnormal numbers to 0, except those of float16.
        self._least = torch.finfo(real).tiny * (torch.finfo(real).eps if real == torch.half else 1)
        self._generator = torch.Generator().manual_seed(seed)

    def allow_for_cancellation(self) -> None:
        """For values far from 0, whose mean a kernel adds up with an error of several steps."""
        if self.scale < 1:  # float32's steps would leave nothing of their spread.
            self._step, self.scale = round(self._step * self.scale), 1
        elif self._step * torch.finfo(torch.float64).eps <= torch.finfo(torch.float32).eps:
            self.scale = 8

    def nudge(self, tensor: Tensor) -> Tensor:
        """Move half the elements by one step. Gradients pass through."""
        return tensor.clone() if self.exact_inputs else self._nudged(tensor)

    def jolt(self, tensor: Tensor) -> Tensor:
        """As `nudge`, in the tensor's own dtype."""
        values = tensor.detach()
        if not values.is_floating_point() or not _is_dense(values):
            return tensor.clone()
        signs = torch.randint(-1, 2, values.shape, generator=self._generator).to(values.device)
        step = values * signs * torch.finfo(values.dtype).eps
        return tensor + step.nan_to_num(0, 0, 0)

    def _nudged(self, tensor: Tensor) -> Tensor:
        moved: Tensor = self._round(tensor.detach(), -self._step // 2, self._step * 3 // 2)
        return tensor + (moved - tensor.detach()).nan_to_num(0, 0, 0) * (tensor != 0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(each.alias_info for each in schema(func).returns):
            result = func(*args, **kwargs or {})
            is_in_place = torch.Tag.pointwise in func.tags and isinstance(result, Tensor)
            return result.copy_(self._rounded(result)) if is_in_place else result
        if self.exact_inputs and not _is_elementary(func):
            wide = (isinstance(each, Tensor) and each.dtype == torch.float64 for each in args)
            args = [
                self._nudged(each) if is_wide else each
                for each, is_wide in zip(args, wide, strict=True)
            ]
        if schema(func).name in _RUNNING_SUMS and args[0].dtype == torch.float64:
            result = self._running_sum(func, args, kwargs or {})
        else:
            result = func(*args, **kwargs or {})
        if isinstance(result, tuple):
            return tuple(self._rounded(each) for each in result)
        return self._rounded(self._within_step(func, args, result))

    def _rounded(self, result: Any) -> Any:
        half = self._step // 2
        return self._round(result, *((half, half + 1) if self.to_nearest else (0, self._step)))

    def _within_step(self, func: Any, args: Any, result: Any) -> Any:
        """With the errors that are more than one rounding of the result."""
        is_wide = isinstance(result, Tensor) and result.dtype == torch.float64
        if not is_wide or not all(map(_is_dense, (result, *args[:2]))):
            return result
        if self._real == torch.float16 and not torch.is_grad_enabled():
            return result + _underflow(result) * self._chance(())
        drift = _drift(func, args, result) if self._real.itemsize > 2 else None
        return result if drift is None else result + drift * self._chance(result.shape)

    def _chance(self, shape: tuple[int, ...]) -> Tensor:
        return torch.empty(shape, dtype=torch.float64).uniform_(-1, 1, generator=self._generator)

    @property
    def _accumulator(self) -> torch.dtype:
        is_fine = self._step * torch.finfo(torch.float64).eps < torch.finfo(torch.float32).eps
        return torch.float64 if is_fine else torch.float32

    def _running_sum(self, func: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
        """At a random scale, so that each sample drifts in its own way. Other orders drift more."""
        factor = 1 + float(torch.rand((), generator=self._generator))
        scaled = (
            (x * factor).to(self._accumulator)
            if isinstance(x, Tensor) and x.is_floating_point()
            else x
            for x in args
        )
        exact = func(*args, **kwargs)
        return exact + 4 * (func(*scaled, **kwargs).double() / factor - exact).nan_to_num(0, 0, 0)

    def _round(self, value: Any, low: int, high: int) -> Any:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return value
        if value.dtype == torch.complex128:
            value = value.resolve_conj()
            parts = (self._round(part, low, high) for part in (value.real, value.imag))
            return torch.complex(*parts)
        if value.dtype == torch.float32 and self.rounds_float32:
            return self._round(value.double(), low, high).float()
        if value.dtype != torch.float64:
            return value
        if self.underflows:
            value = value.masked_fill(value.abs() < self._least, 0)
        bits = value.resolve_neg().view(torch.int64)
        noise = torch.empty_like(bits).random_(low, high, generator=self._generator)
        return noise.add_(bits).bitwise_and_(-self._step).view(torch.float64)


Noise = Callable[[Rounding], dict[str, Any]]
"""How far each result moves under one sample of rounding."""


def from_exact_inputs(noise: Noise) -> Noise:
    def sample(rounding: Rounding) -> dict[str, Any]:
        rounding.exact_inputs = True
        return noise(rounding)

    return sample


def underflowing(noise: Noise) -> Noise:
    """In every second sample."""

    def sample(rounding: Rounding) -> dict[str, Any]:
        rounding.underflows = not rounding.underflows
        return noise(rounding)

    return sample


def _is_dense(value: object) -> bool:
    return not isinstance(value, Tensor) or (value.layout == torch.strided and not value.is_nested)


def _drift(op: Any, args: Any, total: Tensor) -> Tensor | None:
    """What a long sum loses in float32, term by term. Equal terms all err in one direction."""
    name, step = schema(op).name, torch.finfo(torch.float32).eps / 2
    if name == "aten::mean" and (count := args[0].numel() // max(total.numel(), 1)) >= _LONG:
        add = torch.ops.aten.sum.dim_IntList if len(args) > 1 else torch.ops.aten.sum.default
        of_sum = _drift(add, args, total * count)
        return None if of_sum is None else of_sum / count
    if name in ("aten::mm", "aten::bmm") and (count := args[0].shape[-1]) >= _LONG:
        norm, equal = op(args[0].square(), args[1].square()).sqrt(), 0
    elif name == "aten::sum" and (count := args[0].numel() // max(total.numel(), 1)) >= _LONG:
        sizes, dims = args[0].double().abs(), (len(args) > 1 and args[1]) or ()
        norm = op(sizes.square(), *args[1:]).sqrt()
        low, high = sizes.amin(dims, keepdim=True), sizes.amax(dims, keepdim=True)
        equal = op((sizes < low * (1 + 1e-5)) | (sizes > high * (1 - 1e-5)), *args[1:])
    else:
        return None
    drift: Tensor = step * (math.sqrt(count) * (total.abs() + norm) + equal / 2 * total.abs())
    return drift.nan_to_num(0, 0)


def _underflow(gradient: Tensor) -> Tensor:
    """The gradient of a long mean is subnormal in float16. Loss scaling cures that, no module."""
    info = torch.finfo(torch.float16)
    return ((gradient != 0) & (gradient.abs() < info.tiny)).double() * (info.tiny * info.eps / 2)


def _is_elementary(op: Any) -> bool:
    name = schema(op).name.removeprefix("aten::")
    exact = ("amax", "amin", "max", "min", "index", "gather", "clone", "_to_copy", "flip")
    return torch.Tag.pointwise in op.tags or name in exact
