"""After a fault, experiments that may show it not to be the module's.

Each runs the check again with one thing changed. Only a pass then excuses the fault. None is for
a class of torch's that has a reference, which answers for its kernels.
"""

import contextlib
from collections.abc import Callable
from dataclasses import replace

import torch

from modtests.devices.dtypes import dtype_name
from modtests.engine.building.draws import like
from modtests.engine.diagnosis.tracing import names_called
from modtests.engine.faults import (
    NOT_FINITE,
    Advisory,
    Fault,
    Mismatch,
    Remark,
    Unchecked,
    as_fault,
)
from modtests.engine.numbers import oracle
from modtests.engine.quirks.mends import MENDS, Mend, Mending
from modtests.engine.quirks.posing import AsCuda, ByNumber
from modtests.engine.quirks.symmetry import KEEP_SYMMETRIC
from modtests.engine.quirks.thresholds import same_epsilon
from modtests.engine.quirks.wide_kernels import WideKernels, is_widened
from modtests.engine.trials import runs
from modtests.engine.trials.domains import targets
from modtests.engine.trials.randomness import CPU
from modtests.engine.trials.trial import Trial
from modtests_ci.wording import listed

Attempt = Callable[[Trial], None]


def reconsider(trial: Trial, attempt: Attempt, fault: Fault, is_varied: bool) -> None:
    """Return if the fault is excused. Otherwise raise it, or the one that lay behind it."""
    name = fault.subject.removeprefix(runs.GRADIENT)
    is_wild = fault.cause == NOT_FINITE or fault.is_nan or fault.source
    if is_wild and name != fault.subject and name in targets(trial):
        trial = replace(trial, constant=trial.constant | {name}, tried=set())
        trial.excuse(f"{name} is kept constant: it is a target, and its gradient is not finite.")
        behind = _fault_of(attempt, trial)
        return reconsider(trial, attempt, behind, is_varied) if behind else None
    if trial.backend.device == "sim" and not fault.conditions and not isinstance(fault, Mismatch):
        _require_no_device_number(trial, attempt)
    if fault.error and not fault.conditions:
        _require_inputs_held(trial, fault)
        _require_not_only_cuda(trial, attempt, fault)
    if is_varied:  # Each variation has been through the rest.
        raise fault from fault.error
    apart_from_torch(trial, attempt, fault, widens=True)
    return None


def apart_from_torch(trial: Trial, attempt: Attempt, fault: Fault, widens: bool = False) -> None:
    """Return if the fault goes once torch's known faults are mended, and comes back without."""
    called, on_cpu = names_called(trial), oracle.has_cpu_kernels(trial)
    mends = [mend for mend in _mends(trial) if any(map(mend.takes, called))]
    mending, wide, behind = Mending(mends), WideKernels(trial.dtype), None
    if mends:
        with mending.applied():
            behind = _fault_of(attempt, trial.but())
    behind = behind if mending.excuses else fault
    is_numerical = behind and (isinstance(behind, Mismatch) or behind.cause == NOT_FINITE)
    if widens and is_numerical and on_cpu and any(map(is_widened, called)):
        with mending.applied(), wide:
            behind = behind if _fault_of(attempt, trial.but()) or not wide.names else None
    if behind:
        behind = fault if behind.error and not fault.error else behind  # A mend may have raised.
        raise behind from behind.error
    if not _fault_of(attempt, trial.but(remarks=[])):
        raise fault from fault.error
    for excuse in mending.excuses:
        trial.excuse(excuse)
    if wide.names:
        trial.excuse(
            f"torch loses digits or overflows inside {listed(sorted(wide.names))}. With an exact "
            "kernel in its place, it is right."
        )


def meets_known_fault(trial: Trial, run: Attempt) -> bool:
    """Cheaper than to judge it again."""
    if trial.is_pinned_to_torch:
        return False
    mending = Mending(_mends(trial))
    with contextlib.suppress(Exception), mending.applied():
        run(trial)
    return bool(mending.excuses)


def _mends(trial: Trial) -> list[Mend]:
    known = [mend for mend in MENDS if oracle.has_cpu_kernels(trial) or not mend.only_cpu]
    known.append(KEEP_SYMMETRIC)
    return known if trial.case.reference else [*known, same_epsilon(trial.dtype)]


def _fault_of(attempt: Attempt, trial: Trial) -> Fault | None:
    try:
        attempt(trial)
    except Exception as error:
        if isinstance(error, Remark) and not isinstance(error, Fault):
            raise
        return as_fault(error)
    return None


def _call(trial: Trial) -> None:
    runs.outputs_of(trial, trial.build())


def _require_inputs_held(trial: Trial, fault: Fault) -> None:
    """bfloat16 makes 1,000 of a timestep of 999, which is no longer an index into 1,000 steps."""
    if trial.dtype.itemsize > 2:
        return
    wide = trial.but(dtype=torch.float32)
    rounded = wide.with_each_input(lambda _, x: x.to(like(trial.dtype, x)).to(x.dtype))
    again = _fault_of(_call, rounded)
    if again and again.finding().line == fault.finding().line and not _fault_of(_call, wide):
        reason = f"its inputs, once rounded to {dtype_name(trial.dtype)}, are no longer valid"
        raise Unchecked(reason, error=again.error)


def _require_no_device_number(trial: Trial, attempt: Attempt) -> None:
    """What torch makes of one depends on its build and on the machine, so no message tells."""
    with contextlib.suppress(Unchecked), ByNumber() as numbers:
        _fault_of(attempt, trial.but(tried=set(), remarks=[]))
    if numbers.was_met and not _fault_of(_call, replace(trial, device=CPU)):
        raise Unchecked("it names a device by its bare number, which sim does not simulate")


def _require_not_only_cuda(trial: Trial, attempt: Attempt, fault: Fault) -> None:
    if trial.backend.device != "sim":
        return
    posing = AsCuda()
    with contextlib.suppress(Unchecked), posing.applied():
        behind = _fault_of(attempt, trial.but(tried=set()))
        if posing.line and (not behind or isinstance(behind, Advisory)):
            raise fault.but(
                Advisory,
                symptom="It works where the device says that it is CUDA, and on no other one",
                cure="Take the device from the input, as in device=x.device or y.to(x).",
                cause="only CUDA",
                line=posing.line,
            ) from fault.error
