"""CUDA's streams and graphs for sim, as torch 2.11 shows them.

A stalled stream and a capture put each operation off: its results are zeros until it has run. A
wait during a capture ruins it, and `capture_end` then leaves allocator and generator within it.
"""

import contextlib
import itertools
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from modtests.devices.access import use
from modtests.engine import lines
from modtests.engine.trials import streams
from modtests.engine.trials.checks import Check
from modtests.torch_internals import DispatchMode
from modtests_ci.backends import BUILT_IN

_WAITS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh")


def _tensors(tree):
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


class Stream:
    def __init__(self, cuda):
        self.cuda, self.queue, self.graph = cuda, None, None

    def drain(self):
        queue, self.queue = self.queue or [], None
        self.cuda.execute(queue)

    def wait_stream(self, other):
        other.drain()


class Graph:
    def __init__(self, cuda):
        self.cuda, self.steps, self.is_ruined = cuda, None, False

    def capture_begin(self, pool=None, capture_error_mode="global"):
        cuda = self.cuda
        if cuda.current is cuda.default:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self.pool, self.steps, self.stream = pool or cuda.graph_pool_handle(), [], cuda.current
        self.stream.graph, cuda.generator_is_captured = self, True
        cuda.open_pools.add(self.pool)
        cuda.captures += 1

    def capture_end(self):
        assert self.cuda.current is self.stream
        self.stream.graph = None
        if self.is_ruined:
            raise RuntimeError("operation failed due to a previous error during capture")
        self.cuda.open_pools.remove(self.pool)
        self.cuda.generator_is_captured = False

    def replay(self):
        self.cuda.execute(self.steps)

    def reset(self):
        self.steps = None


class Cuda(DispatchMode):
    def __init__(self, device):
        super().__init__()
        self.device, self.streams = device, []
        self.default = self.current = self.Stream()
        self.open_pools, self.generator_is_captured = set(), False
        self.captures, self.debug_mode, self.is_executing = 0, 0, False
        self.graph_pool_handle = zip(itertools.repeat(0), itertools.count(1)).__next__

    def Stream(self, device=None):
        self.streams.append(Stream(self))
        return self.streams[-1]

    def CUDAGraph(self):
        return Graph(self)

    def default_stream(self):
        return self.default

    def current_stream(self):
        return self.current

    def stream(self, stream):
        return mock.patch.object(self, "current", stream)

    def _sleep(self, cycles):
        self.current.queue = self.current.queue or []

    def synchronize(self, device=None):
        for stream in self.streams:
            self._refuse_in_capture(stream)
            stream.drain()

    def empty_cache(self):
        if self.open_pools:
            raise RuntimeError("captures_underway.empty() INTERNAL ASSERT FAILED")

    def get_sync_debug_mode(self):
        return self.debug_mode

    def set_sync_debug_mode(self, mode):
        self.debug_mode = {"error": 2}.get(mode, mode)

    def execute(self, steps):
        with mock.patch.object(self, "is_executing", True), torch.no_grad():
            for func, args, kwargs, targets in steps:
                for target, result in zip(targets, _tensors(func(*args, **kwargs)), strict=True):
                    target.copy_(result)

    def _refuse_in_capture(self, stream):
        if stream.graph:
            stream.graph.is_ruined = True
            raise RuntimeError("operation not permitted when stream is capturing")

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name, stream = kwargs or {}, func.overloadpacket.__name__, self.current
        places = {t.device.type for t in _tensors((args, kwargs))}
        places |= {kwargs["device"].type} if kwargs.get("device") else set()
        if self.is_executing or self.device.type not in places:
            return func(*args, **kwargs)
        if name in _WAITS or (name in ("_to_copy", "copy_") and len(places) > 1):
            if self.debug_mode == 2:
                raise RuntimeError("called a synchronizing CUDA operation")
            self._refuse_in_capture(stream)
            stream.drain()
        if name == "avg_pool3d_backward" and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError(f"{name}_cuda does not have a deterministic implementation")
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and self.generator_is_captured and not stream.graph:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        queue = stream.graph.steps if stream.graph else stream.queue
        is_shape_only = func.is_view or torch.Tag.inplace_view in func.tags or "_view" in name
        if queue is None or is_shape_only:
            return func(*args, **kwargs)
        return self._put_off(queue, func, args, kwargs)

    def _put_off(self, queue, func, args, kwargs):
        """It runs on copies, only to learn the shapes of its results."""
        runtime = torch.get_device_module(self.device)
        copies, state = tree_map_only(torch.Tensor, torch.clone, args), runtime.get_rng_state()
        returned = func(*copies, **kwargs)
        runtime.set_rng_state(state)
        originals = dict(zip(map(id, _tensors(copies)), _tensors(args), strict=True))
        returned = tree_map_only(
            torch.Tensor, lambda t: originals[id(t)] if id(t) in originals else t.zero_(), returned
        )
        step = (func, args, kwargs, _tensors(returned))
        queue.append(tree_map_only(torch.Tensor, lambda t: t.data, step))
        return returned


_NAMES = """Stream CUDAGraph default_stream current_stream stream _sleep synchronize empty_cache
    get_sync_debug_mode set_sync_debug_mode graph_pool_handle"""


@contextlib.contextmanager
def as_cuda():
    """Inside, sim has streams and graphs, and gets the cells that cuda has."""
    runs_on = Check.runs_on
    with use(BUILT_IN["sim"]) as device, contextlib.ExitStack() as undo:
        cuda, runtime = Cuda(device), torch.get_device_module(device)
        patches = [
            *((runtime, name, getattr(cuda, name)) for name in _NAMES.split()),
            (torch._C, "_cuda_endAllocateToPool", lambda _, pool: cuda.open_pools.remove(pool)),
            (lines, "_OURS", (*lines._OURS, __file__)),  # No fault starts in the runtime.
            (Check, "runs_on", lambda c, on: on.name == "sim" and runs_on(c, BUILT_IN["cuda"])),
        ]
        for patch in patches:
            undo.enter_context(mock.patch.object(*patch, create=True))
        undo.callback(streams._side_stream.cache_clear)
        with cuda:
            yield cuda
