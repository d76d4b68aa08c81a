"""The constructor puts everything where torch can find it, and where the caller asked."""

import contextlib
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from modtests.engine.toolkit import (
    Advisory,
    Comparison,
    Fault,
    Trial,
    Unchecked,
    as_fault,
    blaming,
    check,
    experiments,
    factories,
    maybe_deliberate,
    meta,
    modules,
    placement,
    runs,
    unregistered,
)

_CURES_ON_META = {
    "expected device|same device": "Create all tensors of __init__ in one way, and name no device.",
    "(?i)meta": (
        "__init__ must not read a tensor's values: use Python numbers, or device='cpu' there."
    ),
}
_CURES_OF_PRINTING = {
    "^(Attribute|Key)Error": "Use in extra_repr() only what __init__ always sets.",
    "non-string": "Return a string.",
}


@check(about="module", dtypes="one", mode="one")
def registered(trial: Trial) -> None:
    """Every weight is registered, and so is every tensor that has to move with the module."""
    held_before = unregistered.unregistered_in(module := trial.build())
    if not held_before:
        return
    # An attribute that each call computes anew, as weight_norm's does, holds no weight.
    with contextlib.suppress(Exception):
        runs.outputs_of(trial, module)
    kept = {id(each) for held in unregistered.unregistered_in(module).values() for each in held}
    weights = {
        path: held
        for path, held in held_before.items()
        if any(id(each) in kept and _is_trained(each) for each in held)
    }
    if weights:
        raise unregistered.unregistered_fault(weights)
    # A plain tensor is fine as a cache, or if each call casts it. Only moving the module tells.
    for moved in (trial, *(replace(trial, dtype=d) for d in trial.case.dtypes if d.itemsize == 2)):
        try:
            _runs_in_place(moved)
        except (Advisory, Unchecked):
            continue  # No failure, so there is nothing to blame an attribute for.
        except Exception as error:
            if fault := experiments.blame_unregistered(moved, _runs_in_place, as_fault(error)):
                raise fault from error


@check(
    applies=lambda case: (
        factories.accepts(case.factory, "device") or factories.accepts(case.factory, "dtype")
    ),
    mode="one",
    dealt=True,
)
def factory_kwargs(trial: Trial) -> None:
    """`device=` and `dtype=` reach every parameter and buffer, lazy ones too."""
    asked: dict[str, Any] = {"device": trial.device, "dtype": trial.dtype}
    taken = {
        name: value for name, value in asked.items() if factories.accepts(trial.case.factory, name)
    }
    cure = "Pass device= and dtype= on to every tensor and submodule that __init__ creates."
    variants = [taken]
    if "device" in taken and trial.device.type == "cpu" and trial.dtype == trial.case.dtypes[0]:
        variants.append(
            taken | {"device": meta.META}
        )  # On the CPU an ignored device= would not show.
    for given in variants:
        device, dtype = given.get("device"), given.get("dtype")
        module = trial.construct(on=device or torch.device("cpu"), **given)
        when = f"Built with {', '.join(f'{name}={value}' for name, value in given.items())}"
        placement.require_placed(modules.tensors_of(module), device, dtype, when, cure)
        if given == asked and modules.has_lazy_tensors(module):
            trial.call(module)
            placement.require_placed(
                modules.tensors_of(module), device, dtype, f"{when} and called", cure
            )


@check(about="constructor", mode="one", dealt=True, cpu_suffices=True)
def device_ctx_init(trial: Trial) -> None:
    """Built under `torch.device("meta")`, everything is on meta and otherwise alike."""
    given: dict[str, Any] = (
        {"dtype": trial.dtype} if factories.accepts(trial.case.factory, "dtype") else {}
    )
    expected = _outline(trial.construct(**given))
    module = _on_meta(trial, **given)
    when = "Built on the meta device"
    cure = "Create it with torch.empty() or torch.tensor(), not torch.Tensor(), and name no device."
    placement.require_placed(
        dict(module.named_parameters()), meta.META, None, when, cure, cause="meta"
    )
    actual = _outline(module)
    for name in expected | actual:
        if actual.get(name) != expected.get(name):
            raise Fault(
                f"{when}, {name}: expected {expected.get(name)}, actual {actual.get(name)}.",
                "Build the same tensors on every device.",
                cause="meta",
            )
    # A small constant may stay on the CPU on purpose, since it then keeps its values.
    kind = maybe_deliberate(trial)
    placement.require_placed(
        dict(module.named_buffers()), meta.META, None, when, cure, cause="meta", kind=kind
    )


