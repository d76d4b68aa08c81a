"""The module survives being moved and cast."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests.devices.access import second_device
from modtests.engine.toolkit import (
    CPU,
    NOT_SWAPPED,
    Comparison,
    Fault,
    Trial,
    Unchecked,
    blaming,
    check,
    is_accelerator,
    like,
    meta,
    modules,
    placement,
    runs,
    trees,
)

_ECHOES = ("forward", "stale_caches")
_CURE = "Register every tensor, and let an overridden _apply() or to() handle them all."
_CURES = {"device|dtype|scalar type|(?i:meta)": _CURE}
_DEVICE_CURE = "Take the device from the input, and register what the module keeps."
_SWAP_CURE = "Keep no view of a parameter, and no tensor computed from one, in an attribute."


@check(on=is_accelerator, dealt=True, echoes=_ECHOES)
def multiple_device_transfer(trial: Trial) -> None:
    """It runs after moving to the CPU and back, and on a second device where there is one."""
    second = second_device(trial.backend, trial.device)
    _tour(trial, [CPU, *([second] if second else [])])


@check(
    "multiple_device_transfer",
    on=lambda backend: is_accelerator(backend) and backend.visible_devices is not None,
    dtypes="one",
    mode="one",
    devices=2,
    echoes=_ECHOES,
)
def on_second_device(trial: Trial) -> None:
    """A worker sees one GPU unless its test asks for two, so this cell asks."""
    second = second_device(trial.backend, trial.device)
    if second is None:
        raise Unchecked(f"there is no second {trial.backend.name} device")
    _tour(trial, [second])


@check(about="module", dealt=True, echoes=_ECHOES)
def to(trial: Trial) -> None:
    """`.to()` converts every parameter, buffer and gradient, keeping their values."""
    home = replace(trial, device=CPU, dtype=_another_dtype(trial.dtype))
    module = home.build()
    for when, swap in _conditions(trial, module, ".to()"):
        parameters = list(module.parameters())
        values = {name: t.detach().clone() for name, t in _with_gradients(module).items()}
        with _swapping(swap, when):
            trial.move(module)
        after = _with_gradients(module)
        placement.require_placed(after, trial.device, trial.dtype, when, _CURE)
        _require_kept(after, {n: t.to(like(trial.dtype, t)) for n, t in values.items()}, when)
        ids = [[id(each) for each in found] for found in (parameters, module.parameters())]
        if swap and ids[0] != ids[1]:
            raise Fault(f"{when}, parameters were replaced, so optimizers lose them.", _CURE)
        home.move(module.cpu())  # In two steps, since mps refuses to convert to float64.
    with blaming("Called after .to()", _CURES):
        runs.outputs_of(trial, trial.move(module))


@check(about="module", needs=("meta",), dealt=True, echoes=_ECHOES)
def to_empty(trial: Trial) -> None:
    """`to_empty()` keeps shapes and dtypes, and the module works again once it is refilled."""
    module = trial.build()
    values = {name: t.detach().clone() for name, t in modules.tensors_of(module).items()}
    for when, swap in _conditions(trial, module, "to_empty()"):
        before = {name: (t.shape, t.dtype) for name, t in _with_gradients(module).items()}
        for device in (meta.META, trial.device):
            with _swapping(swap, when):
                after = _with_gradients(meta.emptied(module, device))
            placement.require_placed(after, device, None, when, _CURE)
            if lost := [n for n in before if n not in after or _form(after[n]) != before[n]]:
                raise Fault(f"{when}, {lost[0]} is gone, or has another shape or dtype.", _CURE)
    with torch.no_grad():
        for name, tensor in modules.tensors_of(module).items():
            tensor.copy_(values[name])
    when = "Refilled after to_empty()"
    with blaming(when, _CURES):
        actual = runs.outputs_of(trial, module)
    Comparison(trial, when, _CURE).require(actual, runs.outputs_of(trial, trial.build()))


def _tour(trial: Trial, stops: list[torch.device]) -> None:
    module = trial.build()
    runs.outputs_of(trial, module)
    for device in (*stops, trial.device):
        there, when = replace(trial, device=device), f"Moved to {device}"
        placement.require_placed(modules.tensors_of(there.move(module)), device, None, when, _CURE)
        with blaming(when, {"device": _DEVICE_CURE}):
            outputs = _outputs_if_kernel_exists(there, module, device.type != trial.device.type)
        placed = {name: t for name, t in trees.tensors_in(outputs).items() if t.ndim}
        cure = "Create tensors with device=x.device, which has the index too."
        placement.require_placed(
            {n.lstrip("."): t for n, t in placed.items()}, device, None, when, cure
        )


def _outputs_if_kernel_exists(trial: Trial, module: nn.Module, optional: bool) -> runs.Values:
    """The CPU lacks some kernels that accelerators have."""
    try:
        return runs.outputs_of(trial, module)
    except RuntimeError as error:
        if optional and "not implemented for" in str(error):
            trial.leave_out("a call on the CPU, which lacks a kernel for it")
            return {}
        raise


def _another_dtype(dtype: torch.dtype) -> torch.dtype:
    other = torch.float64 if dtype.to_real() == torch.float32 else torch.float32
    return other.to_complex() if dtype.is_complex else other


def _conditions(trial: Trial, module: nn.Module, step: str) -> Iterator[tuple[str, bool]]:
    """Gradients absent and then present, each with parameter swapping off and on."""
    for gradients in (
        (False, True) if modules.trainable(module) and trial.has("autograd") else (False,)
    ):
        for parameter in modules.trainable(module).values() if gradients else ():
            parameter.grad = torch.ones_like(parameter)
        for swap in (False,) if modules.has_torchscript(module) else (False, True):
            present = "with" if gradients else "without"
            yield f"After {step} {present} gradients, swapping {'on' if swap else 'off'}", swap


@contextlib.contextmanager
def _swapping(on: bool, when: str) -> Iterator[None]:
    was = torch.__future__.get_swap_module_params_on_conversion()
    torch.__future__.set_swap_module_params_on_conversion(on)
    try:
        with blaming(when, {"swap": _SWAP_CURE} | _CURES, cause=NOT_SWAPPED if on else ""):
            yield
    finally:
        torch.__future__.set_swap_module_params_on_conversion(was)


def _with_gradients(module: nn.Module) -> dict[str, Tensor]:
    tensors = modules.tensors_of(module)
    return tensors | {f"{n}.grad": t.grad for n, t in tensors.items() if t.grad is not None}


def _form(tensor: Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype


def _require_kept(actual: dict[str, Tensor], expected: dict[str, Tensor], when: str) -> None:
    for name, tensor in expected.items():
        if not modules.identical(actual.get(name), tensor):
            raise Fault(f"{when}, {name} is gone, or has other values.", _CURE)
