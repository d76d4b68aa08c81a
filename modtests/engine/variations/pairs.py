"""Every condition that a case can be put under, and pairs of them."""

import functools
import itertools
from collections.abc import Iterator

from modtests.engine.building import modules
from modtests.engine.trials import runs
from modtests.engine.variations import calls, layouts, values
from modtests.engine.variations.conditions import (
    CALL,
    GRADIENTS,
    INPUTS,
    VALUES,
    WEIGHTS,
    Variation,
)
from modtests.engine.variations.search import Search
from modtests.engine.variations.walks import aligned_size, odd_size, walk_under

Condition = tuple[str, int | str]

_MASK_LENGTH = 259
"""Three quarters of it are more than a block of the fused attention kernels, of up to 128 keys."""


class Conditions:
    def __init__(self, search: Search) -> None:
        self._search, self._trial, self._random = search, search.trial, search.random

    @functools.cached_property
    def layouts(self) -> list[Condition]:
        if not self._trial.has("strides"):
            return []
        run = runs.plain(self._trial)
        tensors = {
            INPUTS: self._trial.drawn.inputs.tensors().values(),
            WEIGHTS: modules.tensors_of(self._trial.build()).values(),
            GRADIENTS: runs.differentiable(run.outputs).values(),
        }
        ranks = {role: {tensor.ndim for tensor in found} for role, found in tensors.items()}
        return [(role, layout) for role in ranks for layout in layouts.layouts_for(ranks[role])]

    @functools.cached_property
    def values(self) -> list[Condition]:
        return [(VALUES, kind) for kind in values.values_for(self._trial)]

    @functools.cached_property
    def calls(self) -> list[Condition]:
        single = calls.single_gradients(self._trial)
        few = single if self._trial.thorough else self._random.sample(single, min(len(single), 3))
        return [(CALL, call) for call in (*calls.calls_for(self._trial), *few)]

    def alone(self, conditions: list[Condition], repeats: int) -> Iterator[Variation]:
        """Those that no earlier case of the cell has met, and a few of the others."""
        new = [each for number, each in enumerate(conditions) if self._is_due(number, each)]
        rest = [each for each in conditions if each not in new]
        repeats = repeats // 2 if self._is_brief else repeats
        for key, value in (*new, *self._random.sample(rest, min(len(rest), repeats))):
            yield {key: value}

    @property
    def _is_brief(self) -> bool:
        return self._search.is_light or (self._search.is_composite and not self._search.leads)

    def _is_due(self, number: int, condition: Condition) -> bool:
        """What a module keeps between calls has little to do with the dtype, but with the mode."""
        search, trial, (key, value) = self._search, self._trial, condition
        if trial.thorough:
            return True
        if key == CALL and (
            value in (calls.TWICE, calls.BACKWARD_TWICE) or calls.has_history(str(value))
        ):
            return search.leads and (search.is_new(*condition) or value == calls.RESUMED)
        takes_turns = search.is_composite and key != VALUES
        is_ours = search.leads or not takes_turns or search.has_turn(number)
        return is_ours and not search.is_light and search.is_new(*condition)

    def each_layout(self) -> Iterator[Variation]:
        """The inputs' decide which kernel runs, so they go alone. The others go two to a call."""
        inputs, *others = (
            list(self.alone([each for each in self.layouts if each[0] == role], repeats))
            for role, repeats in ((INPUTS, 3), (WEIGHTS, 1), (GRADIENTS, 1))
        )
        yield from inputs
        if self._trial.thorough:
            yield from itertools.chain(*others)
        self._random.shuffle(others[0])
        yield from ({**one, **other} for one, other in itertools.zip_longest(*others, fillvalue={}))

    def paired(self, conditions: list[Condition], count: int) -> Iterator[Variation]:
        """Each with a condition of another kind. Later cases of a cell get fewer."""
        if self._trial.thorough:
            count *= 16
        elif not self._search.is_new("pairs") or self._is_brief:
            count = (count + 2) // 4
        for _ in range(count if conditions else 0):
            first = self._narrowed(self._random.choice(conditions))
            kind = self._random.choice(("sizes", "sizes", "layouts", "layouts", "values", "calls"))
            partners = [each for each in getattr(self, kind) if each[0] != first[0]]
            yield dict([first, *map(self._narrowed, self._random.sample(partners, bool(partners)))])

    def at_long_sizes(self, conditions: list[Condition], every_size: bool = False) -> None:
        """Pairs with sizes of hundreds and thousands, for one free size or for each.

        The layouts of inputs, weights and gradients go three to a call. Stride 0 is left out, since
        it makes the tensor small again.
        """
        search, thorough = self._search, self._trial.thorough
        if not thorough and (search.is_light or not search.leads or not search.is_new("long")):
            return
        kinds: dict[str, list[int | str]] = {}
        for key, value in conditions:
            if layouts.EXPANDED not in str(value):
                kinds.setdefault(key, []).append(value)
        free = list(search.free.values()) if kinds else []
        chosen = free if every_size or thorough else self._random.sample(free, bool(free))
        for size in chosen * (4 if thorough else 1):
            hands = [
                [(key, value) for value in (self._random.sample(each, len(each)) * 4)[:4]]
                for key, each in kinds.items()
            ]
            walk_under(search, size, [dict(step) for step in zip(*hands, strict=True)])

    def ambiguous(self) -> Iterator[Variation]:
        """Sizes of 1 leave it open whether a tensor is channels-last: its channels, or the rest."""
        last = (INPUTS, layouts.CHANNELS_LAST)
        if last not in self.layouts or not self._search.is_new("ambiguous"):
            return
        free = [each for each in self._search.free.values() if each.low == 1]
        for dims in ({0}, {1}, {2}, {2, 3, 4}):
            if ones := {each.name: 1 for each in free if dims & {dim for _, dim in each.places}}:
                yield {INPUTS: layouts.CHANNELS_LAST, **ones}

    def long_masks(self) -> Iterator[Variation]:
        """A whole block of keys hidden, which needs a long mask."""
        shapes = {n: t.shape for n, t in self._trial.drawn.inputs.tensors().items()}
        ends = {(name, len(shapes[name]) - 1) for name in values.masks_of(self._trial.declared)}
        free = self._search.free.values()
        long = {f.name: f.near(_MASK_LENGTH) for f in free if ends.intersection(f.places)}
        sizes = {each.name: min(each.own, each.near(2)) for each in free} | long
        if long and not self._search.is_light and self._search.affords_sizes(sizes):
            for kind in (each for each in values.MASKS if "block" in each):
                yield {**sizes, VALUES: kind}

    @property
    def sizes(self) -> list[Condition]:
        """A new draw each time: 1, or a size that the budget surely allows."""
        found: list[Condition] = []
        for free in self._search.free.values():
            pick = self._random.choice((odd_size, aligned_size))
            size = free.near(pick(self._random, self._random.randrange(3, 8)))
            if self._random.random() < 0.25 or not self._search.affords_sizes({free.name: size}):
                size = free.low
            found.append((free.name, size))
        return found

    def _narrowed(self, condition: Condition) -> Condition:
        """Of several inputs, mostly one alone takes a layout, so that they differ."""
        names = list(self._trial.drawn.inputs.tensors())
        if condition[0] != INPUTS or len(names) < 2:
            return condition
        return self._random.choice([INPUTS, *names]), condition[1]
