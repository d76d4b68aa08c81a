"""The failed tests of one fault, as one group of the summary."""

from collections.abc import Iterator, Sequence

from modtests_ci.grouping import Located, group_findings, shared_headline
from modtests_ci.merge.analysis.regions import Regions
from modtests_ci.records.finding import Finding
from modtests_ci.records.summary import Group, Result
from modtests_ci.wording import plural

DESCRIBED_GROUPS = 200
"""Past the largest so many, a group's title is its cause: each search visits every test."""


def group_failures(results: Sequence[Result]) -> tuple[Group, ...]:
    failed = [index for index, result in enumerate(results) if result.outcome == "failed"]
    regions = Regions(results)
    groups = []
    for rank, (members, cause) in enumerate(by_fault(results, failed)):
        where = regions.describe(members) if rank < DESCRIBED_GROUPS else None
        groups.append(
            Group(
                title=f"{plural(len(members), 'failure')}: {where or cause}",
                tests=tuple(dict.fromkeys(results[index].id for index in members)),
                cause=cause,
                members=tuple(sorted(members, key=lambda index: not _is_new(results[index]))),
            )
        )
    return tuple(groups)


def by_fault(results: Sequence[Result], chosen: Sequence[int]) -> Iterator[tuple[list[int], str]]:
    """The chosen tests in groups, largest first, each with its error's line.

    A cell with several faults stands once, in the group of its first.
    """
    located: list[Located] = []
    owners: dict[int, int] = {}
    for index in chosen:
        owners[len(located)] = index
        located += [(finding, results[index].axes) for finding in _failures(results[index])]
    groups = ([at for at in group if at in owners] for group in group_findings(located))
    for group in sorted(filter(None, groups), key=lambda group: -len(group)):
        yield [owners[at] for at in group], shared_headline([located[at] for at in group])


def _failures(result: Result) -> list[Finding]:
    """Of its last failed attempt. Where that has no finding, its first line stands for one."""
    attempt = result.last_failure
    if found := [finding for finding in attempt.findings if finding.kind == "failure"]:
        return found
    line = attempt.headline.strip() or f"{attempt.outcome} without a message"
    return [Finding("failure", line.replace(result.id, "<test>") if "::" in result.id else line)]


def _is_new(result: Result) -> bool:
    """A new failure makes the better example."""
    return result.past is None or result.past.status == "new"
