"""The module means the same under autocast and torch.compile."""

import torch

from modtests.engine.toolkit import (
    Advisory,
    Comparison,
    Fault,
    Trial,
    Unchecked,
    blaming,
    check,
    compiler,
    is_real,
    lines,
    modules,
    oracle,
    runs,
)


@check(
    needs=("autocast", "bfloat16"),
    dtypes=(torch.float32,),
    mode="one",
    wraps=True,
    echoes=("forward",),
)
def autocast(trial: Trial) -> None:
    """Under autocast it runs forward and backward, and keeps bfloat16's precision."""
    if not torch.amp.is_autocast_available(trial.device.type):
        raise Unchecked(f"{trial.backend.name} has no autocast")
    oracle.under_one_noise(trial, _compare_under_autocast)


def _compare_under_autocast(trial: Trial) -> None:
    expected = runs.run(trial)
    when = "Under autocast"
    cure = "Results may be bfloat16 there: cast them where they meet, as in h.to(out.dtype)."
    with blaming(when, cure):
        actual = runs.under_autocast(trial, torch.bfloat16)
    for name, value in actual.values.items():
        if not modules.is_finite(value) and modules.is_finite(expected.values[name]):
            raise Fault(f"{when}, {name} is not finite.", _IN_FLOAT32)
    comparison = Comparison(trial, when, _IN_FLOAT32, dtype=torch.bfloat16)
    oracle.require_close(comparison, actual.outputs, expected.outputs, oracle.WideRun(trial))


_IN_FLOAT32 = "Do the sensitive step under torch.autocast(enabled=False), on float32 inputs."

_BACKEND = "aot_eager"
"""All of torch.compile but code generation, which is for the check `inductor`."""


@check(
    "compile",
    on=is_real,
    needs=("compile",),
    dtypes="one",
    mode="one",
    cost="slow",
    wraps=True,
    echoes=("forward",),
)
def compiled(trial: Trial) -> None:
    """torch.compile captures one graph, whose outputs and gradients are those of eager mode."""
    cure = "Look for side effects in forward(), and for a branch on is_compiling()."
    graph_breaks: list[Exception] = []

    def run(each: Trial) -> runs.Run:
        try:
            return compiler.run(each, _BACKEND, whole=True)
        except Exception as error:
            graph_breaks.append(error)
        with blaming("Under torch.compile", cure):
            return compiler.run(each, _BACKEND, whole=False)

    oracle.require_same(Comparison(trial, "Under torch.compile", cure), run)
    for graph_break in graph_breaks:
        stack = getattr(graph_break, "real_stack", None) or []
        frames = [frame for frame in stack if lines.is_own(frame.filename)]
        line = lines.show_line(frames[-1].filename, frames[-1].lineno) if frames else ""
        raise Advisory(
            "torch.compile cannot capture one graph",
            "Replace a branch on a tensor's value with torch.where(), and avoid item(), print() "
            "and calls that the compiler cannot follow.",
            error=graph_break,
            line=line,
        ) from graph_break
