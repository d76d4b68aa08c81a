"""What a backend supports: each module by dtype, and the operators that block the most cells."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from modtests_ci.records.plan import is_cell
from modtests_ci.records.summary import Group, Result, Summary, Target
from modtests_ci.report.blocks import Entry, Folded, Line, Section, Span, Spans, Table, link
from modtests_ci.report.phrases import target_label
from modtests_ci.text import clip
from modtests_ci.wording import listed, plural

_STATES = {
    "blocked": "blocked",
    "failed": "failed",
    "missing": "incomplete",
    "xfailed": "caveat",
    "quarantined": "caveat",
    "flaky": "flaky",
}
"""What keeps a cell from counting as supported, gravest first, each with its style."""
_NAME_LIMIT = 100
_TARGETS = 20
_OPEN_ROWS = 15
_LEGEND = (
    "Counts are of the cells of a module and dtype. A blocked cell met a missing operator, "
    "whether or not that failed the run. A blank has no cell."
)


def backend_sections(summary: Summary, rows: int) -> list[Section]:
    return [*missing_operators(summary, rows), *_supported(summary, rows)]


def missing_operators(summary: Summary, rows: int, brief: bool = False) -> Iterator[Section]:
    """One entry a backend, with up to `rows` operators."""
    ranked: defaultdict[Target, list[tuple[int, Group]]] = defaultdict(list)
    for number, group in enumerate(summary.missing_operators):
        example = summary.tests[group.members[0]]
        ranked[example.backend, example.variant].append((number, group))
    targets = _worth_showing(ranked, summary)
    entries = [_ranking(each, ranked[each], summary, rows, brief) for each in targets[:_TARGETS]]
    if entries:
        yield Section("Missing operators", entries, len(targets), "backend")


def _supported(summary: Summary, rows: int) -> Iterator[Section]:
    """One entry a backend, with up to `rows` modules."""
    cells: defaultdict[Target, list[Result]] = defaultdict(list)
    for test in summary.tests:
        if test.axes and is_cell(test.axes):
            cells[test.backend, test.variant].append(test)
    targets = _worth_showing(cells, summary)
    if entries := [_support(each, cells[each], rows) for each in targets[:_TARGETS]]:
        yield Section("Support", entries, len(targets), "backend")


def _worth_showing(targets: Iterable[Target], summary: Summary) -> list[Target]:
    """Nobody brings cpu up, so its gaps matter only beside a failure, be that an accepted one."""
    return [each for each in sorted(targets) if each[0] != "cpu" or _has_failures(each, summary)]


def _has_failures(target: Target, summary: Summary) -> bool:
    return any(
        (test.backend, test.variant) == target
        and is_cell(test.axes)
        and (test.outcome == "failed" or any(each.known_from for each in test.findings))
        for test in summary.tests
        if test.outcome in ("failed", "xfailed")
    )


def _ranking(
    target: Target, groups: Sequence[tuple[int, Group]], summary: Summary, rows: int, brief: bool
) -> Entry:
    def row(number: int, group: Group) -> list[Spans]:
        tests = [summary.tests[index] for index in group.members]
        return [
            [Span(clip(group.missing_operator, _NAME_LIMIT), "strong")],
            [Span(f"{len(tests):,}", "", link(group=f"missing_operators-{number}"))],
            [Span(_names(test.axes["module"] for test in tests))],
            [Span(_names(test.axes["dtype"] for test in tests))],
        ]

    blocked = len({index for _, group in groups for index in group.members})
    verb = "blocks" if len(groups) == 1 else "block"
    words = f": {plural(len(groups), 'operator')} {verb} {plural(blocked, 'cell')}."
    lead = Line([Span(_label(target), "strong"), Span(words)])
    shown, rest = [row(*each) for each in groups[:rows]], _rest(len(groups) - rows, "operator")
    if brief:
        lines = [
            Line([*name, Span(f": {plural(len(group.members), 'cell')} of "), *modules])
            for (_, group), (name, _, modules, _) in zip(groups, shown, strict=False)
        ]
        return [lead, *lines, *rest]
    header = ["Operator", "Cells", "Modules", "dtypes"]
    if len(shown) <= _OPEN_ROWS:
        return [lead, Table(header, shown), *rest]
    others = Folded("The other operators", [Table(header, shown[_OPEN_ROWS:]), *rest])
    return [lead, Table(header, shown[:_OPEN_ROWS]), others]


def _support(target: Target, tests: Sequence[Result], rows: int) -> Entry:
    states = Counter(
        [
            (t.axes["module"], t.axes["dtype"], "blocked" if t.missing_operators else t.outcome)
            for t in tests
        ]
    )
    modules: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(
        lambda: defaultdict(Counter)
    )
    troubled: Counter[str] = Counter()
    for (module, dtype, state), count in states.items():
        modules[module][dtype][state] = count
        troubled[module] += count * (state in _STATES)
    operators: defaultdict[str, set[str]] = defaultdict(set)
    for test in tests:
        if test.missing_operators:
            operators[test.axes["module"]].update(test.missing_operators)
    dtypes = sorted({dtype for _, dtype, _ in states})
    where = target_label(*target)

    def row(module: str) -> list[Spans]:
        counts = (
            _counted(
                modules[module].get(dtype), link(environment=where, module=module, dtype=dtype)
            )
            for dtype in dtypes
        )
        lacking = [[Span(_names(operators.get(module, ())))]] if operators else []
        return [[Span(clip(module, _NAME_LIMIT))], *counts, *lacking]

    ordered = sorted(modules, key=lambda module: (not troubled[module], module))
    header = ["Module", *(clip(each, _NAME_LIMIT) for each in dtypes)]
    table = Table(header + ["Missing operators"] * bool(operators), [*map(row, ordered[:rows])])
    passing = {module for module, _, state in states if state == "passed"}
    whole = sum(not troubled[module] for module in passing)
    words = f": {whole:,} of {plural(len(modules), 'module')} passed in every cell that ran."
    legend, rest = Line([Span(_LEGEND, "quiet")]), _rest(len(modules) - rows, "module")
    lead = Line([Span(_label(target), "strong"), Span(words)])
    return [lead, Folded("Module × dtype", [legend, table, *rest])]


def _counted(states: Mapping[str, int] | None, to: str) -> Spans:
    """As in `3 blocked, 1 failed of 24`, or `24 passed`."""
    if not states:
        return []
    shown = [state for state in _STATES if state in states]
    if not shown:
        state = "passed" if "passed" in states else "skipped"
        return [Span(f"{states[state]:,} {state}", "quiet", to)]
    spans = (Span(f"{states[state]:,} {state}", _STATES[state], to) for state in shown)
    joined = [each for span in spans for each in (Span(", "), span)]
    return [*joined[1:], Span(f" of {sum(states.values()):,}", "quiet")]


def _label(target: Target) -> str:
    return clip(target_label(*target), _NAME_LIMIT)


def _names(names: Iterable[str]) -> str:
    return listed([clip(name, _NAME_LIMIT) for name in sorted(set(names))], 4)


def _rest(count: int, noun: str) -> list[Line]:
    return [Line([Span(f"... and {plural(count, f'more {noun}')}.", "quiet")])] * (count > 0)
