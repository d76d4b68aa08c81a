"""The ends of scripts: what a right module does, and this one does not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from modtests.engine.building import modules, trees
from modtests.engine.building.draws import is_inexact, like
from modtests.engine.diagnosis.tracing import narrowest_dtype
from modtests.engine.faults import NOT_FINITE, WRONG_DTYPE, Advisory, Fault, Mismatch
from modtests.engine.numbers.compare import Comparison
from modtests.engine.numbers.oracle import Reference, WideRun, snapshot
from modtests.engine.numbers.tolerance import Noise, Rounding, from_exact_inputs
from modtests.engine.trials import runs
from modtests.engine.trials.runs import GRADIENT, STATE, Values
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import calls, layouts, values
from modtests.engine.variations.conditions import CALL, VALUES, sizes_in
from modtests.scripts.draft import Draft
from modtests.scripts.execution import Scope, floating, paths_in, run, scripted

Lines = list[str]

_NOISE_ELEMENTS = 2**18
"""Large tensors get fewer samples of rounding noise. The room in a script's tolerance covers it."""

_GRADCHECK_ELEMENTS = 2000
"""gradcheck calls the module twice for each."""


@dataclass
class Claims:
    """Candidates for a script. Only running one tells whether it shows the fault."""

    draft: Draft
    fault: Fault
    check: str

    def __iter__(self) -> Iterator[Lines]:
        draft, fault = self.draft, self.fault
        if fault.error:
            yield [*draft.start(), *draft.forward()]
        returned = run(draft, [*draft.start(), *draft.forward()])["output"]
        self._paths, self._floating = paths_in(returned), floating(returned)
        self._outputs = trees.tensors_in(returned, "output")
        is_write = bool(fault.subject) and fault.allowed is None
        in_backward = fault.error or fault.subject.startswith(GRADIENT) or fault.cause == NOT_FINITE
        if in_backward or is_write or (draft.full and draft.has_history):
            draft.ends = {path: x for path, x in self._floating.items() if x.requires_grad}
            draft.only_end = self._paths.get(draft.call.removeprefix(calls.FROM))
        if fault.error:
            yield self._pass()
        elif fault.cause == layouts.WRITES_IN_BACKWARD:
            yield from self._untouched()
        elif fault.cause == NOT_FINITE:
            yield from self._finite()
        elif is_write:
            yield from self._in_bounds()
        elif fault.subject:
            yield from self._close()
        elif self.check in ("grad", "gradgrad"):
            yield from self._differences()
        else:
            draft.ends = {}
            yield from ([*self._pass(), claim] for claim in self._of_outputs())
            yield from self._digits_kept()

    def _pass(self, twin: str | None = None) -> Lines:
        draft, is_state = self.draft, self.fault.subject.startswith(STATE)
        backward = draft.backward() if draft.ends else ()
        return [*draft.start(twin), *draft.forward(second_call=not is_state), *backward]

    def _expression(self, name: str, twin: bool = False) -> str:
        """For a result, by its name in findings."""
        tensor = name.removeprefix(GRADIENT).removeprefix(STATE)
        if name in self._paths:
            return ("expected" if twin else "output") + self._paths[name]
        if tensor in self.draft.variables:
            return f"{self.draft.variables[tensor]}{'_twin' * twin}.grad"
        member = self.draft.member("twin" if twin else "module", tensor)
        return member + ".grad" * name.startswith(GRADIENT)

    @cached_property
    def _start(self) -> Scope:
        return run(self.draft, self.draft.start())

    @cached_property
    def _trial(self) -> Trial:
        return scripted(self.draft, self._start, [*self._floating])

    @cached_property
    def _end(self) -> Scope:
        return run(self.draft, self._pass())

    def _reference(self, trial: Trial) -> Reference:
        owner = self._start["twin" if self.draft.call == calls.RESUMED else "module"]
        return Reference(trial, snapshot(owner), self._end["output"])

    @property
    def _wide(self) -> str:
        trial = self.draft.trial
        cast = ".to(torch.complex128)" if trial.dtype.is_complex else ".double()"
        return ".cpu()" * (trial.device.type != "cpu") + cast

    def _close(self) -> Iterator[Lines]:
        """By a plain call, by the module in float64, or by one number that the reference gives."""
        draft, name, trial = self.draft, self.fault.subject, self._trial
        mine, is_gradient = self._expression(name), name.startswith(GRADIENT)
        actual = eval(mine, self._end)
        if actual is None:
            arrives = (
                f"{mine} is not None"
                if draft.ends
                else f"output{next(iter(self._floating))}.requires_grad"
            )
            yield [*self._pass(), f'assert {arrives}, "No gradient arrives."']
            return
        reference = self._reference(trial) if trial.case.reference else None
        exact = reference and reference.exact
        noise: Noise = reference.noise if reference and exact else WideRun(trial).noise
        if draft.values == values.OFFSET and exact and name in self._paths:
            noise = from_exact_inputs(noise)
        others = draft.variation.keys() - {VALUES, *sizes_in(draft.variation)}
        is_wide = trial.device.type == "cpu" and trial.dtype.to_real() == torch.float64
        # Noise follows the layout and the dtype, so a twin would draw other noise.
        casts = [""] * bool(others and (not draft.is_random or others == {CALL}))
        casts += [self._wide] * (not (is_wide or draft.is_random or draft.has_history))
        for cast in [""] * (not draft.is_random) if draft.tool else casts:
            lines, theirs = (
                [*self._pass(cast), *draft.twins_call(cast, is_gradient)],
                self._expression(name, True),
            )
            try:
                expected = eval(theirs, run(draft, lines))
            except Exception:  # The module may refuse to be copied, or to run in float64.
                continue
            if miss := _miss(trial, name, actual, expected, noise, rounded=1 if cast else 2):
                at, error, widest = miss.at, miss.error, miss.widest
                own = cast if is_inexact(actual) else ".cpu()" * ("cpu" in cast)
                at, allowed = ("", widest) if widest < error else (at, miss.allowed)
                yield [*lines, _assert_close(mine + at + own, theirs + at, allowed, error)]
        if not exact or (reference and reference.has_observed):
            return  # A number that was read from a wrong output may not hold for the right one.
        if miss := _miss(trial, name, actual, exact.values.get(name), noise):
            number = draft.source.write(miss.expected)
            claim = _assert_close(f"{mine}{miss.at}.item()", "expected", miss.allowed, miss.error)
            yield [*self._pass(), f"expected = {number}  # By the formula, in float64.", claim]

    def _of_outputs(self) -> Iterator[str]:
        """Their dtypes, their dimensions, and the NaN that they must pass on."""
        draft, trial = self.draft, self._trial
        exact = self._reference(trial).exact if trial.case.reference else None
        for name, output in self._outputs.items():
            x, wanted = self._expression(name), exact.outputs.get(name) if exact else None
            if self.fault.cause == WRONG_DTYPE:
                dtype = like(trial.dtype, output if wanted is None else wanted)
                yield f'assert {x}.dtype == {dtype}, f"The dtype is {{{x}.dtype}}."'
            elif wanted is not None and wanted.shape != output.shape:
                yield f'assert {x}.shape == {tuple(wanted.shape)}, f"The shape is {{{x}.shape}}."'
            elif wanted is not None and draft.values == values.NAN:
                for index in self._depending_on_nan(name, wanted, output)[:1]:
                    yield f'assert {x}{_at(index)}.isnan(), "The NaN is lost."'
            elif 1 in sizes_in(draft.variation).values():
                rank = runs.plain(draft.base).outputs[name].ndim
                yield f'assert {x}.ndim == {rank}, f"A dimension is lost: {{{x}.shape}}."'

    def _depending_on_nan(self, name: str, wanted: Tensor, output: Tensor) -> list[list[int]]:
        def given(number: float) -> Any:
            trial = self._trial.with_each_input(lambda _, x: x.masked_fill(x.isnan(), number))
            exact = self._reference(trial).exact
            return exact and exact.outputs[name]

        lost = wanted.isnan() & ~modules.dense(output).isnan()
        lost &= ~torch.isclose(given(100.0), given(-100.0), equal_nan=True)
        return lost.nonzero()[:1].tolist()

    def _finite(self) -> Iterator[Lines]:
        draft, ends = self.draft, self.draft.ends
        draft.ends = {}
        for path in self._floating:
            yield [*self._pass(), f'assert not output{path}.isnan().any(), "The output has NaN."']
        draft.ends = ends
        for name in (*draft.trial.drawn.varying, *modules.trainable(self._end["module"])):
            x = self._expression(GRADIENT + name)
            if not modules.is_finite(eval(x, self._end)):
                yield [*self._pass(), f'assert {x}.isfinite().all(), "The gradient is not finite."']

    def _digits_kept(self) -> Iterator[Lines]:
        draft = self.draft
        if isinstance(self.fault, Advisory) and draft.trial.dtype.itemsize == 2:
            for path in self._floating if not (draft.is_random or self.fault.cause) else ():
                wide = f"expected{path}"
                yield [
                    *self._pass(self._wide),
                    *draft.twins_call(self._wide, backward=False),
                    f"error = (output{path}{self._wide} - {wide}).abs()",
                    f"size = {wide}.abs() + {wide}.square().mean().sqrt()",
                    "share = (error > 0.1 * size).double().mean()",
                    'assert share < 0.05, f"{share:.0%} of the output has no right digit."',
                ]

    def _untouched(self) -> Iterator[Lines]:
        draft, name = self.draft, self.fault.subject
        *lines, backward = self._pass()
        for x in (
            draft.passed[each] for each in ([name] if name in draft.variables else draft.gradients)
        ):
            claim = f'assert {x}.allclose(before, 0, 0, equal_nan=True), "Backward wrote into it."'
            yield [*lines, f"before = {x}.detach().clone()", backward, claim]

    def _in_bounds(self) -> Iterator[Lines]:
        self.draft.guarded = True
        lines = self._pass()
        for memory, count in self.draft.memories.values():
            claim = f'assert (~{memory}.isnan()).sum() <= {count}, "It wrote outside the tensor."'
            yield [*lines, claim]

    def _differences(self) -> Iterator[Lines]:
        draft, module = self.draft, self._start["module"]
        varying, weights = draft.trial.drawn.varying, modules.trainable(module)
        size = sum(
            x.numel() for x in (*varying.values(), *weights.values(), *self._floating.values())
        )
        if size > _GRADCHECK_ELEMENTS or narrowest_dtype(draft.trial).to_real() != torch.float64:
            return
        leaves = [f"{draft.variables[name]}.requires_grad_()" for name in varying]
        leaves += [draft.member("module", name) for name in weights]
        ends = [f"output{path}" for path, x in self._floating.items() if x.requires_grad]
        body = [*draft.seeded(), f"output = {draft.called('module')}", f"return {', '.join(ends)}"]
        yield [
            *draft.start(),
            "\ndef call(*_):  # gradcheck changes these tensors in place.",
            *(f"    {line}" for line in body),
            f"\ntorch.autograd.{self.check}check(call, [{', '.join(leaves)}])",
        ]


