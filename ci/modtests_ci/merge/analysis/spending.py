"""Where the time went."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from modtests_ci.history.run import Run
from modtests_ci.records.changes import Spent


def time_by_file(runs: Sequence[Run]) -> tuple[Spent, ...]:
    """Longest first. The file of a JUnit test is the first part of its id."""
    spent = (each for run in runs for each in _spent(run))
    return tuple(sorted(spent, key=lambda each: -each.seconds))


def _spent(run: Run) -> Iterator[Spent]:
    times: defaultdict[str, list[float]] = defaultdict(list)
    for test in run.results:
        if attempts := test.attempts:
            once = len(attempts) == 1
            seconds = attempts[0].seconds if once else sum(each.seconds for each in attempts)
            file, inside, _ = test.id.partition("::")
            times[file if inside else ""].append(seconds)
    for file, each in times.items():
        yield Spent(run.backend, run.variant, file, len(each), round(sum(each), 3))
