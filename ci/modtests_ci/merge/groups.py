"""Failures of one cause, as one group."""

from collections import defaultdict
from collections.abc import Sequence

from modtests_ci.merge import causes
from modtests_ci.merge.regions import Regions
from modtests_ci.records.summary import Group, Result
from modtests_ci.report.wording import plural

DESCRIBED_GROUPS = 200
"""Past the largest so many, a group's title is its cause: each search visits every test."""


def group_failures(results: Sequence[Result]) -> tuple[Group, ...]:
    by_cause = defaultdict(list)
    for index, result in enumerate(results):
        if result.outcome == "failed":
            by_cause[causes.cause(result)].append(index)
    regions = Regions(results)
    groups = []
    for rank, (shared, members) in enumerate(sorted(by_cause.items(), key=lambda g: -len(g[1]))):
        tests = [results[index] for index in members]
        cause = _most_exact({causes.headline(test) for test in tests}, shared)
        where = regions.describe(members) if rank < DESCRIBED_GROUPS else None
        groups.append(
            Group(
                title=f"{plural(len(members), 'failure')}: {where or cause}",
                tests=tuple(dict.fromkeys(test.id for test in tests)),
                cause=cause,
                members=tuple(sorted(members, key=lambda index: not _is_new(results[index]))),
            )
        )
    return tuple(groups)


def _most_exact(headlines: set[str], shared: str) -> str:
    """Leaves out only what differs within the group."""
    if len(headlines) > 1:
        headlines = set(map(causes.without_numbers, headlines))
    return headlines.pop() if len(headlines) == 1 else shared


def _is_new(result: Result) -> bool:
    """A new failure makes the better example."""
    return result.past is None or result.past.status == "new"
