"""The module computes what it should."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from modtests.engine.toolkit import (
    CPU,
    NOT_FINITE,
    Advisory,
    Comparison,
    Fault,
    Mismatch,
    Trial,
    Unchecked,
    check,
    digits,
    experiments,
    is_accelerator,
    modules,
    oracle,
    placement,
    runs,
    survey,
    trees,
)
from modtests_ci.backends import BUILT_IN
from modtests_ci.records.operators import missing_operator


@check()
def forward(trial: Trial) -> None:
    """Outputs, gradients and updated state equal the reference's, as do shape, dtype and device."""
    survey.require_defined(trial)
    if trial.case.reference is None:
        oracle.under_one_noise(trial, _against_float64)
        return
    module = trial.build()
    before = oracle.snapshot(module)
    expected = _against_reference(trial, module, before, "Against the reference")
    after = oracle.snapshot(module)
    if not runs.all_identical(before, after):
        # A counter or an average may go wrong only once it has something to add to.
        _against_reference(trial, module, after, "In a second call, against the reference")
        module = trial.build()
    _without_gradients(trial, module, before, expected)


@check(on=is_accelerator, echoes=("forward",))
def cpu_gpu_parity(trial: Trial) -> None:
    """Outputs, gradients and updated buffers on the device match the CPU's."""
    runs.plain(trial)
    cure = "Look for a branch on the device, or else for a fault in the device's kernel."
    comparison = Comparison(trial, "Against the CPU", cure)
    try:
        oracle.apart_from_torchs_sums(
            trial.but(device=CPU),
            lambda run: oracle.require_same(comparison, runs.plain, partial(_on_cpu, run)),
        )
    except Mismatch:
        is_cpus_fault = trial.is_pinned_to_torch and not _is_right(trial.but(device=CPU))
        if not (is_cpus_fault and _is_right(trial)):
            raise
        trial.excuse("The device agrees with the reference, and torch's CPU kernel does not.")


def _is_right(trial: Trial) -> bool:
    module = trial.build()
    try:
        _against_reference(trial, module, oracle.snapshot(module), "")
    except Mismatch:
        return False
    except RuntimeError as error:  # Without a kernel, nothing speaks against it.
        if "not implemented for" not in str(error):
            raise
    return True


def _on_cpu(run: Callable[[Trial], runs.Run], trial: Trial) -> runs.Run:
    try:
        return run(trial.but(device=CPU))
    except RuntimeError as error:
        if "not implemented for" not in str(error):
            raise
        return runs.run(trial.widened())


@check(applies=lambda case: case.modes_differ is not None, mode="one")
def if_train_and_eval_modes_differ(trial: Trial) -> None:
    """The case's `modes_differ` is true."""
    train, evaluation = (runs.run(replace(trial, mode=mode)) for mode in ("train", "eval"))
    cure = "Correct the module, or declare modes_differ=True."
    comparison = Comparison(trial, "In eval, against train", cure)
    if not trial.case.modes_differ:
        if not runs.all_identical(train.values, evaluation.values) and trial.is_random:
            comparison.require(evaluation.values, train.values)
        oracle.require_same(comparison, lambda _: evaluation, lambda _: train)
        return
    training = replace(trial, mode="train")
    # Noise may leave a small input as it is, so one draw proves nothing.
    draws = (runs.outputs_of(training, training.build(), variant) for variant in range(1, 200))
    same = runs.all_identical(train.values, evaluation.values)
    if same and all(runs.all_identical(each, evaluation.outputs) for each in draws):
        raise Fault(
            "It is declared to differ between train and eval, but outputs, gradients and buffers "
            "are identical.",
            "Look for an unused self.training, or declare modes_differ=False.",
        )


@check()
def errors(trial: Trial) -> None:
    """Bad arguments or inputs raise the declared error."""
    case = trial.case
    assert case.raises is not None
    called = bool(case.inputs or case.kw_inputs)
    module, inputs = (_build_unused(trial), trial.inputs()) if called else (None, None)
    kinds = case.raises if isinstance(case.raises, tuple) else (case.raises,)
    wanted = " or ".join(kind.__name__ for kind in kinds)
    wanted += f" matching {case.match!r}" if case.match else ""
    cure = "Validate the argument, or correct raises= and match=."
    try:
        returned = trial.construct() if module is None else trial.call(module, inputs)
        trees.map_tensors(modules.dense, returned)  # A lazy device raises when a value is read.
    except Exception as error:
        if isinstance(error, kinds) and re.search(case.match or "", str(error)):
            return
        fault = Fault(f"Expected {wanted}, but it raised", cure, error=error)
        if called and _refuses_in_its_own_words(trial, fault):
            cure = "The CPU raises that. Do the same, for the sake of code that catches it."
            fault = fault.but(Advisory, cure=cure)
        raise fault from error
    raise Fault(f"Expected {wanted}, but the {'call' if called else 'factory'} returned.", cure)


