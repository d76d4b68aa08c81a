"""torch draws other random numbers in each dtype, layout and device. This makes them the same."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from modtests.engine.quirks.cudnn import without_cudnn
from modtests.torch_internals import DispatchMode, schema, tree_leaves, tree_map


class SameNoise(DispatchMode):
    """Runs each random operation on dense float64 copies on the CPU, and casts its results back."""

    def __init__(self, precision: torch.dtype) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._step = round(torch.finfo(precision).eps / torch.finfo(torch.float64).eps)
        self._ends: list[Tensor] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Or else torch.compile would quietly run the module in eager mode.

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        """Around one call. Fused attention and cuDNN would draw their noise out of sight."""
        with sdpa_kernel(SDPBackend.MATH), without_cudnn(True), self:
            yield
        self._ends.append(torch.get_rng_state())

    @property
    def diverged(self) -> bool:
        """Whether the first two calls drew different amounts, since their values decided that."""
        return len(self._ends) > 1 and not torch.equal(*self._ends[:2])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        hosts = {id(each): each.to("cpu", _wide(each.dtype)).contiguous().clone() for each in given}
        device = kwargs.get("device") or (given[0].device if given else "cpu")
        dtype = kwargs.get("dtype") or (given[0].dtype if given else None)
        named = {"device": "cpu", "generator": None, "dtype": _wide(kwargs.get("dtype"))}
        wide = tree_map(lambda each: hosts.get(id(each), each), (args, kwargs))
        result = func(*wide[0], **{name: named.get(name, each) for name, each in wide[1].items()})
        is_noise = "dropout" not in func.__name__ and "rrelu" not in func.__name__
        written = {}
        for position, argument in enumerate(schema(func).arguments):
            if argument.alias_info and argument.alias_info.is_write:
                target = args[position] if position < len(args) else kwargs[argument.name]
                host = hosts[id(target)]
                written[id(host)] = target.copy_(self._cut(host) if is_noise else host)

        def back(host: Tensor) -> Tensor:
            cast = dtype if dtype and host.dtype == _wide(dtype) else host.dtype
            return (self._cut(host) if is_noise else host).to(device, cast)

        return tree_map(
            lambda each: written[id(each)] if id(each) in written else back(each), result
        )

    def _cut(self, noise: Tensor) -> Tensor:
        """To the digits of the narrower side. Rounding could make 1 of a uniform number."""
        if noise.dtype != torch.float64:
            return noise
        return (noise.view(torch.int64) & -self._step).view(torch.float64)


def _wide(dtype: torch.dtype | None) -> torch.dtype | None:
    is_inexact = dtype is not None and (dtype.is_floating_point or dtype.is_complex)
    return torch.promote_types(dtype, torch.float64) if dtype and is_inexact else dtype
