"""The summary's groups: tests that share a fault, an advisory, or a reason for leaving out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from modtests_ci.grouping import Located, group_findings, shared_headline
from modtests_ci.merge.analysis.regions import Regions
from modtests_ci.records.finding import Finding
from modtests_ci.records.operators import missing_operator
from modtests_ci.records.plan import is_cell
from modtests_ci.records.summary import Group, Result
from modtests_ci.text import top_line
from modtests_ci.wording import first_line, listed, plural, target_name

DESCRIBED_GROUPS = 200
"""Past the largest so many, a group's title is its cause: each search visits every test."""
EXACT_REASONS = 20
"""Of more reasons than this, those that differ only in numbers and axis values are one."""

Owned = tuple[int, Finding]
"""A finding, with the index of its test."""


def group_failures(results: Sequence[Result]) -> tuple[Group, ...]:
    failed = [index for index, result in enumerate(results) if result.outcome == "failed"]
    regions = Regions(results)
    groups = []
    for rank, (members, cause) in enumerate(by_fault(results, failed)):
        where = regions.describe(members) if rank < DESCRIBED_GROUPS else None
        operator = missing_operator(_failures(results[members[0]])[0])
        lack = operator and f"missing operator {operator}"
        title = ": ".join(filter(None, (plural(len(members), "failure"), lack, where)))
        title += "" if lack or where else f": {cause}"
        members.sort(key=lambda index: not _is_new(results[index]))
        groups.append(_group(title, cause, members, results, operator=operator))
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


def group_omissions(results: Sequence[Result]) -> dict[str, tuple[Group, ...]]:
    """What the verdict does not rest on, by the field of `Summary` that holds it."""
    advisories: list[Owned] = []
    baselined: defaultdict[tuple[str, str], dict[int, None]] = defaultdict(dict)
    reasons: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, result in enumerate(results):
        if result.outcome == "skipped":
            reasons["skips"][_why_skipped(result)].append(index)
        elif result.attempts and result.attempts[-1].findings and not result.attempts[-1].failed:
            for finding in result.attempts[-1].findings:
                if finding.kind == "advisory":
                    advisories.append((index, finding))
                elif finding.kind in ("unchecked", "excused"):
                    reasons[finding.kind][first_line(finding)].append(index)
                elif finding.known_from == "baseline":
                    module = "" if finding.raised else result.axes.get("module", "")
                    baselined[finding.reason, module][index] = None
    found = {name: _largest_first(_by_reason(each, results)) for name, each in reasons.items()}
    found["baselined"] = _largest_first(
        _covered(reason, list(members), results) for (reason, _), members in baselined.items()
    )
    return found | {"advisories": _largest_first(_by_advisory(advisories, results))}


def with_missing_operators(result: Result) -> Result:
    """By its last attempt: a pass after a refusal shows that the operator is there."""
    faults = (f for f in result.attempts[-1].findings if f.kind in ("failure", "known", "advisory"))
    operators = tuple(dict.fromkeys(filter(None, map(missing_operator, faults))))
    return msgspec.structs.replace(result, missing_operators=operators) if operators else result


def rank_missing_operators(results: Sequence[Result]) -> tuple[Group, ...]:
    """A cell counts for each that it met. Another may wait behind the first."""
    blocked: defaultdict[tuple[str, str, str], list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        if result.missing_operators and is_cell(result.axes):
            for operator in result.missing_operators:
                blocked[operator, result.backend, result.variant].append(index)
    return _largest_first(
        _group(
            f"{operator} blocks {plural(len(members), 'cell')} on {target_name(*target)}",
            f"missing operator {operator}",
            members,
            results,
            operator=operator,
        )
        for (operator, *target), members in sorted(blocked.items())
    )


def _covered(reason: str, members: Sequence[int], results: Sequence[Result]) -> Group:
    modules = sorted({results[index].axes.get("module", "") for index in members} - {""})
    cause = f"{listed(modules)}: {reason}" if modules else reason
    return _group(f"{plural(len(members), 'test')}: {cause}", cause, members, results)


def _by_advisory(advisories: Sequence[Owned], results: Sequence[Result]) -> Iterator[Group]:
    """Without those that a failure of the same module explains: they are no further fault."""
    advised = {results[at].axes.get("module") for at, _ in advisories}
    failures = [
        (at, finding)
        for at, result in enumerate(results if advisories else ())
        if result.outcome == "failed" and result.axes.get("module") in advised
        for finding in _failures(result)
    ]
    found = [*failures, *advisories]
    for group in group_findings([(finding, results[at].axes) for at, finding in found]):
        broken = {results[found[at][0]].axes.get("module") for at in group if at < len(failures)}
        own = [found[at] for at in group if results[found[at][0]].axes.get("module") not in broken]
        if not own:
            continue
        members, lead = list(dict.fromkeys(at for at, _ in own)), own[0][1]
        modules = list(
            dict.fromkeys(filter(None, (results[m].axes.get("module") for m in members)))
        )
        title = plural(len(members), "cell") + (f" of {listed(modules)}" if modules else "")
        yield _group(f"{title}: {first_line(lead)}", first_line(lead), members, results, lead)


def _by_reason(reasons: Mapping[str, list[int]], results: Sequence[Result]) -> Iterator[Group]:
    located = [(Finding("unchecked", why), results[at[0]].axes) for why, at in reasons.items()]
    apart = [[at] for at in range(len(located))]
    for group in group_findings(located) if len(located) > EXACT_REASONS else apart:
        members = sorted({index for at in group for index in reasons[located[at][0].symptom]})
        reason = shared_headline([located[at] for at in group])
        yield _group(f"{plural(len(members), 'test')}: {reason}", reason, members, results)


def _group(
    title: str,
    cause: str,
    members: Sequence[int],
    results: Sequence[Result],
    finding: Finding | None = None,
    operator: str = "",
) -> Group:
    tests = tuple(dict.fromkeys([results[index].id for index in members]))
    return Group(title, tests, cause, tuple(members), finding, operator)


def _largest_first(groups: Iterator[Group]) -> tuple[Group, ...]:
    return tuple(sorted(groups, key=lambda group: -len(group.members)))


def _failures(result: Result) -> list[Finding]:
    """Of its last failed attempt. Where that has no finding, its first line stands for one."""
    attempt = result.last_failure
    if found := attempt.failures:
        return found
    line = attempt.headline.strip() or f"{attempt.outcome} without a message"
    return [Finding("failure", line.replace(result.id, "<test>") if "::" in result.id else line)]


def _why_skipped(result: Result) -> str:
    """A cell's finding has the reason without the case that its message names."""
    attempt = result.attempts[-1]
    for finding in attempt.findings:
        if finding.kind == "unchecked":
            return first_line(finding)
    return top_line(attempt.message) or "no reason given"


def _is_new(result: Result) -> bool:
    """A new failure makes the better example."""
    return result.track_record is None or result.track_record.status == "new"
