"""Expressions that make a tensor like a given one, and that lay a tensor out in memory."""

from collections.abc import Iterator

import torch
from torch import Tensor

from modtests.engine.building import trees
from modtests.engine.variations import layouts, values
from modtests.scripts.source import SMALL, Source

PERMUTED = "permuted"
"""The layout in which the first dimension varies fastest."""

_FEW = 8
_FORMATS = {4: "torch.channels_last", 5: "torch.channels_last_3d"}
_write = Source().write


def placing(dtype: torch.dtype, device: torch.device) -> str:
    """The keyword arguments that differ from torch's defaults, each after a comma."""
    on = f', device="{device}"' * (device.type != "cpu")
    return f", dtype={dtype}" * (dtype not in (torch.float32, torch.int64, torch.bool)) + on


def gaussian(shape: torch.Size, where: str) -> str:
    return f"torch.randn({', '.join(map(str, shape)) or '()'}{where})"


def recipe(tensor: Tensor, where: str) -> str:
    """A small tensor itself; else one of its kind and range. `where` is from `placing`."""
    shape, is_float = tuple(tensor.shape), tensor.is_floating_point()
    moved = f".to({where[2:]})" * bool(where)
    if 0 < tensor.numel() <= SMALL:
        return f"torch.tensor({_write(trees.map_leaves(_short, tensor.tolist()))}{where})"
    if not tensor.numel():
        return f"torch.empty({shape}, dtype={tensor.dtype}){moved}"
    if tensor.is_complex():
        return gaussian(tensor.shape, where)
    distinct = tensor.unique()
    low, high = (_short(distinct[end].item()) for end in (0, -1))
    if len(distinct) == 1:
        return f"torch.full({shape}, {_write(low)}{where})"
    if tensor.dtype == torch.bool:
        return f"({_mask(tensor)}){moved}" if moved else _mask(tensor)
    if is_float and tensor.isneginf().any():
        rest = recipe(tensor.nan_to_num(neginf=0), "")
        return f"{rest}.masked_fill({_mask(tensor.isneginf())}, -torch.inf){moved}"
    if not is_float and tensor.ndim == 1 and bool((tensor.diff() >= 0).all()):
        return f"torch.linspace({low}, {high}, {len(tensor)}).round().long(){moved}"
    if not is_float and (low >= 0 or len(distinct) > _FEW):  # Below 0 lies an index to ignore.
        return f"torch.randint({max(low, 0) if high > 0 else low}, {high + 1}, {shape}{where})"
    if len(distinct) <= _FEW:
        return f"{recipe(distinct, where)}[torch.randint({len(distinct)}, {shape})]"
    for dim in range(tensor.ndim):
        for name, shares in (("softmax", tensor), ("log_softmax", tensor.exp())):
            if bool(((shares.sum(dim) - 1).abs() < 1e-4).all()):
                return f"{gaussian(tensor.shape, where)}.{name}({dim})"
    if float((tensor - tensor.mean()).abs().max()) > 2.2 * float(tensor.std()) and low < 0 < high:
        return f"torch.normal({tensor.mean():.2g}, {tensor.std():.2g}, {shape}{where})"
    return f"torch.empty({shape}{where}).uniform_({low}, {high})"


def changes(name: str, kind: str, plain: Tensor, changed: Tensor) -> Iterator[str]:
    """Statements that do to a variable what the values of this kind did to `plain`."""
    differs = plain != changed
    if not differs.any():
        return
    if kind in values.NON_FINITE:
        places = differs.flatten().nonzero().flatten().tolist()
        at = f"{places[0]}:" if kind.endswith("block") else places
        yield f"{name}.view(-1)[{at}] = {_write(values.NON_FINITE[kind])}"
    elif kind in values.MASKS:
        row, start = changed.reshape(-1, changed.shape[-1])[-1], 0
        for value, count in zip(*row.unique_consecutive(return_counts=True), strict=True):
            at = f"{'-1, ' * (changed.ndim - 1)}{start}:{start + int(count)}"
            yield f"{name}[{at}] = {_write(value.item())}"
            start += int(count)
    elif kind == values.OFFSET:
        yield f"{name} += {round(float((changed - plain).mean()))}"
    else:
        low, high = changed[differs].abs().aminmax()
        large = f"torch.empty_like({name}).uniform_({low:.0f}, {high:.0f}).copysign({name})"
        yield f"{name} = {name}.where(torch.rand_like({name}) < 0.5, {large})"


def laid_out(x: str, tensor: Tensor, layout: str) -> str:
    """The variable `x`, which is like `tensor`, in a layout. Gaps hold NaN, as in the check."""
    kind, _, detail = layout.partition(" ")
    rank, gap = tensor.ndim, "torch.nan" if tensor.is_floating_point() else "1"

    def part(dims: list[int], memory_format: str = "") -> str:
        pads = [int(dim in dims) for dim in reversed(range(min(dims), rank)) for _ in range(2)]
        return f"F.pad({x}, {pads}, value={gap}){memory_format}{_index(dims, '1:-1')}"

    if dims := layouts.expanded_dims(layout, tensor):
        return f"{x}{_index(dims, ':1')}.contiguous().expand_as({x})"
    if kind == "offset":
        return f"F.pad({x}.flatten(), [1, 0], value={gap})[1:].view_as({x})"
    if kind == "stepped" and rank:
        return f"torch.stack([{x}, torch.full_like({x}, {gap})], -1)[..., 0]"
    if kind == "sliced" and rank:
        return part(list(range(rank)))
    if kind == "transposed" and rank > 1:
        return f"{x}.transpose(-1, -2).contiguous().transpose(-1, -2)"
    if kind == PERMUTED and rank > 1:
        order = tuple(reversed(range(rank)))
        return f"{x}.permute{order}.contiguous().permute{order}"
    if kind == layouts.CHANNELS_LAST and rank in _FORMATS:
        memory_format = f".to(memory_format={_FORMATS[rank]})"
        dims = [int(dim) for dim in detail.split()[1:] if int(dim) < rank]
        return part(dims, memory_format) if dims else x + memory_format
    return x


def amid_guards(x: str, memory: str, tensor: Tensor, layout: str) -> tuple[str, str]:
    """A statement that fills the variable `memory` with NaN, and `x` as a part of that."""
    laid = layouts.Guards().lay_out(x, tensor.detach(), layout)
    size = laid.untyped_storage().nbytes() // laid.element_size()
    geometry = f"{tuple(laid.shape)}, {laid.stride()}, {laid.storage_offset()}"
    fill = f"{memory} = {x}.new_full([{size}], torch.nan)"
    return fill, f"{memory}.as_strided({geometry}).copy_({x})"


def _index(dims: list[int], part: str) -> str:
    return f"[{', '.join(part if dim in dims else ':' for dim in range(max(dims) + 1))}]"


def _mask(mask: Tensor) -> str:
    shape = tuple(mask.shape)
    for shift in (0, 1, -1) if mask.ndim > 1 else ():
        for half in ("triu", "tril"):
            if torch.equal(mask, getattr(torch.ones_like(mask), half)(shift)):
                return f"torch.ones({shape}, dtype=torch.bool).{half}({shift})"
    count = round(float(mask.sum(-1).double().mean()))
    return f"torch.rand({shape}).argsort(-1) < {max(count, 1)}"


def _short(number: float) -> float:
    return float(f"{number:.4g}") if isinstance(number, float) else number
