"""Finds why a test fails, by experiments that someone else runs. Pure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import msgspec

from modtests_ci.records.journal import Explanation
from modtests_ci.run.replay import Replay

Experiment = Callable[[Sequence[Replay]], list[bool]]
"""Runs each replay in a fresh process, and says of each whether its last test failed."""


class OutOfTime(Exception):
    """Raised by `Experiment` in place of a batch for which no time is left."""


@dataclass(frozen=True, slots=True)
class Investigation:
    test: str
    seed: int
    predecessors: tuple[str, ...]
    """What its worker ran before it failed."""
    experiment: Experiment
    repeats: int = 8
    """The size of a batch. Eight equal results of a fair coin are a chance of 1 in 128."""

    def explain(self) -> Explanation:
        """The best answer that there was time for."""
        best = Explanation("not-reproduced", evidence="There was no time for any experiment.")
        try:
            for answer in self._answers():
                best = answer
        except OutOfTime:
            evidence = f"{best.evidence} Time ran out before the other experiments."
            return msgspec.structs.replace(best, evidence=evidence)
        return best

    def _answers(self) -> Iterator[Explanation]:
        """Ever better answers."""
        alone = self._alone([self.seed] * self.repeats)
        yield _seen(alone)
        if all(alone):
            yield from self._try_seeds(alone)
            return
        in_order = []
        if self.predecessors and not any(alone):
            in_order = self._after(self.predecessors, self.predecessors)
        if in_order and all(in_order):
            yield Explanation(
                "order",
                evidence=f"It passes alone, and fails after the {len(self.predecessors)} "
                "tests that its worker ran before it.",
            )
            if polluted := self._bisect():
                yield polluted
                return
        alone += self._alone([self.seed] * (2 * self.repeats))
        if any(alone):
            yield _seen(alone)
        elif any(in_order):
            yield _seen(alone + in_order, "Alone or in its recorded order")
        else:
            yield from self._try_seeds(alone)

    def _try_seeds(self, alone: list[bool]) -> Iterator[Explanation]:
        """With the recorded seed it always did the same. Does another seed always do otherwise?"""
        fails = alone[0]
        seeds = [self.seed + step for step in range(1, 2 * self.repeats + 1)]
        others = self._alone(seeds)
        if all(failed == fails for failed in others):
            after = "" if fails or not self.predecessors else "; it passes in its recorded order"
            yield Explanation(
                "deterministic" if fails else "not-reproduced",
                evidence=f"Alone, it failed {_of(alone)} with seed {self.seed}, "
                f"and with {sum(others)} of {len(others)} other seeds{after}.",
            )
            return
        yield _seen(alone + others)
        other = seeds[others.index(not fails)]
        again = self._alone([other] * self.repeats)
        if fails in again:
            yield _seen(alone + others + again)
            return
        failing, passing = (self.seed, other) if fails else (other, self.seed)
        yield Explanation(
            "seed",
            failing_seed=failing,
            passing_seed=passing,
            evidence=f"Alone, it always failed with seed {failing} and never with seed {passing}.",
        )

    def _bisect(self) -> Explanation | None:
        """Where neither half of the suspects is enough, the first is kept as an accomplice."""
        accomplices: tuple[str, ...] = ()
        suspects = self.predecessors
        while len(suspects) > 1:
            early, late = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
            if self._after(accomplices + late)[0]:
                suspects = late
            elif self._after(accomplices + early)[0]:
                suspects = early
            else:
                accomplices, suspects = accomplices + early, late
        confirmed = self._after(*[accomplices + suspects] * max(1, self.repeats // 2))
        if not all(confirmed):
            return None
        together = f", together with some of {len(accomplices)} earlier tests" * bool(accomplices)
        return Explanation(
            "order",
            polluter=suspects[0],
            evidence=f"It passes alone, and failed {_of(confirmed)} after the polluter{together}.",
        )

    def _alone(self, seeds: Sequence[int]) -> list[bool]:
        return self.experiment([Replay((self.test,), seed) for seed in seeds])

    def _after(self, *orders: tuple[str, ...]) -> list[bool]:
        return self.experiment([Replay((*order, self.test), self.seed) for order in orders])


def _seen(failed: list[bool], setting: str = "Alone") -> Explanation:
    """What these results suggest by themselves."""
    evidence = f"{setting}, it failed {_of(failed)}."
    if len(set(failed)) == 1:
        return Explanation("deterministic" if failed[0] else "not-reproduced", evidence=evidence)
    return Explanation("random", rate=round(sum(failed) / len(failed), 3), evidence=evidence)


def _of(failed: list[bool]) -> str:
    return f"{sum(failed)} of {len(failed)} times"
