"""A record of the operations in a call. It is slow, and made only to explain a fault."""

import contextlib
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.overrides import TorchFunctionMode

from modtests.engine.building import trees
from modtests.engine.building.draws import Inputs, is_inexact
from modtests.engine.building.modules import dense
from modtests.engine.lines import own_line
from modtests.engine.trials.runs import outputs_of
from modtests.engine.trials.trial import Trial
from modtests.subjects import function_behind
from modtests.torch_internals import version


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    line: str
    operands: list[Tensor]
    results: list[Tensor]
    values: list[Tensor]
    """Copies of the results, which later operations may overwrite."""
    written: list[Tensor]
    returned_float: bool
    loses_gradient: bool
    """An operand has a gradient, and no result has."""

    @property
    def only_allocates(self) -> bool:
        return self.name.endswith("_like") or self.name.startswith(("new_", "empty", "zeros"))

    @property
    def contents(self) -> list[Tensor]:
        """Its values; but new memory as it is now, since a kernel fills that out of sight."""
        return [dense(each) for each in self.results] if self.only_allocates else self.values

    @property
    def cuts_graph(self) -> bool:
        """By detach(), item() or no_grad, or by being inside a custom Function."""
        lost = self.returned_float or any(map(is_inexact, self.results))
        return lost and self.loses_gradient and not self.only_allocates


class Trace(TorchFunctionMode):
    """Records what `Trial.call` runs inside the block."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def __enter__(self) -> Self:
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def first(self, test: Callable[[Operation], object]) -> Operation | None:
        return next((operation for operation in self.operations if test(operation)), None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        stack = list(traceback.walk_stack(inspect.currentframe()))
        frames = list(itertools.takewhile(lambda f: f[0].f_code is not Trial.call.__code__, stack))
        if len(frames) == len(stack):
            return func(*args, **kwargs)
        operands = list(trees.tensors_in((args, kwargs)).values())
        versions = [version(tensor) for tensor in operands]
        returned = func(*args, **kwargs)
        results = list(trees.tensors_in(returned).values())
        name = getattr(func, "__name__", "")
        operation = Operation(
            getattr(func.__self__, "__name__", name) if name == "__get__" else name.strip("_"),
            own_line(frames),
            operands,
            results,
            [dense(tensor).clone() for tensor in results],
            [t for t, before in zip(operands, versions, strict=True) if version(t) != before],
            isinstance(returned, float) or name in ("tolist", "numpy"),
            any(t.requires_grad for t in operands) and not any(t.requires_grad for t in results),
        )
        self.operations.append(operation)
        return returned


def trace(trial: Trial, variant: int = 0, inputs: Inputs | None = None) -> Trace:
    module, inputs = trial.build(), inputs or trial.inputs()
    with Trace() as record:
        trial.call(module, inputs, variant)
    return record


def names_called(trial: Trial) -> set[str]:
    """Of torch's functions and classes that a call uses, as far as it gets."""
    names: set[str] = set()

    class Naming(TorchFunctionMode):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            names.add(getattr(func, "__name__", ""))
            return func(*args, **kwargs or {})

    with contextlib.suppress(Exception):
        module, inputs = trial.build(), trial.inputs()
        names.update(kind.__name__ for each in module.modules() for kind in type(each).__mro__)
        with Naming():
            trial.call(module, inputs)
    return names


def narrowest_dtype(trial: Trial) -> torch.dtype:
    """The least precise floating dtype of any intermediate result."""
    values = (v for operation in trace(trial).operations for v in operation.values)
    dtypes = {value.dtype.to_real() for value in values if is_inexact(value)} | {trial.dtype}
    dtypes |= {torch.float32} if hides_float32(trial) else set()
    return max((d for d in dtypes if d.itemsize > 1), key=lambda dtype: torch.finfo(dtype).eps)


def hides_float32(trial: Trial) -> bool:
    """Whether a function, given float64, computes in float32. No trace looks inside a kernel.

    Its results then have more digits than a step function's, and either no more than float32's,
    or none that follow a change of the inputs which float32 cannot hold.
    """
    if trial.dtype != torch.float64 or function_behind(trial.case.factory) is None:
        return False

    def results(shift: float) -> Tensor:
        def shifted(name: str, tensor: Tensor) -> Tensor:
            if name not in trial.drawn.varying or tensor.is_complex():
                return tensor
            steps = torch.arange(tensor.numel(), dtype=torch.float64).reshape(tensor.shape) % 3 + 1
            return tensor.float().double() * (1 + shift * steps)

        changed = trial.with_each_input(shifted)
        outputs = trees.tensors_in(outputs_of(changed, changed.build())).values()
        values = [dense(t).flatten() for t in outputs if t.dtype == torch.float64]
        return torch.cat([*values, torch.zeros(0, dtype=torch.float64)]).nan_to_num(0, 0, 0)

    rounded, nudged = results(0), results(2**-30)
    if torch.equal(nudged, nudged.half().double()) or torch.equal(rounded, results(2**-16)):
        return False
    return torch.equal(nudged, nudged.float().double()) or torch.equal(nudged, rounded)


def nodes_behind(tensors: list[Tensor], seen: set[Node]) -> Iterator[Node]:
    """The autograd nodes that lead to these tensors and are not yet in `seen`, which grows."""
    waiting = [tensor.grad_fn for tensor in tensors]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += [parent for parent, _ in node.next_functions]
