"""A module as a program of torch.export, held against plain calls on other inputs and sizes."""

import contextlib
import io
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from modtests.engine.building import trees
from modtests.engine.building.draws import Inputs
from modtests.engine.building.modules import identical
from modtests.engine.faults import Mismatch, Remark, Unchecked
from modtests.engine.numbers import oracle
from modtests.engine.numbers.compare import Comparison
from modtests.engine.trials import runs
from modtests.engine.trials.domains import unbounded
from modtests.engine.trials.trial import Trial
from modtests.engine.variations.conditions import VALUES, Variation, phrase
from modtests.engine.variations.sizes import FreeSize, free_sizes, resized
from modtests.engine.wrappers.calls import on_tensors, plain_outputs, require_plain, through
from modtests.torch_internals import TRACE_LOGGER
from modtests_ci.records.bulk import without_gc

Runner = Callable[[list[Tensor]], list[Tensor]]
Runtime = Callable[[Any], Runner]
"""Makes an `ExportedProgram` ready to be called."""

PEAKS = (-32, 32, -128, 128)
"""Past where a sigmoid saturates in float32, and past where exp() overflows."""


@dataclass(eq=False)
class Refusal(Exception):
    """The tool raised an error, on a call that the module takes."""

    error: Exception
    when: str = ""
    """Empty for the case's own call."""
    is_promised: bool = True
    """False at a size that nobody declared; and at a smaller one, as export assumes none is 1."""


def in_torch(program: Any) -> Runner:
    module = program.module()
    held = (*program.state_dict.values(), *program.constants.values())
    start = [(each.detach(), each.detach().clone()) for each in held if isinstance(each, Tensor)]
    generators = [(each, each.get_state()) for each in held if isinstance(each, torch.Generator)]

    def run(tensors: list[Tensor]) -> list[Tensor]:
        """Each call finds the state of a new module, as the plain one does."""
        for generator, state in generators:
            generator.set_state(state)
        for tensor, value in start:
            if not identical(tensor, value):
                tensor.copy_(value)
        return list(module(tensors))

    return run


def require_same(
    comparison: Comparison,
    runtime: Runtime,
    plain: Callable[[Trial], runs.Run] = plain_outputs,
    rebuilds: bool = True,
) -> list[Refusal]:
    """Raise a fault for wrong values, and a `Refusal` of the case's own call. Return the others.

    Unless it `rebuilds`, the sizes that the module is built for stay as they are.
    """
    trial, refusals = comparison.trial, []
    if not require_plain(trial, plain_outputs).outputs:
        raise Unchecked("it returns no tensor")
    programs = _Programs(trial, runtime)
    for call in (each for each in _calls(trial) if rebuilds or not each.built_for):
        try:
            plain_outputs(call.trial)
        except Exception:  # That is for `sizes` and `values` to report.
            continue
        when = f"{comparison.when}, {call.when}".removesuffix(", ")
        theirs = replace(comparison, trial=call.trial, when=when, cancels=VALUES in call.conditions)
        try:
            oracle.require_same(theirs, partial(programs.run, call), plain)
        except Mismatch as mismatch:
            raise mismatch.but(conditions=call.conditions) from None
        except Refusal as refusal:
            if not call.when:
                raise
            refusals.append(Refusal(refusal.error, call.when, call.is_promised))
    return refusals


@dataclass(frozen=True)
class _Call:
    trial: Trial
    when: str = ""
    is_promised: bool = True
    conditions: Variation = field(default_factory=dict)
    built_for: str = ""
    """The size, if any, for which the module is built anew."""


def _calls(trial: Trial) -> Iterator[_Call]:
    yield _Call(trial)
    yield _Call(replace(trial, draw=1), "on other inputs than it was exported with")
    for name, free in free_sizes(trial.declared).items():
        for size in _other_sizes(free):
            with contextlib.suppress(Exception):
                yield _Call(
                    resized(trial, {name: size}),
                    phrase({name: size}).replace("With", "with", 1),
                    is_promised=bool(free.dim) and size > free.own,
                    conditions={name: size},
                    built_for=name if free.is_argument else "",
                )
    if wide := unbounded(trial.declared):
        for peak in PEAKS:
            scaled = trial.with_each_input(lambda n, x: _scaled(x, peak) if n in wide else x)  # noqa: B023
            yield _Call(scaled, f"on inputs as large as {abs(peak)}", conditions={VALUES: "scaled"})


def _other_sizes(free: FreeSize) -> list[int]:
    """A size that the module is built for costs an export of its own, and so gets one."""
    wanted = (free.own + 1, free.own - 1, 2 * free.own + 3, 33, 1)
    sizes = [size for size in dict.fromkeys(map(free.near, wanted)) if size != free.own]
    return sizes[:1] if free.is_argument else sizes


