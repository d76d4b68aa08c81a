"""Few combinations of options that still let every two values meet."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any


def pairwise(**options: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """Yield keyword arguments in which each value meets each value of every other option.

    The choice is greedy and depends on positions alone, so it is the same in every process.
    """
    rows = list(product(*(range(len(values)) for values in options.values())))
    pairs = {row: set(combinations(enumerate(row), min(2, len(row)))) for row in rows}
    unmet = set().union(*pairs.values())
    while unmet:
        best = max(rows, key=lambda row: len(pairs[row] & unmet))
        unmet -= pairs[best]
        yield {name: options[name][at] for name, at in zip(options, best, strict=True)}
