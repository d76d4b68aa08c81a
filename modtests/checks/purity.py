"""A call changes what it should, and nothing else."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from modtests.engine.toolkit import (
    Comparison,
    Fault,
    Inputs,
    Mismatch,
    Trial,
    check,
    factories,
    maybe_deliberate,
    modules,
    oracle,
    runs,
    tracing,
    trees,
)
from modtests.inputs import Written
from modtests.torch_internals import viewed

_WRITES = "writes its input"


@check(applies=lambda case: not factories.writes_input(case), dtypes="one")
def inputs_untouched(trial: Trial) -> None:
    """A call leaves its caller's tensors, lists and dicts as they were."""
    module = trial.build()
    for gradients in (True, False):
        with torch.set_grad_enabled(gradients):
            changed = _changed_by_call(trial, module)
            if changed:
                cure = "Look for += or inplace=True applied to an argument, and work on a copy."
                if not (source := _writer(trial)):
                    cure = (
                        "Look for an assignment to an item, a field or .data, and work on a copy."
                    )
                raise Fault(f"It wrote into {', '.join(changed)}.", cure, _WRITES, source=source)


@check(applies=lambda case: factories.accepts(case.factory, "inplace"))
def check_inplace(trial: Trial) -> None:
    """`inplace=True` writes its input, with the same values and gradients; `False` does not."""
    copying, writing = (
        replace(
            trial,
            case=replace(trial.case, **factories.with_argument(trial.case, "inplace", inplace)),
        )
        for inplace in (False, True)
    )
    if changed := _changed_by_call(copying, copying.build()):
        message = f"With inplace=False it wrote into {', '.join(changed)}."
        raise Fault(message, "Pass self.inplace on.", _WRITES, source=_writer(copying))
    given: list[Inputs] = []
    results: list[Any] = []

    def in_place(each: Trial) -> runs.Run:
        twin = each.but(case=writing.case)

        def call(module: nn.Module, inputs: Inputs) -> object:
            given.append(inputs)
            results.append(twin.call(module, inputs))
            return results[-1]

        return runs.run(twin, call=call)

    cure = "Make both branches compute the same."
    oracle.require_same(Comparison(copying, "With inplace=True", cure), in_place)
    before, after = trial.inputs().tensors().values(), given[0].tensors().values()
    result = next(iter(trees.tensors_in(results[0]).values()))
    # An output that equals the input, as dropout's does in eval, needs no writing.
    untouched = all(map(modules.identical, before, after))
    needless = any(modules.identical(result, tensor) for tensor in before)
    # In a block, the flag is for an activation, which writes the result of the step before it.
    if untouched and not needless and _writes(writing) <= _writes(copying):
        raise maybe_deliberate(trial)(
            "With inplace=True it did not write its input.",
            "Pass self.inplace on, unless the argument is there only to match another signature.",
        )


@check(applies=lambda case: not case.random_in_eval, dtypes="one", mode="eval")
def deterministic_in_eval(trial: Trial) -> None:
    """In eval, the same input gives the same output, call after call."""
    module = trial.build()
    contents = modules.contents_of(module)
    first = runs.outputs_of(trial, module)
    draws = trial.draws_noise(module)
    comparison = Comparison(trial, "Called again in eval")
    try:
        # Rare noise, such as a small drop-path rate, takes many calls to show.
        for variant in range(1, 200 if draws else 2):
            comparison.require(runs.outputs_of(trial, module, variant), first)
    except Mismatch as mismatch:
        if draws:
            source = next(_random_operations(trial), None)
            cure = "Make it depend on self.training, or declare random_in_eval=True."
            raise mismatch.but(also="It draws random numbers.", cure=cure, source=source) from None
        changed = ", ".join(modules.differences(contents, modules.contents_of(module))[:3])
        cure = "Look for state outside the module, or for a generator of its own."
        cure = "Update state only if self.training." if changed else cure
        raise mismatch.but(also=f"A call changes {changed or 'hidden state'}.", cure=cure) from None


def _changed_by_call(trial: Trial, module: nn.Module) -> list[str]:
    def leaves(inputs: Inputs) -> dict[str, object]:
        return trees.flatten(inputs.args, "inputs") | trees.flatten(inputs.kwargs, "kw_inputs")

    inputs = trial.inputs()
    trial.call(module, inputs)
    before, after = leaves(trial.inputs()), leaves(inputs)
    meant = _meant_to_be_written(trial)
    return [
        name
        for name in before | after
        if not f"{name}.".startswith(meant)
        if (name in before) != (name in after)
        or (isinstance(before[name], Tensor) and not modules.identical(before[name], after[name]))
    ]


def _meant_to_be_written(trial: Trial) -> tuple[str, ...]:
    """How the paths within those arguments start."""
    specs = {f"inputs[{at}]": spec for at, spec in enumerate(trial.case.inputs)}
    specs |= {f"kw_inputs.{name}": spec for name, spec in trial.case.kw_inputs.items()}
    return tuple(
        n + step for n, spec in specs.items() if isinstance(spec, Written) for step in ".["
    )


def _writes(trial: Trial) -> int:
    return sum(bool(operation.written) for operation in tracing.trace(trial).operations)


def _writer(trial: Trial) -> tracing.Operation | None:
    module, inputs = trial.build(), trial.inputs()
    given = list(inputs.tensors().values())
    with tracing.Trace() as record:
        trial.call(module, inputs)
    return record.first(
        lambda op: any(t is x or viewed(t) is x for t in op.written for x in given),
    )


def _random_operations(trial: Trial) -> Iterator[tracing.Operation]:
    """The first operations whose results depend on the seed."""
    first = tracing.trace(trial).operations
    for variant in range(1, 32):
        pairs = zip(first, tracing.trace(trial, variant).operations, strict=False)
        yield from (a for a, b in pairs if not all(map(modules.identical, a.values, b.values)))
