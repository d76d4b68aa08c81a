"""As much of one backend and variant as a comparison needs, from results or from the history."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from modtests_ci.comparison.causes import Cause, cause_of
from modtests_ci.records.changes import Extent, Setting
from modtests_ci.records.summary import Outcome, Result

Lanes = Sequence[Mapping[str, float]]
"""The seconds of each test's last attempt: for each worker, in the order in which it ran them."""


class Listing(NamedTuple):
    """The tests that one run had."""

    extent: Extent
    tests: Collection[str]


@dataclass(frozen=True, slots=True)
class Snapshot:
    setting: Setting
    outcomes: Mapping[str, Outcome]
    causes: Mapping[str, Cause]
    lanes: Lanes
    listings: Sequence[Listing]
    importers: Collection[str]
    """The tests whose time includes the import of a large library."""
    longest: Mapping[str, float] = field(default_factory=dict)
    """From the runs before that of `lanes`: the longest time of each test that took longer."""
    shared_seconds: Mapping[str, float] = field(default_factory=dict)
    reasons: Mapping[str, str] = field(default_factory=dict)
    """Why a test failed, was skipped or is missing, and why a file was skipped."""


def snapshot_of(setting: Setting, results: Sequence[Result]) -> Snapshot:
    outcomes = {test.id: test.outcome for test in results}
    notable = [test for test in results if test.outcome != "passed"]
    # As in the history, a quarantined test is told by how it ended.
    for test in notable:
        if test.outcome == "quarantined" and test.attempts and not test.attempts[-1].failed:
            outcomes[test.id] = "flaky"
    causes = {t.id: cause_of(t) for t in notable if outcomes[t.id] in ("failed", "quarantined")}
    reasons = {test.id: _reason(test) for test in notable}
    ran = [test for test in results if test.attempts]
    burdened = [t for t in ran if (last := t.attempts[-1]).imported or last.shared_seconds]
    return Snapshot(
        setting,
        outcomes,
        causes,
        lanes=_lanes(ran),
        listings=[Listing(setting.extent, outcomes)],
        importers={test.id for test in burdened if test.attempts[-1].imported},
        shared_seconds={test.id: test.attempts[-1].shared_seconds for test in burdened},
        reasons=reasons | setting.skipped_files,
    )


def _reason(test: Result) -> str:
    if test.outcome == "missing" or not test.attempts:
        return test.reason
    attempt = test.last_failure if test.outcome == "failed" else test.attempts[-1]
    return attempt.headline.strip()


def _lanes(ran: Sequence[Result]) -> Lanes:
    if not any(test.shard for test in ran):  # JUnit tells of no workers and no order.
        return [{test.id: test.attempts[-1].seconds for test in ran}]
    lanes: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for test in sorted(ran, key=lambda test: test.attempts[-1].started):
        last = test.attempts[-1]
        lanes[test.shard, last.worker][test.id] = last.seconds
    return list(lanes.values())
