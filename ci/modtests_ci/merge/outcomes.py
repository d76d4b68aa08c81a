"""From attempts to an outcome, and from outcomes to the verdict."""

from collections import Counter
from collections.abc import Iterable, Sequence

from modtests_ci.records.journal import FAILURES, Attempt
from modtests_ci.records.summary import Counts, Error, Outcome, Result, Verdict

TROUBLED = frozenset({"failed", "flaky", "quarantined"})


def decide(attempts: Sequence[Attempt]) -> Outcome:
    """Skips apart, the last attempt decides, and a pass after a failure is flaky."""
    if len(attempts) == 1 and attempts[0].outcome == "passed":
        return "passed"
    outcomes = [attempt.outcome for attempt in attempts if attempt.outcome != "skipped"]
    if not outcomes:
        return "skipped"
    if outcomes[-1] in FAILURES:
        return "failed"
    if not FAILURES.isdisjoint(outcomes):
        return "flaky"
    return "passed" if outcomes[-1] == "passed" else "xfailed"


def count(results: Sequence[Result]) -> Counts:
    outcomes: Counter[str] = Counter([result.outcome for result in results])
    return Counts(total=len(results), **outcomes)


def any_ran(results: Iterable[Result]) -> bool:
    return any(result.outcome not in ("skipped", "missing") for result in results)


def verdict(counts: Counts, errors: Sequence[Error]) -> Verdict:
    if counts.failed or any(error.verdict == "failed" for error in errors):
        return "failed"
    return "incomplete" if counts.missing or errors else "passed"
