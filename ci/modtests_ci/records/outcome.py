"""The one rule from a test's attempts to its outcome."""

from collections.abc import Sequence

from modtests_ci.records.journal import FAILURES, Attempt
from modtests_ci.records.summary import Outcome

TROUBLED = frozenset({"failed", "flaky", "quarantined"})
"""The outcomes of a test that failed at least once."""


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