@check(
    about="constructor",
    needs=("meta",),
    dtypes="one",
    mode="one",
    echoes=("device_ctx_init", "registered", "save_load"),
)
def meta_init(trial: Trial) -> None:
    """Built on meta, then given memory, reset and loaded, it equals a module built directly."""
    module, real = _on_meta(trial), trial.build()
    if modules.has_lazy_tensors(module):
        raise Unchecked("a lazy module has no shapes to allocate until it is called")
    trial.set_mode(trial.move(meta.emptied(module, trial.device)))
    unsaved = modules.tensors_of(real).keys() - real.state_dict().keys()
    blank = modules.tensors_of(module)
    with torch.no_grad():
        for name in unsaved:
            blank[name].zero_()
        for owner in module.modules():
            getattr(owner, "reset_parameters", lambda: None)()
    module.load_state_dict(real.state_dict())
    _restore_unsaved(module, real, sorted(unsaved))
    cure = "Compute constants in forward(), or keep them in buffers."
    when = "Built on meta, then given to_empty() and load_state_dict()"
    with blaming(when, {"(?i)meta": cure}, kind=Advisory):
        actual = runs.outputs_of(trial, module)
    Comparison(trial, when, cure).require(actual, runs.outputs_of(trial, real))


@check("repr", about="module", dealt=True, cpu_suffices=True)
def printable(trial: Trial) -> None:
    """`repr` and `str` work, before the first call too."""
    module = trial.set_mode(trial.construct())
    with blaming("Printing it", _CURES_OF_PRINTING):
        texts = [repr(module), str(trial.move(module))]
        if modules.has_lazy_tensors(module):
            texts.append(repr(trial.build()))
    if not all(text.strip() for text in texts):
        raise Fault("It prints as nothing.", "Override extra_repr() rather than __repr__().")


def _is_trained(held: torch.Tensor | nn.Module) -> bool:
    return bool(modules.trainable(held)) if isinstance(held, nn.Module) else held.requires_grad


def _runs_in_place(trial: Trial) -> None:
    placement.require_outputs_placed(trial, runs.outputs_of(trial, trial.build()))


def _on_meta(trial: Trial, **given: object) -> nn.Module:
    args, kwargs = trial.arguments(meta.META)
    with blaming("Built on the meta device", _CURES_ON_META), meta.META:
        module = trial.case.factory(*args, **kwargs | given)
        if trial.alter:
            trial.alter(module)
        return module


def _outline(module: nn.Module) -> dict[str, str]:
    return {
        name: f"{'lazy' if is_lazy(t) else tuple(t.shape)}, {t.dtype}, grad={t.requires_grad}"
        for name, t in modules.tensors_of(module).items()
    }


@torch.no_grad()
def _restore_unsaved(module: nn.Module, real: nn.Module, unsaved: list[str]) -> None:
    """A class with its own reset_parameters() must refill its unsaved buffers; for others we do."""
    ours, theirs = modules.tensors_of(module), modules.tensors_of(real)
    for name in unsaved:
        reset = getattr(module.get_submodule(name.rpartition(".")[0]), "reset_parameters", None)
        own = reset and not getattr(reset, "__module__", "torch.").startswith("torch.")
        if own and theirs[name].any() and not ours[name].any():
            raise Advisory(
                f"After to_empty(), neither reset_parameters() nor load_state_dict() fills {name}.",
                "Compute it in reset_parameters(), or make the buffer persistent.",
            )
        if ours[name].shape == theirs[name].shape:
            ours[name].copy_(theirs[name])
    for path, owner, name in modules.attributes_of(module):
        if any(
            isinstance(x, torch.Tensor) and x.is_meta
            for x in unregistered.unregistered_in(module).get(path, ())
        ):
            vars(owner)[name] = vars(real.get_submodule(path.rpartition(".")[0]))[name]
