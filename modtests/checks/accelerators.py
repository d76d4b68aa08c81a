"""What shows only on an accelerator. None of these has run on one, so they give advisories only."""

import contextlib
import gc
import itertools
import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from modtests.case import as_tuple
from modtests.checks.extremes import LARGE, MODEST, enlarged, with_free_inputs
from modtests.engine.toolkit import (
    NOT_FINITE,
    Advisory,
    Comparison,
    Fault,
    Mismatch,
    Trial,
    Unchecked,
    blaming,
    check,
    cure_for,
    deterministic,
    experiments,
    is_accelerator,
    lines,
    modules,
    only_advises,
    oracle,
    runs,
    streams,
    unbounded,
    unless_torchs_own,
    watching,
)
from modtests_ci.backends import Backend
from modtests_ci.wording import listed

_CURES_OF_WAITS = {
    watching.READS: "Keep the value in a tensor, and choose with torch.where() in place of if.",
    watching.SIZES: "Keep the shape fixed: mask with torch.where(), or pass output_size.",
    watching.VERIFIES: "Use a form that does not check, such as inv_ex(), or mean + std * randn.",
}


@check(on=is_accelerator, dtypes="one", echoes=("compile",))
@only_advises
def host_sync(trial: Trial) -> None:
    """After the first call, neither forward nor backward makes the host wait for the device."""
    waits = watching.waits_of(trial)
    if not waits:
        return
    if any(re.search(r"triton.runtime.interpreter\.py:", place.line) for place in waits):
        raise Unchecked("Triton's interpreter copies every tensor to the host")
    first = next((place for place in waits if place.line), next(iter(waits)))
    others = list(
        dict.fromkeys(place.line for place in waits if place.line not in ("", first.line))
    )
    also = "".join(f"It also waits at {line}\n" for line in others[:4])
    when = "In backward" if first.in_backward else "In forward"
    symptom = f"{when}, a synchronisation makes the host wait for the device: {waits[first]}."
    unless_torchs_own(trial, Advisory(symptom, also + _CURES_OF_WAITS[waits[first]], source=first))


_IN_FLOAT32 = "Do that step under torch.autocast(enabled=False), on float32 inputs."


@check(
    on=is_accelerator,
    needs=("autocast", "float16"),
    dtypes=(torch.float32,),
    mode="one",
    wraps=True,
    echoes=("forward", "autocast"),
)
@only_advises
def autocast_float16(trial: Trial) -> None:
    """Under float16 autocast it runs, keeps float16's precision, and stays within its range."""
    if not torch.amp.is_autocast_available(trial.device.type):
        raise Unchecked(f"{trial.backend.name} has no autocast")
    try:
        oracle.under_one_noise(trial, _compare_in_float16)
    except Fault as fault:
        if fault.error is None:
            raise
        if _is_known_in_bfloat16(trial):
            raise Unchecked("it is known to fail under autocast") from None
        return unless_torchs_own(trial, fault)
    extremes: dict[str, Callable[[Tensor], Tensor]]
    extremes = {"all zeros": torch.zeros_like, f"up to {LARGE:g}": enlarged}
    for what, change in extremes.items() if unbounded(trial.declared) else ():
        varied = with_free_inputs(trial, change)
        _require_range(varied, f"Under float16 autocast, with inputs {what}")
    return None


def _compare_in_float16(trial: Trial) -> None:
    when, expected = "Under float16 autocast", runs.plain(trial)
    cure = {
        "without overflow": "Results may be float16 there: mask with torch.finfo(h.dtype).min.",
        "unsafe to autocast|not implemented for": _IN_FLOAT32,
        "dtype|scalar type": "Results may be float16 there: cast where dtypes meet.",
    }
    with blaming(f"{when}, it raises an error", cure):
        actual = runs.under_autocast(trial, torch.float16)
    if name := _first_lost(actual.values, expected.values):
        raise _not_finite(trial, when, name)
    comparison = Comparison(trial, when, _IN_FLOAT32, dtype=torch.float16)
    oracle.require_close(comparison, actual.outputs, expected.outputs, oracle.WideRun(trial))


