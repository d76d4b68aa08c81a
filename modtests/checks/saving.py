"""A saved or copied module is the same module."""

import copy
import io
import operator
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from modtests.engine.toolkit import (
    UNREGISTERED,
    Comparison,
    Fault,
    Mismatch,
    Trial,
    Unchecked,
    blaming,
    check,
    cure_for,
    modules,
    runs,
    unregistered,
)
from modtests.torch_internals import children, own_buffers

_CURES_OF_COPYING = {
    "<lambda>|local object": (
        "Replace a lambda or local function with a module or functools.partial."
    ),
    "graph leaves": "Compute that tensor in forward(), or detach it before you keep it.",
    "(?i)pickl|serializ": "Make that object in forward(), or leave it out in __getstate__().",
}


def _pickled(value: object) -> object:
    return pickle.loads(pickle.dumps(value))


def _saved(value: object) -> object:
    torch.save(value, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


@check(about="module", dealt=True)
def save_load(trial: Trial) -> None:
    """A state_dict round trip into a new module, and a pickle round trip, keep the outputs."""
    _require_state_suffices(trial, trial.build(), "Loaded into a new module")
    module = trial.build()
    if reason := _beyond_pickle(trial, module):
        trial.leave_out(reason)
    else:
        _require_copy_works(trial, module, _pickled, "pickle")


@check(about="module", dtypes="one", mode="one", echoes=("save_load",))
def state_dict(trial: Trial) -> None:
    """After training steps, state_dict() holds all that later outputs depend on."""
    carry = _saved if trial.has("pickle") else copy.copy
    for mode in trial.case.modes or ("eval", "train"):
        module = trial.build()
        for _ in range(2):
            runs.outputs_of(trial, module)
        later = replace(trial, mode=mode)
        when = "Called twice, saved, and loaded into a new module"
        _require_state_suffices(later, later.set_mode(module), when, carry)


@check(about="module", needs=("pickle",), dtypes="one", mode="one")
def copies(trial: Trial) -> None:
    """deepcopy and pickle work, also after a call, and a copy shares nothing with its original."""
    module = trial.build()
    _require_independent(trial, module)
    runs.run(trial, module)
    _require_copy_works(trial, module, copy.deepcopy, "After a call, deepcopy")
    if reason := _beyond_pickle(trial, module):
        raise Unchecked(f"deepcopy works, but {reason}")
    runs.run(trial, module)
    _require_copy_works(trial, module, _pickled, "After a call, pickle")


def _beyond_pickle(trial: Trial, module: nn.Module) -> str:
    """Why pickle would fail through no fault of the module's, if it would.

    A class may be defined in a test function, again in a notebook, or for a parametrization.
    """
    if not trial.has("pickle"):
        return f"{trial.backend.name} lacks pickle"
    if modules.has_torchscript(module):
        return "pickle does not take TorchScript"
    kinds = [type(each) for each in module.modules()]
    makers = tuple({f"{base.__qualname__}." for kind in kinds for base in kind.__mro__})
    for kind in kinds:
        made_by_module = "<locals>" in kind.__qualname__ and kind.__qualname__.startswith(makers)
        if not made_by_module and not _is_importable(kind):
            return f"pickle cannot import the class {kind.__qualname__}"
    return ""


def _is_importable(kind: type) -> bool:
    try:
        return operator.attrgetter(kind.__qualname__)(sys.modules.get(kind.__module__)) is kind
    except AttributeError:
        return False


def _require_state_suffices(
    trial: Trial, module: nn.Module, when: str, carry: Callable[[object], object] = copy.copy
) -> None:
    other = trial.build(variant=1)
    with blaming(
        when, {"key|size mismatch": "Save and load the same keys and shapes."}, cause="state"
    ):
        other.load_state_dict(carry(module.state_dict()))  # type: ignore[arg-type]
    try:
        actual = runs.outputs_of(trial, other)
        Comparison(trial, when).require(actual, runs.outputs_of(trial, module))
    except Mismatch as mismatch:
        lost = modules.differences(modules.contents_of(other), modules.contents_of(module))
        is_plain = any(
            name.startswith(path)
            for name in lost[:1]
            for path in unregistered.unregistered_in(module)
        )
        raise mismatch.but(
            cure=f"state_dict() lacks {', '.join(lost[:3]) or 'something'}. "
            "Keep it in a parameter or persistent buffer, or in get_extra_state().",
            cause=UNREGISTERED if is_plain else "state",
        ) from None


def _require_copy_works(
    trial: Trial, module: nn.Module, duplicate: Callable[[object], object], how: str
) -> None:
    twin = _copy(module, duplicate, how)
    cure = "Let __getstate__() and __deepcopy__() keep everything that forward() uses."
    with blaming(f"{how} gave a copy that fails", cure, cause="copy"):
        actual = runs.outputs_of(trial, twin)
    comparison = Comparison(trial, f"{how} gave a copy in which", cure, cause="copy")
    comparison.require(actual, runs.outputs_of(trial, module))


def _require_independent(trial: Trial, module: nn.Module) -> None:
    """A closure or a hook may still point at the original."""
    original = trial.build()
    twin = _copy(original, copy.deepcopy, "deepcopy")
    with torch.no_grad():
        for parameter in modules.trainable(original).values():
            parameter.mul_(0.5)
    when = "With the original's weights changed after deepcopy, in the copy"
    cure = "Replace each lambda or closure over self with a method or a submodule."
    comparison = Comparison(trial, when, cure, cause="copy")
    comparison.require(runs.outputs_of(trial, twin), runs.outputs_of(trial, module))


def _copy(module: nn.Module, duplicate: Callable[[object], object], how: str) -> nn.Module:
    try:
        twin = duplicate(module)
    except Exception as error:
        culprit = _uncopyable(module, duplicate)
        raise Fault(
            f"{how} fails{culprit and f' on {culprit}'}",
            cure_for(error, _CURES_OF_COPYING),
            "copy",
            error,
        ) from error
    assert isinstance(twin, nn.Module)
    return twin


def _uncopyable(module: nn.Module, duplicate: Callable[[object], object]) -> str:
    for prefix, owner in module.named_modules():
        registries = (children(owner), own_buffers(owner))
        plain = {n: v for n, v in vars(owner).items() if not any(v is each for each in registries)}
        for name, value in (own_buffers(owner) | plain).items():
            try:
                duplicate(value)
            except Exception:
                return f"{prefix}.{name}".lstrip(".")
    return ""
