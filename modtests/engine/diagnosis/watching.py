"""What a pass does besides computing: where it makes the host wait, and what memory it keeps."""

import inspect
import itertools
import traceback
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage, nn
from torch.autograd.graph import Node
from torch.overrides import TorchFunctionMode

from modtests.engine.building import modules, trees
from modtests.engine.building.draws import Inputs
from modtests.engine.diagnosis.tracing import nodes_behind
from modtests.engine.faults import Unchecked
from modtests.engine.lines import own_line
from modtests.engine.quirks.cudnn import waits_when_seeded, without_cudnn
from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests.torch_internals import DispatchMode, address, has_storage, schema, tree_leaves

READS = "values are read on the host"
SIZES = "values decide the size of a result"
VERIFIES = "torch looks at values to see whether it must raise an error"

_WAITING = {
    READS: "_local_scalar_dense item equal allclose",
    SIZES: "nonzero argwhere masked_select bincount _unique _unique2 unique_dim unique_consecutive "
    "unique_dim_consecutive _to_sparse masked_scatter_backward",
    VERIFIES: "_linalg_check_errors _linalg_eigh _linalg_svd linalg_eig _linalg_eigvals "
    "linalg_pinv",
}
_WHY = {name: why for why, names in _WAITING.items() for name in names.split()}
"""The operations whose CUDA kernels wait, whatever their arguments."""

_MASKS = (torch.bool, torch.uint8)


@dataclass(frozen=True, slots=True)
class Place:
    name: str
    line: str
    in_backward: bool = False


class Whereabouts(TorchFunctionMode):
    """Knows which function of torch's is running; in backward, whose derivative is."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.place: Place | None = None
        self._seen: set[Node] = set()

    def call(self, module: nn.Module, inputs: Inputs) -> Any:
        with self:
            return self.trial.call(module, inputs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        if name == "get":
            return func(*args, **kwargs)
        self.place = Place(name, _current_line())
        returned = self.run(func, name, args, kwargs)
        later, self.place = Place(name, self.place.line, in_backward=True), None
        for node in nodes_behind(_tensors(returned), self._seen):
            node.register_prehook(lambda _: setattr(self, "place", later))
        return returned

    def run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)


def waits_of(trial: Trial) -> dict[Place, str]:
    """Where a second pass makes the host wait for the device, and why. The first may set up."""
    module = trial.build()
    trial.call(module)
    calls = _HiddenReads(trial)
    inputs, leaves = runs.tracked_inputs(trial)
    try:
        with without_cudnn(waits_when_seeded(module)), _Waits(calls):
            outputs = trees.flatten(calls.call(module, inputs), "output")
            calls.in_backward = True
            runs.backward(trial, outputs, leaves | modules.trainable(module), Tensor.clone)
    except RuntimeError:  # Under a mode, sim cannot run torch.tensor([x, y]).
        if not calls.waits:
            raise
    return calls.waits


class _HiddenReads(Whereabouts):
    """Notes the waits that the dispatcher is not shown, and drops those that only sim has."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        self.waits: dict[Place, str] = {}
        self.in_backward = False

    def note(self, operation: str, why: str) -> None:
        line = _current_line()  # In backward there is one only inside a function of the user's.
        is_own_step = self.place is None or (self.in_backward and line)
        place = Place(operation.strip("_"), line, self.in_backward)
        self.waits.setdefault(place if is_own_step else self.place or place, why)

    def is_on_device(self, value: object) -> bool:
        return isinstance(value, Tensor) and value.device.type == self.trial.device.type

    def run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in ("tensor", "as_tensor", "asarray", "new_tensor"):
            lists = [each for each in (*args, *kwargs.values()) if isinstance(each, list | tuple)]
            if any(map(self.is_on_device, tree_leaves(lists))):
                self.note(name, READS)
        elif name in ("repr", "tolist") and self.is_on_device(args[0]):
            self.note(name, READS)
        before = dict(self.waits)
        returned = func(*args, **kwargs)
        # Given the number of classes, it leaves the checking of indices to a real device's kernel.
        if name == "one_hot" and [*args[1:], kwargs.get("num_classes", -1)][0] != -1:
            self.waits = before
        return returned


