"""Runs a cell, and judges each of its cases."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from modtests.case import OTHER_CHECKS, Case, Errors, Xfail, as_tuple
from modtests.devices.access import use
from modtests.devices.gaps import MissingKernel, missing_kernel
from modtests.devices.presence import DeviceAbsent
from modtests.engine import runs
from modtests.engine.cells import Cell
from modtests.engine.diagnosis import blame_strays
from modtests.engine.faults import Advisory, Fault, Unchecked, as_fault, describe_error
from modtests.engine.randomness import CPU, isolated
from modtests.engine.threads import threads_for
from modtests.engine.trial import Trial

Status = Literal["failed", "advisory", "passed", "xfailed", "skipped"]

_NO_KERNEL = (
    r"not implemented for '(Half|BFloat16|ComplexHalf|Double)|[Uu]nsupported dtype (Half|BFloat16)"
    r"|to be Float32, BFloat16 or Float16 matrix, got Double"
)
_NO_CPU_KERNEL = r"not implemented for '|with arguments from the 'CPU' backend"


@dataclass(frozen=True, slots=True)
class Outcome:
    cell: Cell
    case: Case
    status: Status
    message: str = ""
    cause: str = ""


def run_cell(cell: Cell, seed: int) -> list[Outcome]:
    gap = missing_kernel(cell.backend, cell.family.name, cell.dtype)
    try:
        with use(cell.backend) as device, isolated(device), threads_for(cases := cell.cases()):
            trials = [
                Trial(case, device, cell.dtype, cell.mode, seed + 16 * index, cell.backend)
                for index, case in enumerate(cases)
            ]
            outcomes = [_run_trial(cell, trial, gap) for trial in trials]
    except DeviceAbsent as absence:
        return [Outcome(cell, cell.family.cases[0], "skipped", str(absence))]
    if gap and cell.mode in gap.modes and cell.check.name == "forward" and _all_passed(outcomes):
        message = "It ran, but is listed as a missing kernel. Remove it from modtests.devices.gaps."
        return [replace(outcomes[0], status="failed", message=message)]
    return outcomes


def _all_passed(outcomes: list[Outcome]) -> bool:
    return all(outcome.status == "passed" for outcome in outcomes)


def _run_trial(cell: Cell, trial: Trial, gap: MissingKernel | None) -> Outcome:
    case = trial.case
    expected = [xfail for xfail in case.xfail if _selects(xfail, cell, cell.check.name)]
    try:
        cell.check.run(trial)
    except Unchecked as reason:
        return Outcome(cell, case, "skipped", f"Not checked: {reason}")
    except Exception as error:
        fault = as_fault(error)
    else:
        if not expected:
            return Outcome(cell, case, "passed")
        message = f"It passed, but is expected to fail ({expected[0].reason}).\n"
        return Outcome(cell, case, "failed", f"{message}Remove or narrow that Xfail.", "xfail")
    if gap and _is(fault, gap.raises, gap.match):
        return Outcome(cell, case, "xfailed", f"{cell.backend.name} has no kernel for this dtype")
    for xfail in expected + [x for x in case.xfail if _selects(x, cell, OTHER_CHECKS)]:
        if _is(fault, xfail.raises, xfail.match):
            return Outcome(cell, case, "xfailed", xfail.reason)
    if case.reference is None and _is(fault, RuntimeError, _NO_KERNEL):
        message = f"{str(fault).rpartition(chr(10))[0]}\n{_NO_KERNEL_CURE}"
        return Outcome(cell, case, "advisory", message, "no kernel")
    if case.reference is None and _needs_real_device(trial, fault):
        lack = "Not checked: on a device it calls a kernel that the CPU, and so sim, lacks"
        return Outcome(cell, case, "skipped", f"{lack}: {describe_error(fault.__cause__ or fault)}")
    if isinstance(fault, Advisory):
        return Outcome(cell, case, "advisory", str(fault), fault.cause)
    fault = blame_strays(trial, cell.check.run, fault) or fault
    return Outcome(cell, case, "failed", str(fault), fault.cause)


_NO_KERNEL_CURE = "torch lacks this kernel here. Do that step in float32, or narrow Case.dtypes."


def _needs_real_device(trial: Trial, fault: Fault) -> bool:
    """Whether, on sim, the module has taken a branch for accelerators that the CPU cannot run."""
    if trial.backend.device != "sim" or not _is(fault, RuntimeError, _NO_CPU_KERNEL):
        return False
    try:
        runs.run(replace(trial, device=CPU))
    except Exception as error:
        return as_fault(error).cause != fault.cause
    return True


def _selects(xfail: Xfail, cell: Cell, check: str) -> bool:
    wanted = (xfail.check, xfail.dtype, xfail.backend, xfail.mode)
    actual = (check, cell.dtype, cell.backend.name, cell.mode)
    return all(not w or a in as_tuple(w) for w, a in zip(wanted, actual, strict=True))


def _is(fault: Fault, raises: Errors | None, match: str | None) -> bool:
    return any(
        isinstance(error, raises or BaseException) and re.search(match or "", str(error))
        for error in _chain(fault)
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__
