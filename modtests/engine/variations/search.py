"""Tries variations of one case within a budget, past its known failures, up to the first fault."""

import functools
import math
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import torch

from modtests.case import MODES
from modtests.devices.predictions import not_borne_out
from modtests.engine.faults import Accepted, Advisory, Fault
from modtests.engine.trials.trial import Known, Trial
from modtests.engine.variations import calls
from modtests.engine.variations.conditions import (
    CALL,
    VALUES,
    WEIGHTS,
    Variation,
    includes,
    phrase,
    sizes_in,
)
from modtests.engine.variations.cost import NOISE_SECONDS, Cost, modes_are_alike
from modtests.engine.variations.heap import trim_if_grown
from modtests.engine.variations.shrinking import shrunk
from modtests.engine.variations.sizes import free_sizes, weights_at
from modtests.engine.variations.verdict import Verdict
from modtests.engine.variations.witnesses import require_possible

_WORK = 3 * 2**20
"""For one variation: about 30 ms, and 100 MB at most."""

_VARIATIONS = 100
"""A case may cost as much as so many variations that each use the whole budget."""

_MANY_OPERATIONS = 150

_SECONDS = 0.2
"""For one variation, where a kernel does more work than its results show."""


@dataclass
class Search:
    """Use it in a `with` block, whose end raises what was found."""

    trial: Trial
    plain: Cost = field(default_factory=Cost)
    """Of the variation without conditions."""
    _spent: float = 0
    _known: Fault | None = None
    _advisories: list[Fault] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.random = random.Random(self.trial.seed)
        self.free = free_sizes(self.trial.declared)
        # sim runs the CPU's kernels, so large sizes could only repeat what cpu finds.
        self._scale = 1 / 16 if self.trial.backend.device == "sim" else 1
        self._scale *= 16 if self.trial.thorough else 1

    def __enter__(self) -> "Search":
        verdict = Verdict(self.trial, {}, metered=True).reach()
        self.plain = verdict.cost
        if self.plain.seconds > NOISE_SECONDS:  # A first call may import or compile something.
            again = Verdict(self.trial, {}, metered=True).reach()
            self.plain = replace(self.plain, seconds=again.cost.seconds)
        if verdict.fault and (verdict.fault.error or not self._covering({}, verdict.fault)):
            raise verdict.fault
        for known in self.trial.known:
            if known.witness:
                self._confirm(known.witness, known)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None and self._known:
            self.trial.remarks.extend(self._advisories)
            raise Accepted(self._known)
        if kind is None and self._advisories:
            self.trial.remarks.extend(self._advisories[1:])
            raise self._advisories[0]

    @functools.cached_property
    def is_light(self) -> bool:
        """Whether another cell runs the same kernels, so that samples are enough in this one."""
        trial = self.trial
        if trial.thorough:
            return False
        modes = trial.case.modes or MODES
        is_second = trial.mode != modes[0] and modes_are_alike(trial.declared)
        return self._scale < 1 or trial.dtype.is_complex or is_second

    @functools.cached_property
    def leads(self) -> bool:
        """One dtype meets every condition, since most faults show in all."""
        dtypes = self.trial.case.dtypes
        first = torch.float32 if torch.float32 in dtypes else dtypes[0]
        return self.trial.thorough or self.trial.dtype == first

    @functools.cached_property
    def is_composite(self) -> bool:
        """Each call of it costs as much as several kernels do."""
        parts = list(self.trial.construct().modules())
        return len(parts) > 3 or self.plain.operations > _MANY_OPERATIONS

    def has_turn(self, number: int) -> bool:
        """The dtypes that do not lead take turns at numbered conditions."""
        others = [d for d in self.trial.case.dtypes if d != torch.float32 and not d.is_complex]
        return not others or self.trial.dtype == others[number % len(others)]

    def affords(self, cost: Cost, share: float = 1) -> bool:
        """A large module may still double."""
        work = self.plain.work + max(share * _WORK * self._scale, self.plain.work)
        return cost.work <= work and cost.seconds <= _SECONDS * share * max(self._scale, 1)

    def affords_weights(self, sizes: Mapping[str, int], share: float) -> bool:
        """Heads times their width make a square weight, which grows faster than any one size."""
        now, then = (weights_at(self.trial.declared, each) for each in ({}, sizes))
        return then <= max(share * _WORK * self._scale / 8, 2 * now)

    def affords_sizes(self, sizes: Mapping[str, int], share: float = 1) -> bool:
        """By their product."""
        free = self.free
        growth = math.prod((n / free[name].own) ** free[name].power for name, n in sizes.items())
        cost = Cost(self.plain.elements * growth, self.plain.operations)
        return self.affords(cost, share) and self.affords_weights(sizes, share)

    def is_new(self, *key: object) -> bool:
        """True once a cell, for the first of its cases that asks."""
        new = key not in self.trial.tried
        self.trial.tried.add(key)
        return new

    def each(self, variations: Iterable[Variation]) -> None:
        for variation in variations:
            self.attempt(variation)

    def attempt(self, variation: Variation, metered: bool = False) -> Cost | None:
        """Its cost, if that is asked for and it was run as it is."""
        for advisory in self._advisories:
            if self._repeats(variation, advisory):
                rest = {k: v for k, v in variation.items() if k not in advisory.conditions}
                if rest and rest != variation and not metered:
                    self.attempt(rest)
                return None
        if self._spent > _VARIATIONS * _WORK * max(self._scale, 1):
            self.trial.leave_out("some variations, since the module is too large for them all")
            return None
        verdict = self._verdict(variation, self.trial, metered)
        if verdict.cost.elements > _WORK / 8:
            trim_if_grown()
        self._spent += max(verdict.cost.work, self.plain.work)
        if verdict.fault and not self._is_let_pass(variation, verdict.fault):
            smallest = shrunk(
                verdict, lambda *each: bool(self._covering(*each)), self.affords_sizes
            )
            fault = self._weighed(smallest)
            if not isinstance(fault, Advisory):
                raise fault
            if not self._accept(fault.conditions, fault):
                self._advisories.append(fault)
                if self._repeats(variation, fault):  # It may have hidden the other conditions.
                    self.attempt(variation, metered)
        return verdict.cost if verdict.cost.operations else None

    def _is_let_pass(self, variation: Variation, fault: Fault) -> bool:
        """A fault at a size or in a layout shows on any values. Rare luck in rounding does not."""
        if self._accept(variation, fault):
            return True
        others = self._other_draws(variation, 2 if fault.is_marginal else 0)
        if is_chance := any(not verdict.fault for verdict in others):
            self.trial.excuse("A few elements were just past their bound, and not on other values.")
        return is_chance

    def _other_draws(self, variation: Variation, count: int) -> Iterator[Verdict]:
        for number in range(1, count + 1):
            yield self._verdict(variation, replace(self.trial, seed=self.trial.seed + number))

    def _verdict(self, variation: Variation, trial: Trial, metered: bool = False) -> Verdict:
        def is_known(fault: Fault) -> bool:
            return self._covering(variation, fault) is not None

        return Verdict(trial, variation, is_known, metered=metered).reach()

    def _confirm(self, witness: Variation, known: Known) -> None:
        """A known failure must show under the conditions that it names."""
        require_possible(self.trial, witness)
        # A loss of digits shows on most values, but not on all.
        verdicts = chain([self._verdict(witness, self.trial)], self._other_draws(witness, 3))
        verdict = next((each for each in verdicts if each.fault), None)
        if not verdict or not verdict.fault:
            if not known.is_confirmed:
                self.trial.excuse(not_borne_out(known.reason))
                return
            symptom = f"{phrase(witness)}, it passed, but is expected to fail ({known.reason})."
            raise Fault(symptom, "Remove or narrow that Xfail.", "xfail")
        if not self._accept(witness, verdict.fault):
            raise verdict.fault.but(conditions=witness)

    def _covering(self, variation: Variation, fault: Fault) -> str | None:
        """The reason of a known failure that covers it."""
        for known in self.trial.known:
            if includes(variation, known.when) and known.covers(fault):
                return known.reason
        return None

    def _accept(self, variation: Variation, fault: Fault) -> bool:
        reason = self._covering(variation, fault)
        if reason and not self._known:
            self._known = fault.but(conditions=variation, reason=reason)
        return reason is not None

    def _weighed(self, fault: Fault) -> Fault:
        """An error is an advisory where nobody has said that the module takes such a call."""
        conditions, sizes = fault.conditions, sizes_in(fault.conditions)
        call = str(conditions.get(CALL, ""))
        if self.trial.is_pinned_to_torch:
            return fault
        if call == calls.BACKWARD_TWICE and (fault.error or not self.trial.case.reference):
            return fault.but(Advisory)  # A backward may use up what it has saved, to spare memory.
        if not fault.error:
            return fault
        batch = next((name for name, free in self.free.items() if not free.dim), None)
        if batch and (batch in sizes or call.endswith(f" {batch}")):
            cure = "If the batch lies in another dimension, or is fixed, declare batch_dim."
            return fault.but(Advisory, cure=cure)
        if not self.trial.case.reference and (WEIGHTS in conditions or VALUES in conditions):
            return fault.but(Advisory)
        return fault

    def _repeats(self, variation: Variation, advisory: Fault) -> bool:
        """Whether it would only meet this advisory again."""
        for key, value in advisory.conditions.items():
            now = variation.get(key)
            if isinstance(value, int) and isinstance(now, int):
                if now != value and not now > value > self.free[key].own:
                    return False
            elif now != value and not (key == WEIGHTS and now and advisory.error):
                return False
        return True
