"""The module means the same once it is exported, mapped or turned into generated code."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import nn

from modtests.case import Case
from modtests.engine.toolkit import (
    Advisory,
    Comparison,
    Remark,
    Trial,
    Unchecked,
    check,
    compiler,
    cure_for,
    is_plain_cpu,
    is_real,
    mapping,
    onnx_runtime,
    oracle,
    plain_outputs,
    programs,
    require_plain,
    runs,
)

_SIMPLEST = Case(nn.Tanh, inputs=[(2, 2)])
"""A tool that fails on this has no quarrel with the module."""

_FOR_EXPORT = {
    r"data.dependent|DataDependent": (
        "Replace a branch on a tensor's value with torch.where() or torch.cond(), and let no "
        "value decide a size."
    ),
    r"no fake impl|UnsupportedOperator|data pointer": (
        "Make that step a custom operator with a fake kernel: see torch.library.register_fake()."
    ),
    r"numpy\(\)": "Do that step with torch's operations, and not in NumPy.",
    r"attributes? .* (assigned|mutated)|Mutating module attribute": (
        "Keep that state in a buffer, and write into it in place."
    ),
    "": "Write the step that it names in another way, if the module is to be exported.",
}


@check(
    on=is_real,
    needs=("compile",),
    dtypes="one",
    mode="one",
    cost="dear",
    wraps=True,
    echoes=("forward", "compile"),
)
def inductor(trial: Trial) -> None:
    """The kernels that torch.compile generates give the outputs and gradients of eager mode."""
    require_plain(trial)

    def run(each: Trial) -> runs.Run:
        with contextlib.suppress(Exception):
            return compiler.run(each, "inductor", whole=True)
        try:
            made = compiler.run(each, "inductor", whole=False)
        except Exception as error:
            _require_tool(trial, "inductor", partial(compiler.run, backend="inductor", whole=True))
            cure = "Put the step that it names under torch.compiler.disable."
            raise Advisory("Inductor refuses it", cure, error=error) from error
        trial.leave_out("what a graph break leaves to eager mode")
        return made

    cure = (
        "Unless `compile` fails too, the generated code is wrong. Correct a custom operator's "
        "fake, or put that step under torch.compiler.disable."
    )
    oracle.require_same(Comparison(trial, "Under inductor", cure), run)


@check(
    on=is_real,
    needs=("compile",),
    dtypes="one",
    mode="deployed",
    cost="dear",
    wraps=True,
    echoes=("forward", "sizes", "compile"),
)
def export(trial: Trial) -> None:
    """The program of torch.export gives the same outputs, on other inputs and sizes too."""
    cure = "Look for a branch on is_exporting() or on a size of 1, and for a value that is kept."
    try:
        refusals = programs.require_same(Comparison(trial, "Exported", cure), programs.in_torch)
    except programs.Refusal as refusal:
        _require_tool(trial, "torch.export", _exports)
        cure = cure_for(refusal.error, _FOR_EXPORT)
        raise Advisory("torch.export refuses it", cure, error=refusal.error) from refusal.error
    _leave_out([each for each in refusals if not each.is_promised], trial)
    if promised := next((each for each in refusals if each.is_promised), None):
        cure = (
            "Write x.shape[0] for len(x), and neither loop nor branch on a size; or narrow the Dim."
        )
        raise Advisory(f"Exported, it refuses a call {promised.when}", cure, error=promised.error)


def _exports(trial: Trial) -> None:
    programs.require_same(Comparison(trial, ""), programs.in_torch)


@check(
    on=is_plain_cpu,
    needs=("compile",),
    dtypes="one",
    mode="deployed",
    cost="dear",
    wraps=True,
    echoes=("forward", "export"),
)
def onnx(trial: Trial) -> None:
    """Exported to ONNX, it gives the same outputs in ONNX Runtime."""
    if missing := onnx_runtime.missing():
        raise Unchecked(f"it needs `pip install {' '.join(missing)}`")
    require_plain(trial, plain_outputs)
    if trial.is_random:
        raise Unchecked("ONNX Runtime draws other random numbers than torch")
    cure = (
        "Unless `export` fails too, an operation is translated wrongly. Write that step with "
        "simpler ones, or pass a custom_translation_table to torch.onnx.export."
    )
    try:
        comparison = Comparison(trial, "In ONNX Runtime", cure)
        refusals = programs.require_same(
            comparison, onnx_runtime.load, onnx_runtime.plain, rebuilds=False
        )
    except programs.Refusal as refusal:
        error: BaseException = refusal.error
        while error.__cause__:  # The exporter wraps each error in a page of advice.
            error = error.__cause__
        raise Unchecked(
            "it does not get into ONNX Runtime", error=error.with_traceback(None)
        ) from None
    _leave_out(refusals, trial)


def _leave_out(refusals: list[programs.Refusal], trial: Trial) -> None:
    if refusals:
        trial.leave_out(
            f"a call {', or '.join(each.when for each in refusals[:3])}, which is refused"
        )


@check(
    applies=mapping.applies,
    on=is_real,
    dtypes="one",
    mode="deployed",
    cost="dear",
    wraps=True,
    echoes=("forward",),
)
def vmap(trial: Trial) -> None:
    """Under torch.vmap, each call has the outputs and gradients that it has alone."""
    require_plain(trial)
    cure = "Look at the vmap rule of a custom Function or operator: it gets one more dimension."
    comparison, errors = Comparison(trial, "Under vmap", cure), []
    for mapped in mapping.choices(trial):
        try:
            return oracle.require_same(
                comparison, partial(mapping.run, mapped=mapped), mapping.plain
            )
        except Remark:
            raise
        except Exception as error:
            errors.append(error)
    raise Unchecked("vmap refuses it", error=errors[-1])


def _require_tool(trial: Trial, tool: str, use: Callable[[Trial], object]) -> None:
    try:
        use(replace(trial, case=_SIMPLEST, with_dims=None, remarks=[]))
    except Exception as error:
        cause = error.error if isinstance(error, programs.Refusal) else error
        raise Unchecked(f"{tool} does not work here, even for nn.Tanh", error=cause) from None
