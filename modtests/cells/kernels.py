"""What a bare function may lack without being wrong: a gradient, float64, or a run on the CPU."""

import contextlib
import re
from dataclasses import replace

import torch
from torch import Tensor

from modtests.engine.building.draws import is_inexact
from modtests.engine.diagnosis import tracing
from modtests.engine.diagnosis.survey import NO_BACKWARD
from modtests.engine.faults import Advisory, Fault, Unchecked
from modtests.engine.trials import runs
from modtests.engine.trials.checks import Check
from modtests.engine.trials.randomness import CPU
from modtests.engine.trials.trial import Trial
from modtests.subjects import function_behind, written_arguments

_NO_GRADIENT = "gradients, since the function has none"
_CURE = "If it should have one, give it a backward, and declare derivatives=1."


def as_far_as_it_goes(check: Check, trial: Trial) -> Trial:
    """For a function without a gradient, the trial on a backend that has no autograd."""
    if function_behind(trial.case.factory) is None:
        return trial
    if torch.float32 in check.dtypes_of(trial.case) and _only_repeats_float32(trial):
        if check.name != "forward":
            raise Unchecked("float64, since the function computes in float32")
        raise Advisory(
            "Given float64, it computes in float32.",
            "If it is meant to, leave float64 out of the case's dtypes.",
        )
    if not _lacks_gradient(trial):
        return trial
    lacks = trial.backend.lacks | {"autograd", "double-backward"}
    if not lacks.isdisjoint(check.needs):
        raise Unchecked(_NO_GRADIENT, _CURE)
    if check.name == "forward" and trial.case.derivatives is None:
        trial.leave_out(_NO_GRADIENT)
    return replace(trial, backend=replace(trial.backend, lacks=lacks))


def unless_device_only(trial: Trial, fault: Fault) -> Unchecked | None:
    """A skip in place of the fault, if that is only a kernel's refusal to run on the CPU."""
    if trial.device == CPU or not fault.error or function_behind(trial.case.factory) is None:
        return None
    refusal = _error_of(trial.but(device=CPU))
    if repr(refusal) != repr(fault.error) or _error_of(trial):
        return None
    cure = "" if trial.case.reference else "Give the case a reference, which stands in for it."
    return Unchecked("it does not run on the CPU, which this check needs", cure, error=refusal)


def _only_repeats_float32(trial: Trial) -> bool:
    with contextlib.suppress(Exception):  # The check will report it.
        return tracing.hides_float32(trial)
    return False


def _lacks_gradient(trial: Trial) -> bool:
    """A graph that is cut in plain sight, as by detach(), may be a mistake, and is judged."""
    declared = trial.case.derivatives
    if declared or not trial.has("autograd") or not trial.drawn.varying:
        return False
    if written_arguments(function_behind(trial.case.factory)):
        return True
    try:
        run = runs.run(trial)
    except Exception as error:
        return declared == 0 or bool(re.search(NO_BACKWARD, str(error)))
    floating = [x for x in run.outputs.values() if isinstance(x, Tensor) and is_inexact(x)]
    if not floating or any(x.requires_grad for x in floating):
        return False
    operations = tracing.trace(trial, inputs=runs.tracked_inputs(trial)[0]).operations
    return declared == 0 or not any(each.cuts_graph for each in operations)


def _error_of(trial: Trial) -> Exception | None:
    try:
        runs.outputs_of(trial, trial.build())
    except Exception as error:
        return error
    return None
