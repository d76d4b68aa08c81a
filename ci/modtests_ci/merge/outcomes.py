"""From outcomes to the verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence

from modtests_ci.records.summary import Counts, Error, Result, Verdict


def count(results: Sequence[Result]) -> Counts:
    outcomes: Counter[str] = Counter([result.outcome for result in results])
    return Counts(total=len(results), **outcomes)


def any_ran(results: Iterable[Result]) -> bool:
    return any(result.outcome not in ("skipped", "missing") for result in results)


def verdict(counts: Counts, errors: Sequence[Error]) -> Verdict:
    if counts.failed or any(error.verdict == "failed" for error in errors):
        return "failed"
    return "incomplete" if counts.missing or errors else "passed"
