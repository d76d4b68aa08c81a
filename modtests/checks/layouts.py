"""How a tensor lies in memory does not change what the module makes of it."""

import contextlib
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from modtests.case import Case
from modtests.engine.toolkit import (
    Comparison,
    Fault,
    Mismatch,
    Trial,
    blaming,
    check,
    experiments,
    oracle,
    runs,
    tracing,
    trees,
    varying_inputs,
)
from modtests.torch_internals import convert_tensors

_CURE = "Call contiguous() before code that reads memory, or that goes by strides."
_CURES = {"^(?!.*view size).*(?i:contiguous|stride)": "Call contiguous() before that step."}
_SLIGHT = "That is little, as from a sum in another order. If it is harmless, declare a tolerance."
_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def _strided(tensor: Tensor) -> Tensor:
    """Every other element of a tensor twice as long."""
    return torch.stack((tensor.detach() + 1, tensor), -1).select(-1, 1)


def _permuted(tensor: Tensor) -> Tensor:
    """Dense, with the first dimension varying fastest."""
    order = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(order).clone(memory_format=torch.contiguous_format).permute(order)


def _narrowed(tensor: Tensor) -> Tensor:
    """A window of a tensor with longer rows."""
    if not tensor.ndim or not tensor.shape[-1]:
        return _strided(tensor)
    edge = tensor.detach().narrow(-1, 0, 1) + 1
    return torch.cat((edge, tensor, edge), -1).narrow(-1, 1, tensor.shape[-1])


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=_FORMATS.get(tensor.ndim, torch.preserve_format))


_LAYOUTS = {"strided": _strided, "permuted": _permuted, "narrowed": _narrowed}


def _has_image(case: Case) -> bool:
    return any(tensor.ndim in _FORMATS for tensor in varying_inputs(case))


@check(needs=("strides",), cpu_suffices=True)
def non_contiguous_tensors(trial: Trial) -> None:
    """Strided, permuted and narrowed inputs and output gradients change nothing."""
    runs.plain(trial)
    for name, layout in _LAYOUTS.items():
        when = f"With {name} inputs and output gradients"
        with _locating(trial, layout), _blaming(when):
            oracle.require_same(Comparison(trial, when, _CURE), partial(runs.run, arrange=layout))


@check(
    applies=_has_image, needs=("strides",), echoes=("non_contiguous_tensors",), cpu_suffices=True
)
def memory_format(trial: Trial) -> None:
    """Channels-last inputs and weights give equal values, and the declared output format."""
    runs.plain(trial)
    for parts in ("inputs", "inputs and weights", "weights"):
        if "weights" in parts and not _to_channels_last(trial.build()):
            break
        when = f"With channels-last {parts}"
        with _blaming(when):
            oracle.require_same(Comparison(trial, when, _CURE), partial(_run_last, parts, when))


def _run_last(parts: str, when: str, trial: Trial) -> runs.Run:
    module = trial.build()
    if "weights" in parts:
        _to_channels_last(module)
    actual = runs.run(trial, module, arrange=_channels_last if "inputs" in parts else Tensor.clone)
    if "inputs" in parts and trial.case.keeps_channels_last is not None:
        _require_format(actual.returned, trial.case.keeps_channels_last, when)
    return actual


@contextlib.contextmanager
def _blaming(when: str) -> Iterator[None]:
    try:
        with blaming(when, _CURES):
            yield
    except Mismatch as mismatch:
        raise mismatch.but(cure=_SLIGHT if mismatch.is_slight else _CURE) from None


@contextlib.contextmanager
def _locating(trial: Trial, layout: runs.Change) -> Iterator[None]:
    """Add to a mismatch the first operation whose result depends on the layout."""
    try:
        yield
    except Mismatch as mismatch:
        plain, arranged = (
            tracing.trace(trial, inputs=runs.tracked_inputs(trial, arrange)[0])
            for arrange in (Tensor.clone, layout)
        )
        raise mismatch.but(
            source=experiments.first_difference(plain, arranged, trial.dtype)
        ) from None


def _to_channels_last(module: torch.nn.Module) -> bool:
    """As `module.to(memory_format=...)`, for 4 and 5 dimensions at once. False if none has them."""
    if not any(tensor.ndim in _FORMATS for tensor in (*module.parameters(), *module.buffers())):
        return False
    convert_tensors(module, _channels_last)
    return True


def _require_format(returned: object, channels_last: bool, when: str) -> None:
    for name, output in trees.tensors_in(returned, "output").items():
        if output.ndim not in _FORMATS or not output.is_floating_point():
            continue
        wanted = _FORMATS[output.ndim] if channels_last else torch.contiguous_format
        if not output.is_contiguous(memory_format=wanted):
            raise Fault(
                f"{when}, {name} has strides {output.stride()} for shape {tuple(output.shape)}, "
                f"expected {wanted}.",
                f"{'Look for a' if channels_last else 'Call'} contiguous(), "
                "or correct keeps_channels_last.",
            )
