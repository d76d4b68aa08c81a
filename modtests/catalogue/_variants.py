"""Further cases of a class, made from its main one.

The main case runs every check. Pickling or moving a module does not depend on its input's shape,
so the others run only the checks whose answer they can change.
"""

from dataclasses import replace
from typing import Any

import torch

from modtests import COMPLEX, FLOATS, Case, Xfail
from modtests.case import Errors

WITH_COMPLEX = (*FLOATS, *COMPLEX)

VALUE_CHECKS = ("forward", "cpu_gpu_parity")
VARIED_CHECKS = ("sizes", "layouts", "values", "calls")
KERNEL_CHECKS = (
    *(*VALUE_CHECKS, "grad", "gradgrad", "non_contiguous_tensors", "memory_format"),
    *VARIED_CHECKS,
)


def variant(case: Case, *inputs: Any, **options: Any) -> Case:
    """Other options, which may lead to another kernel, in place of all those given by keyword."""
    return replace(case, kwargs=options, inputs=inputs or case.inputs, only=KERNEL_CHECKS)


def edge(case: Case, *inputs: Any, **options: Any) -> Case:
    """An unusual input (unbatched, empty, 0-dim, huge), held to the reference alone."""
    return replace(case, kwargs={**case.kwargs, **options}, inputs=inputs, only=VALUE_CHECKS)


def varied(case: Case) -> Case:
    """An edge case that may reach a kernel of its own, as an input of another rank does."""
    return replace(case, only=(*(case.only or ()), *VARIED_CHECKS))


def unvaried(case: Case) -> Case:
    """A variant whose kernel another case already takes through the checks that vary it."""
    return replace(case, only=[name for name in KERNEL_CHECKS if name not in VARIED_CHECKS])


def given(case: Case, /, *inputs: Any, **options: Any) -> Case:
    """`case` with these inputs and further constructor options."""
    return replace(case, inputs=inputs, kwargs={**case.kwargs, **options})


def called(case: Case, /, **kw_inputs: Any) -> Case:
    """`case` with further keyword inputs."""
    return replace(case, kw_inputs={**case.kw_inputs, **kw_inputs})


def unbatched(case: Case, /, *inputs: Any, **options: Any) -> Case:
    """An edge case whose inputs have no batch."""
    return replace(edge(case, *inputs, **options), batch_dim=None)


def expecting(case: Case, *faults: Xfail) -> Case:
    """`case` with further known failures."""
    return replace(case, xfail=[*case.xfail, *faults])


def known_fault(case: Case, fault: Xfail) -> Case:
    """A case that is there to show a fault of torch. One dtype is enough for that."""
    return replace(case, xfail=[fault], only=["forward"], dtypes=(torch.float32,))


def refusal(case: Case, raises: Errors, match: str, /, *inputs: Any, **options: Any) -> Case:
    """An error of the call; or, without inputs, of the constructor."""
    return Case(
        case.factory,
        case.args,
        {**case.kwargs, **options},
        inputs=inputs,
        raises=raises,
        match=match,
        dtypes=(torch.float32,),
        modes=("train",),
    )
