"""A pass on a CUDA stream that is not the default one, and a pass replayed from a CUDA graph."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from modtests import torch_internals
from modtests.engine.building import modules, trees
from modtests.engine.building.draws import Inputs, is_inexact
from modtests.engine.building.unregistered import unregistered_in
from modtests.engine.quirks.cudnn import waits_when_seeded, without_cudnn
from modtests.engine.trials import runs
from modtests.engine.trials.runs import Run, Values
from modtests.engine.trials.trial import Trial

WARM_UP = 3
"""Passes before a capture, as in `make_graphed_callables`."""

_STALL = 10_000_000
"""Clock cycles, about 5 ms: time for the host to launch the first steps of a module."""

_Result = TypeVar("_Result")

_broken_graphs: list[object] = []
"""After a failed capture, torch 2.11's allocator of pinned memory still points at the graph."""


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """One for the process, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.get_device_module(device).Stream(device)


@contextlib.contextmanager
def _aside(device: torch.device) -> Iterator[Any]:
    """Work inside goes to the side stream, after all that came before, and ends with the block."""
    runtime = torch.get_device_module(device)
    runtime.synchronize(device)
    try:
        with runtime.stream(_side_stream(device)):
            yield runtime
    finally:
        runtime.synchronize(device)


def on_side_stream(trial: Trial) -> Run:
    """Inputs and incoming gradients arrive late, so that work on another stream reads zeros."""
    module = trial.build()
    inputs, leaves = runs.tracked_inputs(trial)
    with _aside(trial.device) as runtime:

        def late(tensors: Any) -> Any:
            def blank(tensor: Tensor) -> Tensor:
                # An index of 0 may be out of its domain, and trip an assertion on the device.
                is_plain = tensor.layout == torch.strided and not tensor.is_nested
                if tensor.device != trial.device or not is_plain or not is_inexact(tensor):
                    return tensor
                pairs.append((torch.zeros_like(tensor), tensor))
                return pairs[-1][0]

            pairs: list[tuple[Tensor, Tensor]] = []
            blanks = trees.map_tensors(blank, tensors)
            torch_internals.stall(runtime, _STALL)
            for target, source in pairs:
                target.copy_(source)
            return blanks

        returned = trial.call(module, Inputs(*late((inputs.args, inputs.kwargs))))
        outputs = trees.flatten(returned, "output")
        seen = _copied(outputs)
        gradients = runs.backward(trial, outputs, leaves | modules.trainable(module), late)
        return Run(returned, seen, _copied(gradients), _copied(dict(module.named_buffers())))


class Replay:
    """A forward and backward pass whose tensors stay where they are, as a graph needs them."""

    def __init__(self, trial: Trial, module: nn.Module) -> None:
        self._trial, self._module = trial, module
        self._inputs, self._leaves = runs.tracked_inputs(trial, lambda leaf: leaf)
        self._seeds: dict[int, Tensor] = {}
        with _aside(trial.device):
            for _ in range(WARM_UP - 1):
                self._pass()

    def rehearse(self) -> None:
        """The last warm-up. In it, CUDA's own watch on waits raises where a capture would break."""
        with _aside(self._trial.device) as runtime, contextlib.ExitStack() as undo:
            undo.callback(runtime.set_sync_debug_mode, runtime.get_sync_debug_mode())
            runtime.set_sync_debug_mode("error")
            self._pass()

    def replayed(self, *trials: Trial) -> Run:
        """Capture one pass, and replay it on the varying inputs of each trial in turn."""
        # The graph reads these, even if the call puts other tensors in their place.
        held = modules.tensors_of(self._module), unregistered_in(self._module)
        device = self._trial.device
        launcher = replace(self._trial, case=replace(self._trial.case, method="forward"))
        with _aside(device) as runtime:
            runtime.empty_cache()  # Or the pools of earlier graphs would pile up.
            graph, run = _capture(runtime, device, self._pass)
            try:
                for trial in trials:
                    for name, leaf in self._leaves.items():
                        leaf.detach().copy_(trial.place(trial.drawn.varying[name]))
                    launcher.call(graph.replay, Inputs((), {}))  # Seeded as a call is.
                return Run(None, *map(_copied, (run.outputs, run.gradients, run.state)))
            finally:
                runtime.synchronize(device)
                graph.reset()
                del held

    def _pass(self) -> Run:
        trial, module = self._trial, self._module
        with without_cudnn(waits_when_seeded(module)):
            outputs = trees.flatten(trial.call(module, self._inputs.map(Tensor.clone)), "output")
        ends = runs.differentiable(outputs)
        for index in ends.keys() - self._seeds.keys():
            self._seeds[index] = trial.output_gradient(index, ends[index])
        seeds = [self._seeds[index].clone() for index in ends]
        leaves = self._leaves | modules.trainable(module) if trial.has("autograd") else {}
        found = runs.gradients_of(trial, list(ends.values()), seeds, leaves)
        gradients = {n: torch.zeros_like(leaves[n]) if g is None else g for n, g in found.items()}
        return Run(None, outputs, gradients, dict(module.named_buffers()))


def _capture(
    runtime: Any, device: torch.device, work: Callable[[], _Result]
) -> tuple[Any, _Result]:
    """As `torch.cuda.graph`, which after a failure keeps its stream and hides the error."""
    graph, pool = runtime.CUDAGraph(), runtime.graph_pool_handle()
    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
    try:
        result = work()
    except BaseException:
        with contextlib.suppress(RuntimeError):
            _end(runtime, device, graph, pool)
            graph.reset()
        raise
    _end(runtime, device, graph, pool)
    return graph, result


def _end(runtime: Any, device: torch.device, graph: Any, pool: Any) -> None:
    """If CUDA has given the capture up, torch 2.11 raises before it has left its own part of it.

    Its allocator then refuses `empty_cache()`, and its generator every random number. Only the
    end of a good capture frees the generator.
    """
    try:
        graph.capture_end()
    except RuntimeError:
        _broken_graphs.append(graph)
        with contextlib.suppress(RuntimeError):  # A later torch has done so itself.
            torch_internals.leave_pool(device, pool)
        good = runtime.CUDAGraph()
        good.capture_begin(capture_error_mode="thread_local")
        try:
            torch.zeros(1, device=device)
        finally:
            good.capture_end()
        good.reset()
        raise


def _copied(values: Values) -> Values:
    return {n: x.detach().clone() if isinstance(x, Tensor) else x for n, x in values.items()}
