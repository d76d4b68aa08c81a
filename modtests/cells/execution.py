"""Runs a cell, and judges each of its cases."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from modtests.case import Case
from modtests.cells.cell import Cell
from modtests.cells.kernels import as_far_as_it_goes, unless_device_only
from modtests.cells.parts import share_blame
from modtests.cells.pytest_habits import run_check
from modtests.cells.xfails import known_failures, known_in_variations, predictions
from modtests.checks import ADVISING
from modtests.devices.access import use
from modtests.devices.gaps import missing_kernel
from modtests.devices.predictions import not_borne_out
from modtests.devices.presence import DeviceAbsent
from modtests.engine.building.factories import describe, first_line_of
from modtests.engine.building.modules import identical
from modtests.engine.building.sizing import sized
from modtests.engine.diagnosis.experiments import blame_unregistered
from modtests.engine.diagnosis.survey import surveyed
from modtests.engine.faults import Accepted, Advisory, Fault, Mismatch, Remark, Unchecked, as_fault
from modtests.engine.numbers.retrials import reconsider
from modtests.engine.quirks.crashes import avoiding_crashes
from modtests.engine.trials import runs
from modtests.engine.trials.randomness import CPU, has_own_stream, isolated
from modtests.engine.trials.threads import threads_for
from modtests.engine.trials.trial import Trial
from modtests.engine.variations.conditions import axes_of
from modtests.scripts.search import script_for
from modtests.scripts.source import NoScript
from modtests_ci.backends import BUILT_IN
from modtests_ci.known import KnownFailure, cover, unexpected_pass
from modtests_ci.records.finding import Finding, Kind
from modtests_ci.wording import first_line

_SCRIPTS = 3
"""The most cases of one cell for which a script is sought."""

_NO_KERNEL = KnownFailure(
    "torch lacks this kernel here. Do that step in float32, or narrow Case.dtypes.",
    ("RuntimeError",),
    r"not implemented for '(Half|BFloat16|ComplexHalf|Double)|[Uu]nsupported dtype (Half|BFloat16)"
    r"|to be Float32, BFloat16 or Float16 matrix, got Double",
)
_NO_CPU_KERNEL = KnownFailure(
    "on a device it calls a kernel that the CPU, and so sim, lacks",
    ("RuntimeError",),
    r"not implemented for '|with arguments from the 'CPU' backend",
)
_NOT_SIMULATED = KnownFailure(
    "it needs what sim does not simulate",
    ("RuntimeError", "AttributeError"),
    r"backend sim holds only|Cannot access accelerator device|storage_device\.is_cpu|SparseCsr"
    r"|create a new Stream|'types.SimpleNamespace' object has no attribute",
)
_NO_SEED = "the device's noise cannot be repeated. Name a `seed` in [tool.modtests.backends.{}]"


@dataclass(frozen=True, slots=True)
class Result:
    """Of one case in one cell."""

    cell: Cell
    case: Case
    finding: Finding | None = None
    """None for a pass."""
    error: BaseException | None = None
    """What the module raised, with its traceback."""
    remarks: tuple[Finding, ...] = ()
    """The misses that a rule let pass, and the parts that were left out."""
    fault: Fault | None = None
    """What the finding was made of."""
    no_script: str = ""
    """Why the finding has no script, if one was sought."""


def run_cell(cell: Cell, seed: int, scripted: Collection[Kind] = ()) -> list[Result]:
    """Findings of the `scripted` kinds get a script that shows them, where there is one."""
    gap = missing_kernel(cell.backend, cell.family.name, cell.dtype)
    gaps = [gap.known_failure(cell.backend)] if gap else []
    try:
        with use(cell.backend) as device, isolated(device), threads_for(cases := cell.cases()):
            first = Trial(
                cases[0], device, cell.dtype, cell.mode, seed, cell.backend, thorough=cell.thorough
            )
            trials = [
                replace(first, case=sized(case), with_dims=case, seed=seed + 16 * index, remarks=[])
                for index, case in enumerate(cases)
            ]
            results = [_run_trial(cell, trial, gaps) for trial in trials]
            is_torchs = gap and not results[0].finding and trials[0].is_torchs_class
    except DeviceAbsent as absence:
        return [_result(cell, cell.family.cases[0], Finding("unchecked", str(absence)))]
    # Not every case of a module needs the kernel, so only the whole cell has to fail.
    must_fail = gap and cell.mode in gap.modes and cell.check.name == "forward"
    # A class of the user's may merely have the same name.
    if gap and must_fail and not any(result.finding for result in results) and is_torchs:
        filled = _located(cell, cases[0], gap.if_filled(cell.backend))
        if filled.kind == "failure":
            return [Result(cell, cases[0], filled)]
        results[0] = replace(results[0], remarks=(*results[0].remarks, filled))
    return list(_with_scripts(results, trials, scripted))


def _with_scripts(
    results: list[Result], trials: list[Trial], kinds: Collection[Kind]
) -> Iterator[Result]:
    sought: list[Kind] = []
    for result, trial in zip(results, trials, strict=True):
        finding, fault = result.finding, result.fault
        if finding and fault and finding.kind in kinds and sought.count(finding.kind) < _SCRIPTS:
            sought.append(finding.kind)
            try:
                script = script_for(trial, finding.check, fault, first_line(finding))
                result = replace(result, finding=msgspec.structs.replace(finding, script=script))
            except NoScript as reason:
                result = replace(result, no_script=str(reason))
            except Exception as error:  # A script is a courtesy, and must not change a result.
                result = replace(result, no_script=f"writing one raised {error!r}")
        yield replace(result, fault=None)


def _run_trial(cell: Cell, trial: Trial, gaps: list[KnownFailure]) -> Result:
    case, known = trial.declared, list(known_failures(cell, trial))
    if cell.check.varied:
        trial = replace(trial, known=tuple(known_in_variations(cell, trial)))
    # The compiler would keep the stand-ins for torch's functions in its tables.
    traces = cell.check.slow or cell.check.traces
    with contextlib.nullcontext() if traces else avoiding_crashes(trial.leave_out):
        result = _judge(cell, surveyed(trial), known, gaps)
    if result.finding and result.finding.kind == "failure":
        return result
    remarks = dict.fromkeys(_located(cell, case, _finding(each)) for each in trial.remarks)
    return replace(result, remarks=tuple(remarks))


def _judge(cell: Cell, trial: Trial, known: list[KnownFailure], gaps: list[KnownFailure]) -> Result:
    case = trial.declared
    try:
        trial = as_far_as_it_goes(cell.check, trial)
        _run_and_reconsider(cell, trial, [*gaps, *known, _NO_KERNEL])
    except Unchecked as unchecked:
        return _result(cell, case, _finding(unchecked))
    except Accepted as accepted:
        return _result(cell, case, accepted.fault.finding(), fault=accepted.fault)
    except Exception as error:
        fault = as_fault(error)
    else:
        for predicted in predictions(cell, trial):
            trial.excuse(not_borne_out(predicted))
        return _result(cell, case, unexpected_pass(known))
    finding = cover([*gaps, *known], fault.finding(check=cell.check.name))
    if finding.kind == "known":
        return _result(cell, case, finding, fault=fault)
    if skip := unless_device_only(trial, fault):
        return _result(cell, case, _finding(skip))
    if case.reference is None and _NO_KERNEL.covers(finding):
        fault = fault.but(Advisory, cure=_NO_KERNEL.reason, cause="no kernel")
    elif reason := _needs_real_device(trial, finding):
        return _result(cell, case, _finding(Unchecked(reason, error=fault.error)))
    elif isinstance(fault, Mismatch) and _cannot_be_seeded(trial):
        return _result(cell, case, _finding(Unchecked(_NO_SEED.format(cell.backend.name))))
    elif not isinstance(fault, Advisory) and not fault.conditions:
        fault = blame_unregistered(trial, partial(run_check, cell.check), fault) or fault
    parts, own = share_blame(cell, trial, fault)
    result = _result(cell, case, _with_echoes(cell, fault, parts), fault.error, fault)
    if own is None or result.finding is None:
        return result
    behind = _result(cell, case, _with_echoes(cell, own, ()), own.error)
    return replace(behind, remarks=(result.finding,))


def _with_echoes(cell: Cell, fault: Fault, parts: tuple[str, ...]) -> Finding:
    # A pair of conditions may shrink to one that is another check's.
    varies = tuple(sorted(axes_of(fault.conditions)))
    echoes = () if cell.check.name in varies else varies
    return fault.finding(echoes=echoes, varies=varies, parts=parts)


def _run_and_reconsider(cell: Cell, trial: Trial, known: list[KnownFailure]) -> None:
    check = cell.check
    try:
        run_check(check, trial)
    except (Unchecked, Accepted):
        raise
    except Exception as error:
        fault = as_fault(error)
        # A mode would change what a compiler sees, and a check of the user's may have effects.
        is_final = check.slow or check.traces or check in ADVISING or check.run in trial.case.checks
        is_known = any(each.covers(fault.finding(check=check.name)) for each in known)
        if is_final or is_known or trial.case.raises or not _is_users(trial):
            raise
        reconsider(trial, partial(run_check, check), fault, check.varied)


def _is_users(trial: Trial) -> bool:
    try:
        return not trial.is_pinned_to_torch
    except Exception:  # It cannot be built, which is the fault.
        return False


def _finding(remark: Remark) -> Finding:
    lead = "Not checked: " if isinstance(remark, Unchecked) else ""
    return replace(remark, symptom=lead + remark.symptom).finding()


def _result(
    cell: Cell,
    case: Case,
    finding: Finding | None,
    error: BaseException | None = None,
    fault: Fault | None = None,
) -> Result:
    return Result(cell, case, finding and _located(cell, case, finding), error, fault=fault)


def _located(cell: Cell, case: Case, finding: Finding) -> Finding:
    name, check = describe(case, cell.family.name), cell.check
    echoes = (*check.echoes, *finding.echoes) if finding.kind in ("failure", "advisory") else ()
    where = first_line_of(case) if finding.kind in ("failure", "advisory") else ""
    return msgspec.structs.replace(
        finding, check=check.name, case=name, echoes=echoes, defined=where
    )


def _needs_real_device(trial: Trial, finding: Finding) -> str:
    """Why sim cannot run a branch for accelerators, or a line that the CPU runs, if that is so."""
    limits = [_NOT_SIMULATED, *[_NO_CPU_KERNEL] * (trial.case.reference is None)]
    reason = next((each.reason for each in limits if each.covers(finding)), "")
    if trial.backend.device != "sim" or not reason:
        return ""
    try:
        runs.run(replace(trial, device=CPU))
    except Exception as error:
        return reason * (as_fault(error).finding().line != finding.line)
    return reason


def _cannot_be_seeded(trial: Trial) -> bool:
    """Whether a random module differs from run to run on a device that offers no generator."""
    if trial.backend.name in BUILT_IN or trial.backend.seed or trial.device == CPU:
        return False
    if has_own_stream(trial.device) or not trial.is_random:
        return False
    first, second = runs.run(trial).outputs, runs.run(trial).outputs
    return not all(identical(value, second[name]) for name, value in first.items())
