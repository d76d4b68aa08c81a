"""Whether tensors are on the device, and in the dtype, that was asked for."""

from collections.abc import Mapping

import torch
from torch import Tensor

from modtests.devices.dtypes import dtype_name
from modtests.engine.building.draws import like
from modtests.engine.building.modules import tensors_of
from modtests.engine.diagnosis import experiments
from modtests.engine.faults import WRONG_DTYPE, Advisory, Fault
from modtests.engine.trials.runs import Values
from modtests.engine.trials.trial import Trial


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
                f"expected {dtype_name(wanted[1])} on {wanted[0]}.",
                cure,
                cause,
            )


def require_outputs_placed(trial: Trial, outputs: Values, wide: Values | None = None) -> None:
    """Outputs lie on the trial's device and have its dtype; `wide` gives that of integers."""
    for name, output in outputs.items():
        if not isinstance(output, Tensor):
            continue
        model = wide[name] if wide else output
        dtype = like(trial.dtype, model)
        if output.device != trial.device and (trial.case.reference or output.ndim):
            symptom = f"{name} is on {output.device}, expected {trial.device}."
            raise Fault(symptom, "Create it with device=x.device.", "device")
        if output.device != trial.device:
            trial.excuse("A 0-dim output lies on the CPU, where it mixes with any device.")
        if output.dtype != dtype and output.dtype != torch.complex32:
            if trial.case.reference or _is_given_dtype(trial):
                raise _wrong_dtype(trial, name, output, dtype)
            trial.excuse("No input or weight has this dtype, so an output need not have it.")


def _is_given_dtype(trial: Trial) -> bool:
    """A module without weights that takes only integers cannot know it."""
    given = (*trial.inputs().tensors().values(), *tensors_of(trial.build()).values())
    return any(each.dtype.to_real() == trial.dtype.to_real() for each in given)


def _wrong_dtype(trial: Trial, name: str, output: Tensor, expected: torch.dtype) -> Fault:
    message = f"{name} is {dtype_name(output.dtype)}, expected {dtype_name(expected)}."
    cast = "Cast the result back with .to(x.dtype)"
    if trial.case.reference:
        return Fault(message, f"{cast}.", WRONG_DTYPE)
    if operation := experiments.source_of_promotion(trial, name):
        cure = "Create that tensor with dtype=x.dtype, or cast the result back."
        # A wider scalar, as a loss is, widens no tensor that it meets.
        is_harmless = not output.ndim and output.dtype.itemsize > expected.itemsize
        return (Advisory if is_harmless else Fault)(message, cure, WRONG_DTYPE, source=operation)
    return Advisory(message, f"{cast}, unless callers expect this.", WRONG_DTYPE)
