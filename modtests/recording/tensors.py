"""Source for tensors like a recorded one. Ids, masks and indices keep their very values."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from modtests.scripts.source import Source
from modtests.scripts.tensors import gaussian, recipe

_MOST_LISTED = 2048
"""The most elements that are written out, where nothing shorter will do."""
_SHORT = 12
_HIDDEN = 1e4
"""In place of a mask's largest float. It hides as well, and every dtype can hold it."""

_CASTS = {torch.int64: ".long()", torch.float32: ".float()"}

_write = Source().write


class Draw(NamedTuple):
    spec: str
    """As an input of a case. Empty if no maker says it."""
    code: str
    """In plain torch."""


@dataclass(frozen=True, slots=True)
class Likeness:
    """All that is kept of a tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    usual: Draw
    near: Draw
    """Within the recorded range."""
    exact: str
    """Empty if it has too many values."""
    is_discrete: bool
    is_uniform: bool
    """All its values are one."""
    has_gradient: bool
    is_parameter: bool
    is_sparse: bool = False

    @property
    def is_inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex


def likeness(tensor: Tensor) -> Likeness:
    """Raises for a tensor without values, as one on the meta device or under `vmap` is."""
    traits = tensor.requires_grad, isinstance(tensor, torch.nn.Parameter)
    shape, layout = tuple(map(int, tensor.shape)), tensor.layout
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    if layout != torch.strided and math.prod(shape) > _MOST_LISTED:
        raise ValueError("it is sparse, and too large to write out")
    values = torch.empty(shape, dtype=dtype).copy_(tensor.detach().to_dense())
    if layout != torch.strided:
        suffix = str(layout).removeprefix("torch.").removesuffix("_coo")
        code = f"{_exact(values)}.to_{suffix}()"
        draw = _drawn(code)
        return Likeness(shape, values.dtype, draw, draw, code, True, False, False, False, True)
    if values.is_complex():
        draw = _drawn(gaussian(values.shape, ", dtype=torch.complex128"))
        return Likeness(shape, values.dtype, draw, draw, "", False, False, *traits)
    is_uniform = not values.numel() or bool((values == values.flatten()[0]).all())
    is_discrete = not values.is_floating_point() or bool((values == values.round()).all())
    if values.is_floating_point():
        is_huge = values.isfinite() & (values.abs() > 1e30)
        is_huge |= values == torch.finfo(tensor.dtype).min
        values = values.where(~is_huge, values.sign() * _HIDDEN)
    exact = _exact(values) if is_discrete or values.numel() <= 256 else ""
    usual, near = _draws(values, is_discrete and not is_uniform)
    return Likeness(shape, values.dtype, usual, near, exact, is_discrete, is_uniform, *traits)


def _drawn(code: str) -> Draw:
    return Draw("", code)


def _draws(values: Tensor, has_levels: bool) -> tuple[Draw, Draw]:
    """For a tensor with levels, the first is continuous all the same, and the second is not."""
    shape = tuple(values.shape)
    if not values.is_floating_point():
        return (draw := _discrete(values)), draw
    finite = values[values.isfinite()]
    low, high = (float(end) for end in finite.aminmax()) if finite.numel() else (0.0, 0.0)
    plain = Draw(str(shape), gaussian(values.shape, ""))
    if low == high:
        usual = plain if low == 0 else _uniform(shape, *sorted((low / 2, low)))
        return usual, _drawn(f"torch.full({shape}, {_write(low)})")
    near = _discrete(values) if has_levels else _uniform(shape, low, high)
    for dim in reversed(range(values.ndim)):
        for name, shares in (("probabilities", values), ("log_probabilities", values.exp())):
            if shares.min() >= 0 and shape[dim] > 1 and ((shares.sum(dim) - 1).abs() < 1e-3).all():
                method = "log_softmax" if name.startswith("log") else "softmax"
                return Draw(f"{name}({shape}, {dim})", f"{plain.code}.{method}({dim})"), near
    if low >= 0 or high <= 0:
        return _uniform(shape, low, high), near
    spread = float(f"{float(finite.std()):.1g}")
    if spread > 5:
        return Draw(f"normal({shape}, std={spread})", f"{plain.code} * {spread}"), near
    return plain, near


def _uniform(shape: tuple[int, ...], low: float, high: float) -> Draw:
    """With round ends, a little inside the range, since its own ends may be special."""
    digits = 1 - math.floor(math.log10(high - low) + 0.2)
    margin = (high - low) / 50
    low = round(math.ceil((low + margin) * 10**digits) / 10**digits, digits)
    high = round(math.floor((high - margin) * 10**digits) / 10**digits, digits)
    return Draw(f"uniform({shape}, {low}, {high})", f"torch.empty({shape}).uniform_({low}, {high})")


def _discrete(values: Tensor) -> Draw:
    shape = tuple(values.shape)
    cast = _CASTS.get(values.dtype, f".to({values.dtype})") * (values.dtype != torch.int64)
    if not values.numel():
        return _drawn(_exact(values))
    if values.dtype == torch.int64 and values.min() >= 0 and not _is_sorted(values):
        low, high = int(values.min()), int(values.max()) + 1
        spec = f"ids({shape}, {high}{f', {low}' * bool(low)})"
        return Draw(spec, f"torch.randint({low}, {high}, {shape})")
    for dim, size in enumerate(shape):
        if size > 1 and (values.sum(dim) == 1).all() and (values.bool() == values).all():
            classes = f"torch.randint({size}, {shape[:dim] + shape[dim + 1 :]})"
            return _drawn(f"F.one_hot({classes}, {size}).movedim(-1, {dim}){cast}")
    keeps_type = values.dtype in (torch.bool, torch.int64, torch.float32)
    return _drawn(recipe(values, "" if keeps_type else f", dtype={values.dtype}"))


def _is_sorted(values: Tensor) -> bool:
    return values.ndim == 1 and bool((values.long().diff() >= 0).all())


def _exact(values: Tensor) -> str:
    shape, dtype = tuple(values.shape), values.dtype
    typed = f", dtype={dtype}" * (dtype != torch.float32)
    if not values.numel():
        return f"torch.empty({shape}{typed})"
    distinct = values.unique()
    if len(distinct) == 1 and values.numel() > 4:
        value = distinct.item()
        filled = {0: f"zeros({shape}", 1: f"ones({shape}"}.get(value)
        return f"torch.{filled or f'full({shape}, {_write(value)}'}{typed})"
    is_discrete = not values.is_floating_point() or bool((distinct == distinct.round()).all())
    if values.numel() > _SHORT and is_discrete and (pattern := _pattern(values, distinct)):
        return pattern
    if values.numel() > _MOST_LISTED:
        return ""
    if values.ndim > 2 and values.numel() > _SHORT:
        return f"{_exact(values.flatten())}.view{shape}"
    if dtype == torch.bool and values.numel() > _SHORT:
        return f"torch.tensor({values.long().tolist()}{typed})"
    listed = _write(_rounded(values.tolist()))
    return f"torch.tensor({listed}{typed * (dtype not in (torch.bool, torch.int64))})"


def _rounded(value: object) -> object:
    if isinstance(value, list):
        return [_rounded(each) for each in value]
    is_fraction = isinstance(value, float) and not value.is_integer()
    return float(f"{value:.4g}") if is_fraction else value


def _pattern(values: Tensor, distinct: Tensor) -> str:
    """A short form for repeats, ranges, sorted indices, and causal and padding masks."""
    core = values
    for dim, size in enumerate(values.shape):
        if size > 1 and (core == core.narrow(dim, 0, 1)).all():
            core = core.narrow(dim, 0, 1)
    if core.shape != values.shape or (values.ndim > 1 and len(values) == 1):
        repeats = [whole // part for whole, part in zip(values.shape, core.shape, strict=True)]
        while core.ndim > 1 and len(core) == 1:
            core = core[0]
        inner = _exact(core)
        return inner and f"{inner}.repeat({', '.join(map(str, repeats))})"
    if len(distinct) == 2 and (hidden := _mask(values == distinct[0], values == distinct[1])):
        low, high = map(_write, distinct.tolist())
        if values.dtype == torch.bool:
            return hidden
        cast = _CASTS.get(values.dtype, f".to({values.dtype})")
        if distinct.tolist() == [0, 1]:
            return hidden + cast
        is_plain = values.dtype in (torch.float32, torch.int64)
        return f"torch.where({hidden}, {high}, {low})" + cast * (not is_plain)
    if values.dtype == torch.int64 and _is_sorted(values):
        runs, counts = values.unique_consecutive(return_counts=True)
        first, end = int(runs[0]), int(runs[-1]) + 1
        if len(runs) == end - first:
            steps = f"torch.arange({f'{first}, ' * bool(first)}{end})"
            times = str(int(counts[0])) if len(counts.unique()) == 1 else _exact(counts)
            return steps if times == "1" else times and f"{steps}.repeat_interleave({times})"
    return ""


def _mask(low: Tensor, high: Tensor) -> str:
    """For `high`, if each of its rows changes at most once."""
    shape = tuple(high.shape)
    for half, shift in (("tril", 0), ("triu", 1)) if high.ndim > 1 else ():
        if torch.equal(high, getattr(torch.ones_like(high), half)(shift)):
            return f"torch.ones({shape}, dtype=torch.bool).{half}({shift or ''})"
    for first, sign in ((high, "<"), (low, ">=")) if shape[-1] > 2 else ():
        lengths = first.sum(-1, keepdim=True)
        if torch.equal(first, torch.arange(shape[-1]) < lengths) and (inner := _exact(lengths)):
            return f"(torch.arange({shape[-1]}) {sign} {inner})"
    return ""