def _require_range(trial: Trial, when: str) -> None:
    """What is too large for float16 in truth, or on its way back, may overflow."""
    actual = runs.under_autocast(trial, torch.float16)
    if all(map(modules.is_finite, actual.values.values())):
        return
    expected = runs.plain(trial)
    if not _is_within(expected.outputs, torch.finfo(torch.float16).max):
        return
    wanted = expected.values if _is_within(expected.gradients, MODEST) else expected.outputs
    if not (name := _first_lost(actual.values, wanted)):
        return
    if torch.float16 in trial.case.dtypes:
        with contextlib.suppress(Exception):
            if _first_lost(runs.run(trial.but(dtype=torch.float16)).values, wanted):
                trial.excuse("Extreme inputs overflow in plain float16 too, which has its checks.")
                return
    raise _not_finite(trial, when, name)


def _first_lost(actual: runs.Values, expected: runs.Values) -> str | None:
    lost = (n for n, value in actual.items() if n in expected and not modules.is_finite(value))
    return next((name for name in lost if modules.is_finite(expected[name])), None)


def _is_within(values: runs.Values, limit: float) -> bool:
    sizes = (modules.dense(x) for x in values.values() if isinstance(x, Tensor))
    return not any((x.abs().nan_to_num(0, 0) > limit).any() for x in sizes if x.is_floating_point())


def _not_finite(trial: Trial, when: str, name: str) -> Fault:
    in_backward = name.startswith(runs.GRADIENT)
    find = (
        experiments.source_of_infinite_gradient if in_backward else experiments.source_of_infinity
    )
    with torch.autocast(trial.device.type, torch.float16):
        source = find(trial)
    return Fault(f"{when}, {name} is not finite.", _IN_FLOAT32, NOT_FINITE, source=source)


def _is_known_in_bfloat16(trial: Trial) -> bool:
    if any("autocast" in as_tuple(xfail.check) for xfail in trial.case.xfail):
        try:
            runs.under_autocast(trial, torch.bfloat16)
        except Exception:
            return True
    return False


_CALLS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1100)
"""After which memory is measured, until it stops growing. A cache may hold 1,024 entries."""
_OPERATIONS, _BYTES = 50_000, 2**27
"""Either of these ends the calls sooner."""


class _Load(NamedTuple):
    size: int
    nodes: int
    allocated: int
    """By the device's own count, which includes what an extension takes for itself."""


@check(on=lambda backend: not backend.step, dtypes="one", cpu_suffices=True)
@only_advises
def memory_growth(trial: Trial) -> None:
    """Call after call, the memory in use stops growing."""
    module, allocations = trial.build(), watching.Allocations()
    count = getattr(getattr(torch, trial.device.type, None), "memory_allocated", lambda _: 0)

    def step(variant: int) -> None:
        with allocations:
            if trial.mode == "train":
                runs.run(trial, module, call=lambda m, inputs: trial.call(m, inputs, variant))
            else:
                with torch.no_grad():
                    trial.call(module, variant=variant)

    def measure() -> _Load:
        nodes = sum(each.nodes for each in watching.holdings_of(module).values())
        return _Load(allocations.size, nodes, count(trial.device))

    loads: list[_Load] = []
    for done, calls in itertools.pairwise((0, *_CALLS)):
        for variant in range(done, calls):
            step(variant)
        if not allocations.operations:
            raise Unchecked("it runs no operation of torch's")
        if loads and measure() == loads[-1]:
            return
        if loads:
            gc.collect()  # What only waits for this is not kept. The first load may include some.
        loads.append(measure())
        if len(loads) > 2 and all(map(operator.le, loads[-1], loads[-2])):
            return
        is_costly = allocations.operations > _OPERATIONS or loads[-1].size - loads[0].size > _BYTES
        if is_costly and len(loads) > 3:
            break
    before = watching.holdings_of(module)
    allocations.locate_from_now()
    step(calls)
    after, nothing = watching.holdings_of(module), watching.Holding()
    grown = [path for path, held in after.items() if held > before.get(path, nothing)]
    if grown and all(after[path].is_bounded for path in grown):
        trial.excuse("Memory still grows, but only in a deque that has a maxlen.")
        return
    symptom = f"After {calls:,} calls, memory still grows with each one."
    if graphs := [path for path in grown if after[path].nodes > before.get(path, nothing).nodes]:
        symptom += f" Autograd graphs pile up in {listed(graphs)}."
    elif grown:
        symptom += f" Tensors pile up in {listed(grown)}."
    cure = "Detach what you keep, and bound it: keep the last value, a sum or a deque with maxlen."
    raise Fault(symptom, cure, source=allocations.largest_located())