def _scaled(tensor: Tensor, peak: int) -> Tensor:
    """The element that is furthest from 0 becomes `peak`."""
    finite = tensor.nan_to_num(0, 0, 0).flatten()
    return tensor * (peak / finite[finite.abs().argmax()]) if finite.any() else tensor


@dataclass
class _Programs:
    """One program serves all calls that differ only in their tensors' values and free sizes."""

    trial: Trial
    runtime: Runtime
    _made: dict[object, Callable[[Inputs], dict[str, Tensor]] | Exception] = field(
        default_factory=dict
    )

    def __post_init__(self) -> None:
        free = [each for each in free_sizes(self.trial.declared).values() if not each.is_argument]
        self._places = {place for each in free for place in each.places}
        # Export fixes any size that is 1 in its example.
        self._example = resized(self.trial, {e.name: e.near(2) for e in free if e.own == 1})

    def run(self, call: _Call, trial: Trial) -> runs.Run:
        """`trial` is the call's own, perhaps with its noise pinned."""
        with quiet():
            try:
                try:
                    outputs = self._outputs(call, trial, free=True)
                except Exception:
                    if call.when and not self._is_like_the_case(trial):
                        raise
                    outputs = self._outputs(call, trial, free=False)
            except Remark:
                raise
            except Exception as error:
                raise Refusal(error) from None
        return runs.Run(plain_outputs(trial).returned, outputs, {}, {})

    def _is_like_the_case(self, trial: Trial) -> bool:
        return self._fixed(trial, free=False) == self._fixed(self.trial, free=False)

    def _outputs(self, call: _Call, trial: Trial, free: bool) -> dict[str, Tensor]:
        example = self._example if free else self.trial
        if call.built_for or self._fixed(example, free) != self._fixed(trial, free):
            example, free = call.trial, False
        places = frozenset(self._places if free else ())
        key = call.built_for, places, self._fixed(example, free)
        if key not in self._made:
            try:
                self._made[key] = _export(example, places, self.runtime)
            except Exception as error:
                self._made[key] = error
        program = self._made[key]
        if isinstance(program, Exception):
            raise program
        try:
            outputs: dict[str, Tensor] = through(trial, trial.build(), program, trial.inputs())
        except Exception as error:
            raise error.with_traceback(None) from None  # No line of it is the user's.
        return outputs

    def _fixed(self, trial: Trial, free: bool) -> tuple[object, ...]:
        """What a program takes for granted: plain arguments, and the sizes that are not free."""
        inputs = trial.drawn.inputs
        leaves = trees.flatten((inputs.args, inputs.kwargs), "").items()
        plain = ((name, x) for name, x in leaves if isinstance(x, int | float | str | None))
        sizes = (
            (name, axis, size)
            for name, tensor in inputs.tensors().items()
            for axis, size in enumerate(() if tensor.is_nested else tensor.shape)
            if not (free and (name, axis) in self._places)
        )
        return (*plain, *sizes, *trial.once("weight shapes", partial(_weight_shapes, trial)))


def _weight_shapes(trial: Trial) -> list[tuple[int, ...]]:
    """A lazy module takes them from its first input."""
    module = trial.build()
    return [tuple(each.shape) for each in (*module.parameters(), *module.buffers())]


@without_gc()
def _export(
    trial: Trial, places: frozenset[tuple[str, int]], runtime: Runtime
) -> Callable[[Inputs], dict[str, Tensor]]:
    module, inputs = trial.build(), trial.inputs()
    tensors = inputs.tensors()
    names: list[str] = []

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module, self.training = module, module.training

        def forward(self, given: list[Tensor]) -> list[Tensor]:
            outputs = on_tensors(trial, self.module, inputs, dict(zip(tensors, given, strict=True)))
            names[:] = outputs
            return list(outputs.values())

    shapes = [{a: torch.export.Dim.AUTO for n, a in places if n == name} for name in tensors]

    def export(_: Inputs) -> Any:
        example = ([*tensors.values()],)
        return torch.export.export(Flat(), example, dynamic_shapes=(shapes,) if places else None)

    run = runtime(through(trial, module, export, inputs))
    return lambda given: dict(zip(names, run([*given.tensors().values()]), strict=True))


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """An exporter logs pages, and prints its graph if it gives up. Its error says enough."""
    with contextlib.redirect_stderr(io.StringIO()), contextlib.ExitStack() as undo:
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        trace = logging.getLogger(TRACE_LOGGER)
        undo.callback(setattr, trace, "disabled", trace.disabled)
        trace.disabled = True
        yield
