"""The faults of docs/torch-faults.md that a module inherits by calling torch, each with a mend.

A mend acts only on the calls that are known to go wrong, and keeps torch's own kernel where it can.
It returns None for any other call. Faults that float64 cures are in `wide_kernels`.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from modtests.engine.building import trees
from modtests.engine.quirks.amx import without_onednn
from modtests.torch_internals import children, onednn_lacks_bfloat16

Kernel = Callable[..., Any]


@dataclass(frozen=True, slots=True)
class Mend:
    target: str | tuple[type[nn.Module], str]
    """A pattern for the names of functions; or a class, with the name of a method."""
    excuse: str
    run: Kernel
    """It is given what it replaces, and then the arguments."""
    only_cpu: bool

    def takes(self, name: str) -> bool:
        """Of a function or a class."""
        pattern = self.target if isinstance(self.target, str) else self.target[0].__name__
        return bool(re.fullmatch(pattern, name))


MENDS: list[Mend] = []


class Mending(TorchFunctionMode):
    """Use `applied()`. Afterwards `excuses` has those of the mends that have acted."""

    def __init__(self, mends: list[Mend]) -> None:
        super().__init__()
        self._mends = mends
        self._by_name: dict[str, list[Mend]] = {}
        self.excuses: dict[str, None] = {}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for mend in self._mends:
                if not isinstance(mend.target, str):
                    method = self._mended(mend, getattr(*mend.target))
                    undo.enter_context(mock.patch.object(*mend.target, method))
            with self:
                yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name not in self._by_name:
            self._by_name[name] = [
                mend for mend in self._mends if isinstance(mend.target, str) and mend.takes(name)
            ]
        for mend in self._by_name[name] if args else ():
            func = self._mended(mend, func)
        return func(*args, **kwargs or {})

    def _mended(self, mend: Mend, kernel: Kernel) -> Kernel:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = mend.run(kernel, *args, **kwargs)
            if result is None:
                return kernel(*args, **kwargs)
            self.excuses[mend.excuse] = None
            return result

        return call


def _mends(target: Any, fault: str, only_cpu: bool = True) -> Callable[[Kernel], Kernel]:
    def register(run: Kernel) -> Kernel:
        excuse = f"A known fault of torch: {fault}. With that step mended, it is right."
        MENDS.append(Mend(target, excuse, run, only_cpu))
        return run

    return register


def _given(names: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(names.split(), args, strict=False)) | kwargs


@_mends("(batch|instance)_norm", "batch_norm misreads weights that are not dense")
def _dense_weights(kernel: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = trees.tensors_in((args, kwargs)).values()
    if all(tensor.is_contiguous() for tensor in given):
        return None
    dense = trees.map_tensors(Tensor.contiguous, (args, kwargs))
    result = kernel(x, *dense[0], **dense[1])
    for tensor, copy in zip(given, trees.tensors_in(dense).values(), strict=True):
        if not torch.equal(tensor, copy):  # A running statistic was updated.
            tensor.data.copy_(copy)
    return result


@_mends("instance_norm", "instance_norm misreads a channels-last gradient in a batch of one")
def _dense_gradient(kernel: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if x.ndim < 4 or len(x) != 1:
        return None
    result = kernel(x, *args, **kwargs)
    if result.requires_grad:
        result.register_hook(lambda g: g.clone(memory_format=torch.contiguous_format))
    return result.clone()  # A step in place would lose the hook.


@_mends("instance_norm", "instance_norm with weights refuses an empty batch", only_cpu=False)
@_mends("pixel_(un)?shuffle", "pixel_unshuffle keeps the shape of an empty batch")
def _through_one_sample(kernel: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if len(x):
        return None
    return kernel(torch.cat((x, x.new_zeros(1, *x.shape[1:]))), *args, **kwargs)[:0]


@_mends("group_norm", "group_norm loses the variance of a channels-last input far from 0")
def _far_from_zero(kernel: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if x.is_contiguous() or not (x.flatten(1).mean(1).abs() > 8 * x.flatten(1).std(1)).any():
        return None
    return kernel(x.contiguous(), *args, **kwargs)


@_mends("nll_loss", "the backward of nll_loss refuses an image that is not contiguous")
@_mends("local_response_norm", "local_response_norm refuses a permuted input", only_cpu=False)
def _dense_image(kernel: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    return None if x.ndim < 4 or x.is_contiguous() else kernel(x.contiguous(), *args, **kwargs)


@_mends("ctc_loss", "ctc_loss misreads joined targets that are not contiguous")
@_mends("max_unpool[23]d", "the backward of max_unpool refuses strided indices", only_cpu=False)
def _dense_indices(kernel: Kernel, x: Tensor, indices: Tensor, *args: Any, **kwargs: Any) -> Any:
    return None if indices.is_contiguous() else kernel(x, indices.contiguous(), *args, **kwargs)


@_mends("ctc_loss", "the gradient of ctc_loss is that of the logits", only_cpu=False)
def _without_softmax(kernel: Kernel, logs: Tensor, *args: Any, **kwargs: Any) -> Any:
    given = _given("targets input_lengths target_lengths blank reduction", args, kwargs)
    reduction = given.get("reduction", "mean")
    if not logs.requires_grad or not isinstance(reduction, str):
        return None
    frames, labels = (
        torch.as_tensor(given[name], device=logs.device)
        for name in ("input_lengths", "target_lengths")
    )
    steps = torch.arange(len(logs), device=logs.device).view(-1, *[1] * (logs.ndim - 2))
    extra = (logs.exp().sum(-1) * (steps < frames)).sum(0)
    if kwargs.get("zero_infinity"):
        extra = extra * (kernel(logs, *args, **kwargs | {"reduction": "none"}) != 0)
    if reduction != "none":
        extra = (extra / labels.clamp(min=1)).mean() if reduction == "mean" else extra.sum()
    return kernel(logs, *args, **kwargs) - (extra - extra.detach())


@_mends("_weight_norm", "the fused weight_norm has a wrong second derivative", only_cpu=False)
def _weight_norm(_: Kernel, direction: Tensor, length: Tensor, dim: int = 0) -> Any:
    return direction * (length / torch.norm_except_dim(direction, 2, dim))


@_mends("cosine_similarity", "the gradient of cosine_similarity ignores eps", only_cpu=False)
def _clamped_cosine(_: Kernel, *args: Any, **kwargs: Any) -> Any:
    given = {"dim": 1, "eps": 1e-8} | _given("x1 x2 dim eps", args, kwargs)
    pair = torch.broadcast_tensors(given["x1"], given["x2"])
    norms = [x.norm(dim=given["dim"], keepdim=True) for x in pair]
    if not any(((norm > 0) & (norm < given["eps"])).any() for norm in norms):
        return None
    one, other = (x / norm.clamp(min=given["eps"]) for x, norm in zip(pair, norms, strict=True))
    return (one * other).sum(given["dim"])


@_mends("interpolate", "nearest neighbours differ between forward and backward")
def _same_neighbours(kernel: Kernel, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    factors = trees.flatten(kwargs.get("scale_factor") or 1, "").values()
    if not kwargs.get("mode", "").startswith("nearest") or not any(each % 1 for each in factors):
        return None
    places = torch.arange(math.prod(x.shape[2:]), dtype=torch.float64).view(1, 1, *x.shape[2:])
    return x.flatten(2)[..., kernel(places, *args, **kwargs)[0, 0].long()]


@_mends("hardsigmoid", "the float64 gradient of hardsigmoid has float32's accuracy")
def _hardsigmoid(_: Kernel, x: Tensor, inplace: bool = False) -> Any:
    return F.relu6(x + 3) / 6 if x.dtype == torch.float64 and not inplace else None


@_mends("embedding(_bag)?", "scale_grad_by_freq gives another gradient than the true one", False)
def _unscaled(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
    option = "scale_grad_by_freq"
    return kernel(*args, **kwargs | {option: False}) if kwargs.get(option) else None


@_mends((nn.AlphaDropout, "forward"), "AlphaDropout ignores inplace=True", only_cpu=False)
@_mends((nn.FeatureAlphaDropout, "forward"), "FeatureAlphaDropout ignores inplace=True", False)
def _in_place(kernel: Kernel, layer: Any, x: Tensor) -> Any:
    return x.copy_(kernel(layer, x)) if layer.inplace else None


@_mends("multi_head_attention_forward", "the is_causal hint hides the added keys", only_cpu=False)
def _without_hint(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
    adds_keys = len(args) > 9 and (args[7] is not None or args[9])
    is_hinted = kwargs.get("is_causal") and kwargs.get("attn_mask") is not None
    return kernel(*args, **kwargs | {"is_causal": False}) if adds_keys and is_hinted else None


@_mends("lstm", "under autocast, LSTM asks oneDNN for a kernel that this processor lacks")
def _lstm(kernel: Kernel, *args: Any, **kwargs: Any) -> Any:
    if not (torch.is_autocast_enabled("cpu") and onednn_lacks_bfloat16()):
        return None
    with without_onednn():
        return kernel(*args, **kwargs)


@_mends((nn.AdaptiveLogSoftmaxWithLoss, "forward"), "AdaptiveLogSoftmaxWithLoss fails in autocast")
def _without_autocast(kernel: Kernel, layer: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_autocast_enabled("cpu"):
        return None
    with torch.autocast("cpu", enabled=False):
        return kernel(layer, x.to(layer.head.weight.dtype), *args, **kwargs)


@_mends((nn.CrossMapLRN2d, "forward"), "the windows of CrossMapLRN2d are off", only_cpu=False)
def _cross_map(_: Kernel, layer: Any, x: Tensor) -> Any:
    return F.local_response_norm(x.contiguous(), layer.size, layer.alpha, layer.beta, layer.k)


@_mends(
    (nn.TransformerEncoderLayer, "forward"),
    "the fast path of TransformerEncoderLayer ignores an additive mask, and GELU's approximation",
    only_cpu=False,
)
def _slow_path(kernel: Kernel, layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Under this mode, as under any other, torch does not take it."""
    _, *masks = trees.tensors_in((args, kwargs)).values()
    adds = any(x.is_floating_point() and x.nan_to_num(0, 0, 0).any() for x in masks)
    is_misread = adds or getattr(layer.activation, "approximate", "") == "tanh"
    is_fast = not layer.training and layer.self_attn.batch_first
    return kernel(layer, *args, **kwargs) if is_misread and is_fast else None


@_mends(
    (nn.TransformerDecoderLayer, "__setstate__"),
    "a copy of TransformerDecoderLayer replaces an activation module with relu",
    only_cpu=False,
)
def _keep_activation(kernel: Kernel, layer: nn.Module, state: dict[str, Any]) -> Any:
    kernel(layer, state)
    return vars(layer).pop("activation", None) if "activation" in children(layer) else None