@check(on=is_accelerator, dtypes="one", mode="one", echoes=("forward", "cpu_gpu_parity"))
@only_advises
def deterministic_mode(trial: Trial) -> None:
    """With deterministic algorithms it runs, and two passes agree bit for bit."""
    when = "Under torch.use_deterministic_algorithms(True)"
    whereabouts = watching.Whereabouts(trial)
    try:
        with deterministic():
            first, second = runs.run(trial), runs.run(trial)
    except Exception as error:
        runs.plain(trial)
        with deterministic(), contextlib.suppress(Exception):
            runs.run(trial, call=whereabouts.call)
        line = lines.line_of(error) or (whereabouts.place.line if whereabouts.place else "")
        cure = "Use an operation that has a deterministic form; that function's page lists them."
        cure = cure_for(error, {"deterministic": cure})
        refusal = Fault(f"{when}, an operation refuses to run", cure, error=error, line=line)
        return unless_torchs_own(trial, refusal)
    for name, value in first.values.items():
        if isinstance(value, Tensor) and not modules.identical(value, second.values.get(name)):
            cure = "Look for atomic additions in a kernel, and for a generator that is not seeded."
            raise Fault(f"{when}, {name} differs between two runs from one seed.", cure)
    if all(map(modules.is_finite, first.values.values())):
        return None
    if lost := _first_lost(first.values, runs.plain(trial).values):
        cure = "There torch.empty() gives NaN. Fill such a tensor before you read it."
        raise Fault(f"{when}, {lost} is not finite.", cure, NOT_FINITE)
    return None


def _is_cuda(backend: Backend) -> bool:
    return backend.device == "cuda"


@check(on=_is_cuda, dtypes="one", mode="one", echoes=("forward", "deterministic_mode"))
@only_advises
def side_stream(trial: Trial) -> None:
    """On a stream that is not the default one, outputs, gradients and buffers are the same."""
    when = "On a side stream"
    cure = "Launch on the current stream. Have a stream of your own wait for it, and it for yours."
    expected = runs.plain(trial)
    with blaming(when, cure):
        actual = streams.on_side_stream(trial)
    comparison = Comparison(trial, when, cure, rounded=2)
    comparison.require(actual.values, expected.values, oracle.WideRun(trial).noise)


@check(on=_is_cuda, dtypes="one", mode="one", echoes=("forward", "side_stream"))
@only_advises
def cuda_graph(trial: Trial) -> None:
    """Forward and backward can be captured in a CUDA graph, whose replays equal plain calls."""
    if watching.waits_of(trial):
        raise Unchecked("it makes the host wait, as `host_sync` says, which rules a capture out")
    fresh = replace(trial, draw=trial.draw + 1).drawn.varying
    other = trial.with_each_input(
        lambda name, old: fresh[name] if name in fresh and fresh[name].shape == old.shape else old
    )
    replay = streams.Replay(trial, trial.build())
    cure = "Keep constants in buffers, and neither copy from the CPU nor wait within a call."
    try:
        with blaming("A copy or wait rules a CUDA graph out", cure):
            replay.rehearse()
        with blaming("It cannot be captured in a CUDA graph", cure):
            actual = replay.replayed(trial, other)
    except Fault as fault:
        return unless_torchs_own(trial, fault)
    module = trial.build()
    for _ in range(streams.WARM_UP + 1):
        runs.run(trial, module)
    expected = runs.run(other, module)
    cure = "A replay runs no Python. Keep state in buffers, and update them in place."
    comparison = Comparison(other, "Replayed from a CUDA graph", cure, rounded=2)
    try:
        comparison.require(actual.values, expected.values, oracle.WideRun(other).noise)
    except Mismatch:
        if not trial.is_random:
            raise
        trial.leave_out("the values of a replay, which draws other noise than a call")
    return None
