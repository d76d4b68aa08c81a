"""Whether tensors are on the device, and in the dtype, that was asked for."""

from collections.abc import Mapping

import torch
from torch import Tensor

from modtests.devices.dtypes import dtype_name
from modtests.engine import diagnosis
from modtests.engine.diagnosis import WRONG_DTYPE
from modtests.engine.draws import like
from modtests.engine.faults import Advisory, Fault
from modtests.engine.runs import Values
from modtests.engine.trial import Trial


def require_placed(
    tensors: Mapping[str, Tensor],
    device: torch.device | None,
    dtype: torch.dtype | None,
    when: str,
    cure: str,
    cause: str = "",
    kind: type[Fault] = Fault,
) -> None:
    for name, tensor in tensors.items():
        wanted = (device or tensor.device, like(dtype, tensor) if dtype else tensor.dtype)
        if (tensor.device, tensor.dtype) != wanted:
            raise kind(
                f"{when}, {name} is {dtype_name(tensor.dtype)} on {tensor.device}, "
                f"expected {dtype_name(wanted[1])} on {wanted[0]}.\n{cure}",
                cause=cause,
            )


def require_outputs_placed(trial: Trial, outputs: Values, wide: Values | None = None) -> None:
    """Outputs lie on the trial's device and have its dtype; `wide` gives that of integers."""
    for name, output in outputs.items():
        if not isinstance(output, Tensor):
            continue
        model = wide[name] if wide else output
        dtype = like(trial.dtype, model)
        if output.device != trial.device and (trial.case.reference or output.ndim):
            raise Fault(
                f"{name} is on {output.device}, expected {trial.device}.\n"
                "Create it with device=x.device.",
                cause="device",
            )
        if output.dtype != dtype and output.dtype != torch.complex32:
            raise _wrong_dtype(trial, name, output.dtype, dtype)


def _wrong_dtype(trial: Trial, name: str, actual: torch.dtype, expected: torch.dtype) -> Fault:
    message = f"{name} is {dtype_name(actual)}, expected {dtype_name(expected)}."
    cast = "Cast the result back with .to(x.dtype)"
    if trial.case.reference:
        return Fault(f"{message}\n{cast}.", cause=WRONG_DTYPE)
    if operation := diagnosis.source_of_promotion(trial, name):
        cure = "Create that tensor with dtype=x.dtype, or cast the result back."
        return Fault(f"{message}{diagnosis.by(operation)}\n{cure}", cause=WRONG_DTYPE)
    return Advisory(f"{message}\n{cast}, unless callers expect this.", cause=WRONG_DTYPE)