class _Waits(DispatchMode):
    def __init__(self, calls: _HiddenReads) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._calls = calls

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        returned = func(*args, **kwargs)
        names = (argument.name for argument in schema(func).arguments)
        given = dict(zip(names, args, strict=False)) | kwargs
        operation = schema(func).name.partition("::")[2]
        if why := self._why(operation, given, returned):
            self._calls.note("item" if operation == "_local_scalar_dense" else operation, why)
        return returned

    def _why(self, operation: str, given: dict[str, Any], returned: Any) -> str | None:
        on_device = self._calls.is_on_device
        if operation in ("_to_copy", "copy_"):
            source = given.get("src", given["self"])
            leaves = on_device(source) and returned.device.type == "cpu" and source.numel()
            return READS if leaves and not given.get("non_blocking") else None
        if operation in ("index", "index_put", "index_put_", "_index_put_impl_"):
            masked = any(on_device(each) and each.dtype in _MASKS for each in given["indices"])
            return SIZES if masked and not self._is_masked_fill(given) else None
        if operation == "repeat_interleave":
            is_sized = given.get("output_size") is not None
            return SIZES if on_device(given["repeats"]) and not is_sized else None
        if operation in ("masked_fill", "masked_fill_", "index_fill", "index_fill_"):
            return READS if on_device(given["value"]) else None
        if operation == "normal":
            return VERIFIES if on_device(given.get("std")) else None
        why = _WHY.get(operation)
        return why if why and any(map(on_device, given.values())) else None

    def _is_masked_fill(self, given: dict[str, Any]) -> bool:
        """As torch runs `x[mask] = 0`. It leaves that number on the CPU for CUDA, not for sim."""
        values, indices = given.get("values"), [i for i in given["indices"] if i is not None]
        if values is None or values.numel() != 1 or len(indices) != 1 or given.get("accumulate"):
            return False
        return bool(values.device.type != "cuda" and not values.requires_grad)


class Allocations(DispatchMode):
    """Knows what is still alive of the memory that operations have returned, whoever holds it."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operations = 0
        self._alive = weakref.WeakValueDictionary[int, UntypedStorage]()
        self._places: dict[int, Place] | None = None

    @property
    def size(self) -> int:
        return sum(storage.nbytes() for storage in self._alive.values())

    def locate_from_now(self) -> None:
        self._places = {}

    def largest_located(self) -> Place | None:
        places = self._places or {}
        alive = {key: storage.nbytes() for key, storage in self._alive.items() if key in places}
        return places[max(alive, key=alive.__getitem__)] if alive else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = func(*args, **(kwargs or {}))
        self.operations += 1
        for tensor in _tensors(returned):
            if tensor.layout != torch.strided or tensor.is_meta:
                continue
            if not has_storage(tensor):
                raise Unchecked(f"tensors on {tensor.device.type} have no memory to count")
            storage = tensor.untyped_storage()
            if (key := address(storage)) in self._alive:
                continue
            self._alive[key] = storage
            if self._places is not None:
                self._places.pop(key, None)  # The address of one that has died.
                if line := _current_line():
                    self._places[key] = Place(schema(func).name.partition("::")[2].strip("_"), line)
        return returned


class Holding(NamedTuple):
    elements: int = 0
    nodes: int = 0
    """Of the autograd graphs behind its tensors."""
    is_bounded: bool = False


def holdings_of(module: nn.Module) -> dict[str, Holding]:
    """What each buffer and plain attribute holds."""
    held = {path: vars(owner)[name] for path, owner, name in modules.attributes_of(module)}
    found = {}
    for path, value in (held | dict(module.named_buffers())).items():
        if tensors := list(_held_in(value)):
            nodes = sum(1 for _ in nodes_behind(tensors, set()))
            is_bounded = isinstance(value, deque) and value.maxlen is not None
            found[path] = Holding(sum(tensor.numel() for tensor in tensors), nodes, is_bounded)
    return found


def _held_in(value: object) -> Iterator[Tensor]:
    if not isinstance(value, int | float | str | None):
        for leaf in trees.flatten(value, "").values():
            yield from _tensors(leaf)  # torch's own walk also opens a deque.


def _tensors(value: object) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def _current_line() -> str:
    """The module's own, and never that of the test which runs the check."""
    stack = traceback.walk_stack(inspect.currentframe())
    callers = (Trial.__module__, runs.__name__)
    return own_line(
        itertools.takewhile(lambda f: f[0].f_globals.get("__name__") not in callers, stack)
    )