def _refuses_in_its_own_words(trial: Trial, fault: Fault) -> bool:
    """A backend from outside torch need not word its errors as torch does."""
    in_tree = trial.backend.device in {each.device for each in BUILT_IN.values()}
    if in_tree or missing_operator(fault.finding()):
        return False
    try:
        errors.run(replace(trial, device=CPU, backend=BUILT_IN["cpu"]))
    except Fault:
        return False
    return True


def _against_reference(
    trial: Trial, module: nn.Module, before: dict[str, Tensor | None], when: str
) -> tuple[runs.Run, oracle.Reference]:
    actual = replace(runs.run(trial, module), state=modules.tensors_of(module))
    reference = oracle.Reference(trial, before, actual.returned)
    if reference.exact is None:
        _require_finite(trial, actual)
        placement.require_outputs_placed(trial, actual.outputs)
    else:
        comparison = Comparison(trial, when, _REFERENCE_CURE)
        comparison.require(actual.values, reference.exact.values, reference.noise)
        placement.require_outputs_placed(trial, actual.outputs, reference.exact.outputs)
        _require_numbers(actual)
    return actual, reference


_REFERENCE_CURE = "The module and its reference disagree. Check how each uses these arguments."


def _without_gradients(
    trial: Trial,
    module: nn.Module,
    before: dict[str, Tensor | None],
    first: tuple[runs.Run, oracle.Reference],
) -> None:
    """Fused fast paths run only where no gradient is wanted."""
    with torch.no_grad():
        returned = trial.call(module)
    outputs = trees.flatten(returned, "output")
    if outputs.keys() == first[0].outputs.keys() and runs.all_identical(outputs, first[0].outputs):
        return
    reference = oracle.Reference(trial, before, returned)
    if reference.exact is not None:
        comparison = Comparison(trial, "Under no_grad, against the reference", _REFERENCE_CURE)
        comparison.require(outputs, reference.exact.outputs, reference.noise)


def _against_float64(trial: Trial) -> None:
    actual = runs.plain(trial)
    _require_finite(trial, actual)
    if trial.device == CPU and trial.dtype.to_real() == torch.float64:
        placement.require_outputs_placed(trial, actual.outputs)
    else:
        wide = oracle.WideRun(trial)
        needs = "needs float32, or that " * (trial.dtype.to_real().itemsize < 4)
        cure = f"Look for a step that {needs}depends on the dtype or device."
        comparison = Comparison(trial, "Against its own float64 run", cure)
        expected = wide.exact.values
        oracle.apart_from_torchs_sums(
            trial, lambda run: oracle.require_close(comparison, run(trial).values, expected, wide)
        )
        placement.require_outputs_placed(trial, actual.outputs)
        digits.require_digits_kept(trial, actual.outputs, wide.exact.outputs)
    _require_numbers(actual)


def _require_numbers(actual: runs.Run) -> None:
    """Two runs agree, too, if neither gives a number."""
    results = [each for each in actual.outputs.values() if each is not None]
    if not results and not actual.state:
        raise Unchecked("it returns nothing, and has no state")
    tensors = (isinstance(x, Tensor) and modules.dense(x).isnan() for x in results)
    if results and all(nan is not False and nan.numel() and nan.all() for nan in tensors):
        raise Unchecked("it and its reference give only NaN", "Give it inputs in its domain.")


def _require_finite(trial: Trial, actual: runs.Run) -> None:
    """An infinite output may be a mask, so that is left to the comparison."""
    cure = "Guard that step; or, if the inputs have a domain, make them with modtests.inputs."
    for name, output in actual.outputs.items():
        if isinstance(output, Tensor) and modules.dense(output).isnan().any():
            source = experiments.source_of_infinity(trial)
            raise Fault(f"{name} has NaN.", cure, NOT_FINITE, source=source)
    for name, gradient in actual.gradients.items():
        if not modules.is_finite(gradient):
            source = experiments.source_of_infinite_gradient(trial)
            symptom, subject = f"The gradient of {name} is not finite.", runs.GRADIENT + name
            raise Fault(symptom, cure, NOT_FINITE, source=source, subject=subject)


def _build_unused(trial: Trial) -> nn.Module:
    """Lazy tensors stay lazy, since the call that would make them is the one that must fail."""
    return trial.move(trial.set_mode(trial.construct()))
