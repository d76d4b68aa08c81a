"""An exported program, translated to ONNX and run by ONNX Runtime on the CPU."""

import importlib
import importlib.util
from typing import Any

import torch
from torch import Tensor

from modtests.engine.trials import runs
from modtests.engine.trials.trial import Trial
from modtests.engine.wrappers.calls import plain_outputs
from modtests.engine.wrappers.programs import Runner
from modtests.torch_internals import DispatchMode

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
        torchs = guarded([tensor.clone() for tensor in tensors])
        # It holds a complex number as a pair of real ones.
        real = (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in tensors)
        arrays = dict(zip(names, (x.numpy(force=True) for x in real), strict=True))
        outputs = zip(map(torch.tensor, session.run(None, arrays)), torchs, strict=True)
        return [torch.view_as_complex(x) if like.is_complex() else x for x, like in outputs]

    return run


def plain(trial: Trial) -> runs.Run:
    """What the runtime should give."""
    with _TiesInOrder():  # type: ignore[no-untyped-call]
        return plain_outputs(trial.but())


class _TiesInOrder(DispatchMode):
    """Among equal values, torch's topk promises no order, and ONNX's takes the first."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_topk = func is torch.ops.aten.topk.default and args[0].ndim
        return _topk(*args) if is_topk else func(*args, **kwargs or {})


def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, *_: bool) -> tuple[Tensor, ...]:
    ranked = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(each.narrow(dim, 0, k).contiguous() for each in ranked)
