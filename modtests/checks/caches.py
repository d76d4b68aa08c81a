"""Nothing that one call leaves behind spoils the next."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from modtests.devices.gaps import missing_kernel
from modtests.engine.toolkit import (
    CPU,
    STALE,
    Comparison,
    Fault,
    Trial,
    check,
    factories,
    modules,
    runs,
)


@check(about="module", dtypes="one", mode="one", echoes=("deterministic_in_eval",))
def stale_caches(trial: Trial) -> None:
    """A first call changes nothing after `.to()`, `load_state_dict()` or `inference_mode`."""
    evaluation = replace(trial, mode="eval") if "eval" in (trial.case.modes or ["eval"]) else trial
    module = evaluation.build()
    before = modules.contents_of(module)
    runs.outputs_of(evaluation, module)
    cached = modules.differences(before, modules.contents_of(module))
    _after_loading(evaluation, module, cached)
    for start in _other_places(evaluation):
        _after_moving(start, evaluation, cached)
    _after_inference_mode(evaluation, trial, cached)


def _other_places(trial: Trial) -> Iterator[Trial]:
    if trial.device != CPU:
        yield replace(trial, device=CPU)
        return
    name = factories.declared_name(trial.case) if trial.is_torchs_class else ""
    others = [d for d in (torch.bfloat16, torch.float64) if d in trial.case.dtypes]
    others = [d for d in others if d != trial.dtype and not missing_kernel(trial.backend, name, d)]
    yield from (replace(trial, dtype=dtype) for dtype in others)


def _after_loading(trial: Trial, used: nn.Module, cached: list[str]) -> None:
    fresh = trial.build()
    # Scaled, since weights such as rotary frequencies start the same under every seed.
    state = {
        name: value * 0.75 if isinstance(value, Tensor) and value.is_floating_point() else value
        for name, value in fresh.state_dict().items()
    }
    fresh.load_state_dict(state)
    expected = runs.outputs_of(trial, fresh)
    cure = "Clear it in a hook from register_load_state_dict_post_hook(), or do not cache it."
    with _stale("load_state_dict()", cached, cure) as when:
        used.load_state_dict(state)
        Comparison(trial, when).require(runs.outputs_of(trial, used), expected)


def _after_moving(start: Trial, end: Trial, cached: list[str]) -> None:
    used, fresh = start.build(), end.move(start.build())
    try:
        runs.outputs_of(start, used)
    except Exception:  # It does not run there at all, which `forward` reports.
        end.leave_out(f"a move from {start.dtype} on {start.device}, where it does not run")
        return
    end.move(used)
    with contextlib.suppress(RuntimeError):  # A saved cache may have grown.
        fresh.load_state_dict(used.state_dict())
    expected = runs.outputs_of(end, fresh)
    cure = "Put x.dtype and x.device into the cache's key."
    step = f".to({end.dtype if start.dtype != end.dtype else end.device})"
    with _stale(step, cached, cure) as when:
        actual = runs.outputs_of(end, used)
        Comparison(end, when).require(actual, expected)
        for name, output in actual.items():
            if isinstance(output, Tensor) and output.dtype != expected[name].dtype:
                raise Fault(f"{when}, {name} is {output.dtype}, expected {expected[name].dtype}.")


def _after_inference_mode(evaluation: Trial, training: Trial, cached: list[str]) -> None:
    module = evaluation.build()
    with torch.inference_mode(training.has("inference-mode")), torch.no_grad():
        evaluation.call(module)
    training.set_mode(module)
    try:
        runs.run(training, module)
    except RuntimeError:
        runs.run(training)
        cure = "Fill it under torch.inference_mode(False), or do not cache in inference mode."
        with _stale("training, the first call having been under inference_mode", cached, cure):
            raise
    module = training.build()
    runs.run(training, module)
    with _stale("backward, then another training step", cached, "Detach what you keep."):
        runs.run(training, module)


@contextlib.contextmanager
def _stale(step: str, cached: list[str], cure: str) -> Iterator[str]:
    when = f"After a call and then {step}"
    try:
        yield when
    except Exception as error:
        fault = error if isinstance(error, Fault) else Fault(when, error=error)
        kept = f"A call keeps {', '.join(cached[:3])}, which goes stale." if cached else ""
        cure = f"{kept or 'A call keeps something outside its attributes.'} {cure}"
        raise fault.but(Fault, cure=cure, cause=STALE) from error
