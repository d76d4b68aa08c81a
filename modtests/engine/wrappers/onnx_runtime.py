"""An exported program, translated to ONNX and run by ONNX Runtime on the CPU."""

import importlib
import importlib.util
from typing import Any

import torch
from torch import Tensor

from modtests.engine.wrappers.programs import Runner

PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def missing() -> list[str]:
    return [name for name in PACKAGES if importlib.util.find_spec(name) is None]


def load(program: Any) -> Runner:
    runtime = importlib.import_module("onnxruntime")
    runtime.disable_telemetry_events()
    translated = torch.onnx.export(program, dynamo=True, verbose=False)
    assert translated is not None
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = translated.model_proto.SerializeToString()
    session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names, guarded = [each.name for each in session.get_inputs()], program.module()

    def run(tensors: list[Tensor]) -> list[Tensor]:
        # ONNX keeps none of the conditions on sizes under which the program holds.
        guarded(tensors)
        arrays = (tensor.numpy(force=True) for tensor in tensors)
        return [torch.tensor(x) for x in session.run(None, dict(zip(names, arrays, strict=True)))]

    return run
