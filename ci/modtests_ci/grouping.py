"""Which findings are one fault. The summary and `modtests.check` both ask here.

Each finding has a few keys, and findings that share a key are in one group.
"""

from collections.abc import Hashable, Iterator, Sequence

from modtests_ci.records.finding import WRONG_DTYPE, Finding
from modtests_ci.records.operators import missing_operator
from modtests_ci.records.plan import Axes
from modtests_ci.signatures import BARE_ASSERTION, headline, without_axes, without_numbers

Located = tuple[Finding, Axes]

_ERROR_START = 40
"""Within one module, errors that begin alike are one: their ends name dtypes and shapes."""


def group_findings(located: Sequence[Located]) -> list[list[int]]:
    """Indices into `located`. In a group, failures precede advisories, and echoes come last.

    A failure that is known only as text is a finding with just a `symptom`.
    """
    ranked = sorted(range(len(located)), key=lambda index: located[index][0].kind != "failure")
    inner = repeats(located)
    sources = _roots(_sources(located, ranked) | inner)
    keys = [list(_keys(*each)) for each in located]
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key] = key = leaders[above]
        return key

    originals = [index for index in ranked if index not in sources]
    for index in originals:
        for key in keys[index]:
            leaders[leader(key)] = leader(keys[index][0])
    groups: dict[Hashable, list[int]] = {}
    for index in (*originals, *sources):
        # An echo joins two groups with each other no more than it founds one.
        own = () if index in inner and index in sources else keys[index]
        choices = (*own, keys[sources.get(index, index)][0])
        groups.setdefault(leader(next(k for k in choices if k in leaders)), []).append(index)
    return list(groups.values())


def repeats(located: Sequence[Located]) -> dict[int, int]:
    """For each finding that repeats one in a part of its module, the innermost such."""
    first: dict[Hashable, int] = {}
    holders = [index for index, (finding, _) in enumerate(located) if finding.parts]
    for index, (finding, axes) in enumerate(located if holders else ()):
        first.setdefault((axes.get("module"), _evidence(finding, axes)), index)
    found = {}
    for index in holders:
        parts, evidence = located[index][0].parts, _evidence(*located[index])
        sources = [first[part, evidence] for part in parts if (part, evidence) in first]
        if sources:
            found[index] = min(sources, key=lambda at: len(located[at][0].parts))
    return _roots(found)


def _roots(sources: dict[int, int]) -> dict[int, int]:
    """Follows each to its end. Findings that explain each other explain nothing."""
    roots = {}
    for start, index in sources.items():
        seen = {start}
        while index in sources and index not in seen:
            seen.add(index)
            index = sources[index]
        if index not in sources:
            roots[start] = index
    return roots


def _evidence(finding: Finding, axes: Axes) -> Hashable:
    what = without_numbers(without_axes(finding, axes)) if finding.raised else finding.check
    return finding.kind, finding.line, what


def shared_headline(located: Sequence[Located]) -> str:
    """Leaves out only what differs within the group. If all of it differs, it is the first's."""
    lines = {headline(finding) for finding, _ in located}
    if len(lines) > 1:
        lines = set(map(without_numbers, lines))
    if len(lines) > 1:
        lines = {without_numbers(without_axes(*each)) for each in located}
    return lines.pop() if len(lines) == 1 else headline(located[0][0])


def _keys(finding: Finding, axes: Axes) -> Iterator[Hashable]:
    module = axes.get("module", "")
    if operator := missing_operator(finding):
        yield "operator", operator
        return
    if finding.cause:
        yield "cause", module, finding.cause
    if finding.check and not finding.raised:
        # Wrong numbers in two modules give no sign of being one fault.
        if not finding.cause:
            yield "check", module, finding.check
        return
    error = without_axes(finding, axes)
    bare = BARE_ASSERTION.fullmatch(error)
    yield "error", finding.line if bare or finding.check else "", without_numbers(error)
    if finding.check:
        yield "origin", module, finding.line or error[:_ERROR_START]
        if not bare:  # At another line, it is the same error only word for word.
            yield "error", "", error


def _sources(located: Sequence[Located], ranked: Sequence[int]) -> dict[int, int]:
    """For each echo, the finding in the same case of another check that explains it."""
    first: dict[tuple[str | None, ...], int] = {}
    shown: set[Hashable] = set()
    for index in ranked:
        finding, axes = located[index]
        if finding.check and finding.cause != WRONG_DTYPE:
            where = axes.get("module"), finding.case, finding.check
            first.setdefault(where, index)
            first.setdefault((*where, axes.get("dtype")), index)
            shown.add((*where, finding.varies, axes.get("dtype")))

    def root(index: int, seen: tuple[int, ...]) -> int:
        finding, axes = located[index]
        fails = finding.kind == "failure"
        for check in finding.echoes:
            where = axes.get("module"), finding.case, check
            if where not in first:
                continue
            # An advisory explains no failure. A fault in another dtype explains no advisory, and no
            # failure that takes a variation, unless that variation fails in its dtype too.
            there = *where[:2], finding.check, finding.varies, located[first[where]][1].get("dtype")
            crosses = fails and (not finding.varies or check in finding.varies or there in shown)
            for source in (first.get((*where, axes.get("dtype"))), first.get(where))[: 1 + crosses]:
                if source is None or source in seen:
                    continue
                if not fails or located[source][0].kind == "failure":
                    return root(source, (*seen, source))
        return index

    sources: dict[int, int] = {}
    for index in ranked:
        finding = located[index][0]
        may_echo = finding.echoes and not missing_operator(finding)
        if may_echo and (source := root(index, (index,))) != index:
            sources[index] = source
    # Checks that echo each other explain nothing.
    return {index: source for index, source in sources.items() if source not in sources}
