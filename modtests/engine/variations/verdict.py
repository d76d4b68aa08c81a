"""Holds a pass under a variation against the reference, the float64 run or the plain call."""

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from modtests.engine.faults import (
    Fault,
    Mismatch,
    Remark,
    Unchecked,
    as_fault,
)
from modtests.engine.lines import line_of
from modtests.engine.numbers import digits, oracle, placement, retrials
from modtests.engine.numbers.compare import Comparison
from modtests.engine.numbers.oracle import Reference, WideRun
from modtests.engine.numbers.tolerance import Rounding, from_exact_inputs, underflowing
from modtests.engine.quirks import amx
from modtests.engine.quirks.wide_kernels import ATTENTION, WideKernels
from modtests.engine.trials import runs
from modtests.engine.trials.runs import Run, Values
from modtests.engine.trials.trial import Trial
from modtests.engine.variations import calls, cures, layouts, symptoms, values
from modtests.engine.variations.conditions import (
    CALL,
    GRADIENTS,
    VALUES,
    Inapplicable,
    Variation,
    phrase,
    sizes_in,
)
from modtests.engine.variations.cost import Cost, Meter
from modtests.engine.variations.defined import defined
from modtests.engine.variations.passes import Pass, run_pass, varied
from modtests.torch_internals import amx_halves

_REFUSED_BY_DESIGN = re.compile(
    r"Expected more than 1 (value per channel|spatial element)"
    r"|more than one element of the written-to tensor refers to a single memory location"
)
"""A variance needs two values, and nothing can be written into a tensor with stride 0."""


