"""From outcomes to the verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence

from modtests_ci.history.run import Run
from modtests_ci.merge.parts import incomplete
from modtests_ci.records.summary import Counts, Error, Result, Verdict


def count(results: Sequence[Result]) -> Counts:
    outcomes: Counter[str] = Counter([result.outcome for result in results])
    return Counts(total=len(results), **outcomes)


def idleness(run: Run) -> Iterator[Error]:
    """An error, unless at least one of its tests really ran."""
    if all(result.outcome in ("skipped", "missing") for result in run.results):
        counts = count(run.results)
        why = (
            f"{counts.skipped:,} skipped, {counts.missing:,} missing. "
            "A backend must really run at least one."
            if counts.total
            else "none was collected. Check the paths and filters."
        )
        yield incomplete(f"No test ran on {run.label}: {why}")


def verdict(counts: Counts, errors: Sequence[Error]) -> Verdict:
    if counts.failed or any(error.verdict == "failed" for error in errors):
        return "failed"
    return "incomplete" if counts.missing or errors else "passed"
