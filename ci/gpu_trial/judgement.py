"""Whether a provoked fault has cost its own test, and no other."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from modtests_ci.records.summary import Result
from modtests_ci.text import clip, one_line
from modtests_ci.wording import plural


@dataclass(frozen=True, slots=True)
class Provocation:
    name: str
    tests: str
    """Their class in provocations.py."""
    error: str
    """A pattern for the first line of the culprit's error."""


PROVOCATIONS = (
    Provocation("assert", "TestAssert", "device-side assert"),
    Provocation("memory", "TestMemory", "out of memory|can't allocate memory"),
)


def objections(
    provocation: Provocation, tests: Sequence[Result], forgiven: bool, harmed_in_pytest: int
) -> list[str]:
    """Empty if it has. `forgiven` says that the summary leaves out failures of the journal."""
    culprits = [test for test in tests if "::test_culprit" in test.id]
    neighbours = [test for test in tests if test not in culprits]
    attempts = [attempt for test in culprits for attempt in test.attempts]
    found = []
    if [test.outcome for test in culprits] != ["failed"]:
        found.append("the culprit did not fail")
    for line in dict.fromkeys(attempt.headline for attempt in attempts if attempt.failed):
        if not re.search(provocation.error, line):
            found.append(f"the culprit failed with another error: {one_line(clip(line, 200))}")
    if harmed := sum([a.outcome for a in test.attempts] != ["passed"] for test in neighbours):
        found.append(f"{plural(harmed, 'neighbour')} did not pass at once")
    if forgiven:
        found.append("a neighbour failed, and was forgiven")
    starts = [attempt.started for test in neighbours for attempt in test.attempts]
    if attempts and not any(start > attempts[0].started for start in starts):
        found.append("no neighbour ran after the culprit")
    if not harmed_in_pytest:
        found.append("plain pytest lost no neighbour either, so this shows nothing")
    return found
