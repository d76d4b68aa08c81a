"""On the CPU, some of torch's fused kernels lose digits inside, where no rounding rule sees it.

Most add up row by row in the dtype itself. In half precision, some dozens of rows are enough to be
further off than rounding allows, in any module that calls one.
"""

import re
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from modtests.engine.building import trees

_KERNELS = re.compile(
    r"(batch|group|instance|layer)_norm|embedding(_bag)?|__getitem__|conv(_transpose)?\dd|bilinear|pad"
    r"|(log_)?softmax|nll_loss|(linear_)?cross_entropy|adaptive_(avg|max)_pool\dd(_with_indices)?"
    r"|gelu|interpolate|norm|linalg_vector_norm|pairwise_distance|(multi|multilabel|triplet)_margin_loss"
    r"|cosine_(similarity|embedding_loss)|kl_div|(soft_margin|gaussian_nll)_loss"
    r"|(avg|lp|fractional_max)_pool\dd(_with_indices)?|grid_sample"
)
ATTENTION = ("scaled_dot_product_attention", "multi_head_attention_forward")
"""Their fused backward cancels in another order than the formula does, in float64 too."""


def is_widened(name: str) -> bool:
    return name in ATTENTION or bool(_KERNELS.fullmatch(name))


class WideKernels(TorchFunctionMode):
    """Runs those kernels in float64 and rounds their results once. Other errors remain."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self.names: set[str] = set()
        """Of those that it has run."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given, name = (args, kwargs or {}), getattr(func, "__name__", "")
        if name in ATTENTION or (self._dtype != torch.float64 and _KERNELS.fullmatch(name)):
            leaves = trees.flatten(given, "").values()
            tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
            # With no tensor for an index, the result is a view, and has to stay one.
            is_view = name == "__getitem__" and len(tensors) == 1
            dtypes = {each for each in leaves if isinstance(each, torch.dtype)}
            dtypes |= {t.dtype for t in tensors if t.is_floating_point()}
            if dtypes == {self._dtype} and not is_view:
                self.names.add("indexing" if name == "__getitem__" else name)
                wide = _cast(given, torch.float64)
                with sdpa_kernel(SDPBackend.MATH):
                    result = func(*wide[0], **wide[1])
                if name.endswith("_norm"):
                    _keep_statistics(tensors, list(trees.tensors_in(wide).values()))
                return _cast(result, self._dtype)
        return func(*args, **given[1])


def _keep_statistics(tensors: list[torch.Tensor], copies: list[torch.Tensor]) -> None:
    for tensor, copy in zip(tensors[1:], copies[1:], strict=True):
        if not tensor.requires_grad and not torch.equal(tensor, copy.to(tensor.dtype)):
            tensor.data.copy_(copy)


def _cast(tree: Any, dtype: torch.dtype) -> Any:
    return trees.map_tensors(lambda t: t.to(dtype) if t.is_floating_point() else t, tree)