@dataclass(frozen=True, slots=True)
class _Miss:
    """The worst element. `widest` is the error allowed in any: infinite if one is undefined."""

    at: str
    expected: complex
    error: float
    allowed: float
    widest: float


def _miss(
    trial: Trial,
    name: str,
    actual: Tensor,
    expected: object,
    noise: Noise,
    rounded: int = 1,
) -> _Miss | None:
    """By the rule that found the fault, so that a right module passes the script."""
    if not isinstance(expected, Tensor) or expected.shape != actual.shape:
        return None
    got, wanted = modules.dense(actual), modules.dense(expected)
    undefined = wanted.isnan()
    got, wanted = got.masked_fill(undefined, 0), wanted.masked_fill(undefined, 0)
    size = sum(x.numel() for x in (got, *trial.drawn.inputs.tensors().values()))
    samples = iter(range(2 + _NOISE_ELEMENTS // size))

    def few(rounding: Rounding) -> Values:
        return {} if next(samples, None) is None else noise(rounding)

    try:
        Comparison(trial, "", rounded=rounded).require({name: got}, {name: wanted}, few)
    except Mismatch as mismatch:
        allowed, index = mismatch.allowed, mismatch.index
        assert allowed is not None
        number = wanted[index].item()
        error = abs(got[index].item() - number)
        huge = wanted.isfinite() & (
            wanted.to(torch.complex128).abs() > torch.finfo(trial.dtype).max
        )
        widest = math.inf if (undefined | huge).any() else float(allowed.max())
        error = math.inf if math.isnan(error) else error
        return _Miss(_at([*index]), number, error, float(allowed[index]), widest)
    return None


def _assert_close(actual: str, expected: str, allowed: float, error: float) -> str:
    """With room on both sides, since another machine rounds in another way."""
    limit = min(10 * allowed, math.sqrt(allowed * error)) if allowed else 0
    return f"torch.testing.assert_close({actual}, {expected}, rtol=0, atol={limit:.2g})"


def _at(index: list[int]) -> str:
    return str(index) if index else ""
