"""A custom operator is what its registration says."""

import torch

from modtests.case import Case
from modtests.engine.toolkit import Advisory, Fault, Trial, Unchecked, check, is_real, runs
from modtests.subjects import function_behind
from modtests.torch_internals import overloads_of

_PARTS = {
    "test_schema": (
        "It writes or returns an argument otherwise than its schema says",
        "List what it writes in mutates_args, and return new tensors: clone an input or a view.",
    ),
    "test_autograd_registration": (
        "Its backward is not registered where autograd looks",
        "Use torch.library.register_autograd().",
    ),
    "test_faketensor": (
        "Its fake kernel disagrees with the real one",
        "Have the function under register_fake() give the same shape, strides, dtype and device.",
    ),
    "test_aot_dispatch_dynamic": (
        "Traced with free sizes, it differs from eager mode",
        "Keep the fake kernel and the backward to torch's operators, and let neither read a "
        "tensor's values or turn a size into an int.",
    ),
}
_NO_FAKE = "no fake impl", "UnsupportedOperatorException"


def _is_custom_operator(case: Case) -> bool:
    overloads = overloads_of(function_behind(case.factory))
    return any(each.namespace != "aten" for each in overloads)


@check(applies=_is_custom_operator, on=is_real, needs=("compile",), mode="one", traces=True)
def opcheck(trial: Trial) -> None:
    """Its schema, backward and fake kernel pass `torch.library.opcheck`."""
    operator = function_behind(trial.case.factory)
    if len(overloads_of(operator)) > 1:
        raise Unchecked("it has several overloads", "Name one, as in torch.ops.lib.op.default.")
    runs.outputs_of(trial, trial.build())
    for part, (symptom, cure) in _PARTS.items():
        inputs = trial.inputs()
        for name, tensor in inputs.tensors().items():
            tensor.requires_grad_(name in trial.drawn.varying and trial.has("autograd"))
        with trial.on_device():
            outcome: object = torch.library.opcheck(
                operator, inputs.args, inputs.kwargs, test_utils=part, raise_exception=False
            )[part]
        if not isinstance(outcome, Exception):
            continue
        if any(words in repr(outcome) for words in _NO_FAKE):
            raise Advisory(
                "It has no fake kernel, so torch.compile and torch.export refuse it.",
                "Give it one with torch.library.register_fake().",
            )
        raise Fault(f"{symptom}. opcheck's {part} raised", cure, error=outcome) from outcome