@dataclass
class Verdict:
    """Of one variation. `fault` is None if it passed."""

    base: Trial
    variation: Variation
    is_known: Callable[[Fault], bool] = lambda _: False
    samples: int = 48
    """Of rounding noise. The more elements there are, the longer it takes to move each of them."""
    metered: bool = False
    """Whether its `cost` is counted, which takes time."""
    fault: Fault | None = None
    applies: bool = True
    cost: Cost = field(default_factory=Cost)
    _meter: Meter = field(default_factory=Meter)
    _seconds: float = 0
    _noise_samples: int = 0

    def reach(self) -> "Verdict":
        try:
            self._judge_apart_from_torch(varied(self.base, self.variation))
        except Inapplicable:
            self.applies = False
        except Fault as fault:
            self.fault = fault
        except Remark as remark:
            self.base.remarks.append(remark)
        except Exception as error:
            in_torch = GRADIENTS in self.variation and not line_of(error)
            self.applies = not _REFUSED_BY_DESIGN.search(str(error))
            if in_torch and "storage_offset divisible by 2" in str(error):
                self.applies = False
                self.base.leave_out("an odd offset, which the backward of view_as_real() refuses")
            self.fault = as_fault(error).but(symptom=self._when) if self.applies else None
        # Where kinks are many, the search for an excuse costs far more than the pass.
        samples = self._noise_samples if self.variation else 0
        elements, operations = self._meter.elements, self._meter.operations
        self.cost = Cost(elements * max(samples / 4, 1), operations * (samples + 1), self._seconds)
        return self

    @property
    def _when(self) -> str:
        return phrase(self.variation)

    @property
    def _call(self) -> str:
        return str(self.variation.get(CALL, ""))

    @property
    def _values(self) -> str:
        return str(self.variation.get(VALUES, ""))

    @property
    def _repeats(self) -> bool:
        return any(layouts.EXPANDED in str(each) for each in self.variation.values())

    def _judge_apart_from_torch(self, trial: Trial) -> None:
        try:
            return self._judge(trial)
        except (Inapplicable, Unchecked):
            raise
        except Exception as error:
            if isinstance(error, Mismatch) and self._is_spread_by_amx(trial, error):
                return trial.excuse(amx.SPREADS_NAN)
            is_declared = self.is_known(as_fault(error))  # An excuse would turn its Xfail red.
            if is_declared or not retrials.meets_known_fault(trial, self._pass_of):
                raise
            try:
                return retrials.apart_from_torch(trial, self._judge, as_fault(error))
            except Fault as behind:  # `reach` words a bare error itself.
                raise behind if behind.symptom else behind.error or behind from None

    def _pass_of(self, trial: Trial) -> None:
        run_pass(self.base, trial, self.variation)

    def _is_spread_by_amx(self, trial: Trial, mismatch: Mismatch) -> bool:
        has_amx = trial.dtype in amx_halves() and oracle.has_cpu_kernels(trial)
        if has_amx and mismatch.is_nan and not self.is_known(mismatch):
            with amx.without_onednn(), contextlib.suppress(Mismatch):
                self._judge(trial.but())
                return True
        return False

    def _judge(self, trial: Trial) -> None:
        if trial.case.reference and self._against_reference(trial):
            return
        oracle.under_one_noise(
            trial, self._against_plain_call if self._call else self._against_float64
        )

    def _against_reference(self, trial: Trial) -> bool:
        """False if the reference only asserts, and so gives nothing to compare with."""
        made = self._pass(trial)
        own = Reference(trial, made.before, made.run.returned)
        reference = own if calls.has_history(self._call) else trial.once("reference", lambda: own)
        reference = own if reference.has_observed else reference
        with self._metered():
            exact = reference.exact
        if exact is None:
            return False
        cure = "The module and its reference disagree. Look for a path that only this call takes."
        comparison = self._comparison(trial, cure)
        comparison.require_structure(made.run.outputs, exact.outputs)
        if self._values == values.NAN:
            self._require_nan_kept_apart_from_torch(trial, made, exact)

        def require(run: Run) -> None:
            actual, expected = self._defined(trial, run, exact)
            if self._values == values.OFFSET:
                outputs = {name: actual[name] for name in symptoms.floating(exact.outputs)}
                self._require(comparison, outputs, expected, from_exact_inputs(reference.noise))
            noise = underflowing(reference.noise) if self._values else reference.noise
            self._require(comparison, actual, expected, noise, self._is_tied(trial, made))

        self._hold(comparison, made, exact, require)
        placement.require_outputs_placed(trial, made.run.outputs, exact.outputs)
        return True

    def _against_float64(self, trial: Trial) -> None:
        made = self._pass(trial)
        symptoms.require_rank_kept(self.base, trial, self.variation, made.run)
        wide = trial.once("float64", lambda: WideRun(trial))
        with self._metered():
            exact = wide.exact
        comparison = self._comparison(trial, cures.against_float64(self.variation))
        comparison.require_structure(made.run.outputs, exact.outputs)
        if not self._repeats:  # Constant inputs are the business of `finite_gradients`.
            symptoms.advise_of_nan(trial, self.variation, exact)

        def require(run: Run) -> None:
            oracle.require_close(comparison, *self._defined(trial, run, exact), wide)

        self._hold(comparison, made, exact, require)
        if self._values == values.OFFSET:
            digits.require_stable(trial, made.run.outputs, exact.outputs, self._when)
        if sizes_in(self.variation).keys() == self.variation.keys():
            digits.require_digits_kept(
                trial,
                made.run.outputs,
                exact.outputs,
                lambda seed: varied(
                    replace(self.base, seed=seed, noise=trial.noise), self.variation
                ),
                f"{self._when}, in",
            )

    def _against_plain_call(self, trial: Trial) -> None:
        made = self._pass(trial)
        twin = made.twin() if calls.has_history(self._call) else None
        with contextlib.nullcontext() if trial.case.reference else self._metered():
            plain = runs.plain(trial) if twin is None else runs.run(trial, twin)
        comparison = self._comparison(trial, cures.against_plain_call(self.variation), rounded=2)
        comparison.require_structure(made.run.outputs, plain.outputs)
        run = made.run if calls.is_about_gradients(self._call) else replace(made.run, state={})
        try:
            oracle.require_close(comparison, *self._defined(trial, run, plain), WideRun(trial))
        except Mismatch as mismatch:
            if not self.is_known(mismatch) and self._is_fused_attentions(trial, comparison):
                trial.excuse("torch's fused attention loses digits. With its formula, it is right.")
                return
            resized = self._call.startswith((calls.AFTER_LARGER, calls.AFTER_SMALLER))
            if not resized or not self._fails(dict(self.variation) | {CALL: calls.AGAIN}):
                raise
            trial.leave_out("a second call at another size, since any call changes the next")

    def _is_fused_attentions(self, trial: Trial, comparison: Comparison) -> bool:
        """Which tensors want a gradient decides whether torch takes that kernel."""
        if not (calls.is_about_gradients(self._call) and oracle.may_blame_torch(trial)):
            return False
        if retrials.meets_known_fault(trial, self._pass_of):  # That has an excuse of its own.
            return False
        formula = WideKernels(trial.dtype)
        with contextlib.suppress(Mismatch):
            with formula:
                mended, plain = run_pass(self.base, trial.but(), self.variation), runs.run(trial)
            if formula.names.intersection(ATTENTION):
                comparison.require(*self._defined(trial, mended.run, plain))
                return True
        return False

    def _pass(self, trial: Trial) -> Pass:
        """Timed in CPU seconds, so that a busy machine ends no walk early."""
        clock = time.process_time if self.metered else float
        start = clock()
        made = run_pass(self.base, trial, self.variation)
        self._seconds = clock() - start
        return made

    def _comparison(self, trial: Trial, cure: str, rounded: int = 1) -> Comparison:
        cancels = self._values in (values.OFFSET, *values.EXPONENTS) or self._repeats
        return Comparison(
            trial,
            self._when,
            cure,
            rounded=rounded,
            samples=self.samples,
            cancels=cancels,
            saturates=self._values in values.EXPONENTS,
            is_known=self.is_known,
            plain=lambda: runs.plain(self.base).values if sizes_in(self.variation) else {},
            on_sample=self._count_sample,
        )

    def _count_sample(self) -> None:
        self._noise_samples += 1

    def _metered(self) -> contextlib.AbstractContextManager[object]:
        self._meter = Meter()
        return self._meter if self.metered else contextlib.nullcontext()

    def _hold(
        self, comparison: Comparison, made: Pass, exact: Run, require: Callable[[Run], None]
    ) -> None:
        """`require` looks for an excuse, at some cost, and is asked only after a miss."""
        trial = comparison.trial
        actual, expected = self._defined(trial, made.run, exact)
        with contextlib.suppress(Mismatch):
            comparison.require(actual, expected)
            return

        def again(each: Trial) -> Run:
            return made.run if each is trial else run_pass(self.base, each, self.variation).run

        try:
            oracle.apart_from_torchs_sums(trial, lambda run: require(run(trial)), again, True)
        except Mismatch as mismatch:
            is_noisy = not trial.case.reference and not trial.noise and trial.is_random
            if is_noisy or self.is_known(mismatch):
                raise
            raise symptoms.located(trial, self.variation, mismatch, made.run.values) from None

    def _fails(self, variation: Variation) -> bool:
        return Verdict(self.base, variation).reach().fault is not None

    def _require(
        self,
        comparison: Comparison,
        actual: Values,
        expected: Values,
        noise: Callable[[Rounding], Values],
        otherwise: Callable[[], bool] = lambda: False,
    ) -> None:
        expected = {name: expected[name] for name in actual}
        try:
            comparison.require(actual, expected)
        except Mismatch as mismatch:
            if self.is_known(mismatch):
                raise
            if not otherwise():
                comparison.require(actual, expected, noise)

    def _is_tied(self, trial: Trial, made: Pass) -> Callable[[], bool]:
        """Stride 0 makes ties, which the reference may break otherwise. Dense tensors must not."""

        def agrees_with_dense() -> bool:
            if not self._repeats:
                return False
            both = Comparison(trial, self._when, rounded=2)
            with contextlib.suppress(Mismatch):
                both.require(*self._defined(trial, made.run, runs.run(trial, made.twin())))
                trial.excuse("On repeated values it leaves the reference, as dense tensors do.")
                return True
            return False

        return agrees_with_dense

    def _defined(self, trial: Trial, actual: Run, exact: Run) -> tuple[Values, Values]:
        return defined(trial, self.variation, actual, exact)

    def _require_nan_kept_apart_from_torch(self, trial: Trial, made: Pass, exact: Run) -> None:
        try:
            symptoms.require_nan_kept(self.base, self.variation, made, exact)
        except Fault:
            if not oracle.may_blame_torch(trial):
                raise
            with WideKernels(trial.dtype):
                mended = run_pass(self.base, trial.but(), self.variation)
            symptoms.require_nan_kept(self.base, self.variation, mended, exact)
            trial.excuse("torch's fused attention turns NaN into 0 where there are few keys.")
