"""What `modtests.check` found: one finding a cause, and a table of checks by dtype."""

import html
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from modtests.cells.execution import Result
from modtests.devices.dtypes import dtype_name
from modtests.engine.variations.walks import PAST_BUDGET
from modtests_ci.grouping import group_findings, repeats
from modtests_ci.records.finding import Kind
from modtests_ci.wording import describe, listed

_WORDS: dict[Kind | None, str] = {
    "failure": "FAILED",
    "advisory": "advisory",
    "known": "xfail",
    None: "ok",
    "unchecked": "skip",
}
"""A place in the table shows the first of these that any of its results has."""
_SIZE = re.compile(r"(?<= )(\d+(?:,\d{3})*)(?=, |$)")


@dataclass(frozen=True, slots=True)
class Finding:
    """One cause, however many cells it shows in."""

    check: str
    case: str
    message: str
    """What is wrong and where; the last line is the cure."""
    backends: tuple[str, ...]
    dtypes: tuple[str, ...]
    modes: tuple[str, ...]
    also: tuple[str, ...]
    """The other checks in which the same cause shows."""
    kind: Kind = "failure"
    error: BaseException | None = field(default=None, compare=False)
    """What the module raised, if it did, with its traceback."""
    line: str = ""
    """Where the fault starts, as `file:number: code`; empty if that is not known."""
    cure: str = ""
    parents: tuple[str, ...] = ()
    """The modules that hold this one, and show the same fault."""

    def __str__(self) -> str:
        where = "; ".join(", ".join(axis) for axis in (self.backends, self.dtypes, self.modes))
        more = f" and {len(self.also) - 4} more" if len(self.also) > 4 else ""
        also = f"\nAlso shows in {', '.join(self.also[:4])}{more}." if self.also else ""
        also += f"\nRepeated by what holds it: {listed(self.parents)}." if self.parents else ""
        body = textwrap.indent(self.message + also, "    ")
        return f"{self.check} ({where}): {self.case}\n{body}"


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    failures: list[Finding]
    advisories: list[Finding]
    """A strict run makes them failures, but for those of the checks for accelerators."""
    skipped: list[Finding]
    """What could not be checked, and why."""
    excused: list[Finding]
    """The misses that a rule let pass, one a rule."""
    _checked: bool = field(compare=False)
    _title: str = field(compare=False)
    _table: list[list[str]] = field(compare=False)

    @property
    def ok(self) -> bool:
        """Nothing failed, and something was checked: a skip does not count."""
        return self._checked and not self.failures

    def __bool__(self) -> bool:
        """So that `assert modtests.check(case)` can fail."""
        return self.ok

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in self._table)
        return "\n\n".join([self._title, "\n".join(rows), *self._paragraphs()])

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr>{''.join(map(_html_cell, row))}</tr>" for row in self._table)
        notes = "".join(
            f'<pre style="white-space:pre-wrap">{html.escape(text)}</pre>'
            for text in self._paragraphs()
        )
        return f"<p><b>{html.escape(self._title)}</b></p><table>{rows}</table>{notes}"

    def _paragraphs(self) -> list[str]:
        skipped = _with_walks_joined(self.skipped)
        kinds = {"FAILED": self.failures, "ADVISORY": self.advisories, "SKIPPED": skipped}
        counts = f"failures: {len(self.failures)}, advisories: {len(self.advisories)}"
        verdict = "Passed" if self.ok else "Failed" if self.failures else "Nothing was checked"
        printed = {check for each in self.advisories for check in (each.check, *each.also)}
        echoes = [row[0] for row in self._table if "advisory" in row[1:] and row[0] not in printed]
        return [
            *(f"{kind} {finding}" for kind, findings in kinds.items() for finding in findings),
            *([f"Advisories that only repeat a failure: {listed(echoes)}."] if echoes else []),
            *([self._excuses()] if self.excused else []),
            f"{verdict} ({counts}).",
        ]

    def _excuses(self) -> str:
        lines = (f"    {', '.join((e.check, *e.also))}: {e.message}" for e in self.excused)
        return "\n".join(["EXCUSED", *dict.fromkeys(lines)])


def report_of(results: Sequence[Result], strict: set[str]) -> Report:
    """`strict` names the checks whose advisories are failures."""

    def fails(finding: Finding) -> bool:
        return finding.kind == "failure" or not strict.isdisjoint((finding.check, *finding.also))

    remarks = [replace(r, finding=each, error=None) for r in results for each in r.remarks]
    findings = list(_innermost([*results, *remarks]))
    backends = _distinct(r.cell.backend.name for r in results)
    on = " and ".join(f"{name} (simulated)" if name == "sim" else name for name in backends)
    return Report(
        [each for each in findings if fails(each)],
        [each for each in findings if not fails(each)],
        _by_reason([*results, *remarks], "unchecked"),
        _by_reason(remarks, "excused"),
        any(not r.finding or r.finding.kind != "unchecked" for r in results),
        f"{', '.join(_distinct(r.cell.family.name for r in results))} on {on}",
        _table(results, strict),
    )


def _innermost(results: Sequence[Result]) -> Iterator[Finding]:
    """One finding a cause. A module that only repeats a part's is named in that part's."""
    having = [r for r in results if r.finding and r.finding.kind in ("failure", "advisory")]
    inner = repeats([(r.finding, r.cell.axes) for r in having if r.finding])
    source = {id(having[outer]): having[at] for outer, at in inner.items()}
    groups = list(_by_cause(having))
    home = {id(result): index for index, group in enumerate(groups) for result in group}
    parents: dict[int, list[str]] = {index: [] for index in range(len(groups))}
    homes = {home[id(result)] for result in source.values()}
    for index, group in enumerate(groups):
        echoes = (r.finding and r.finding.echoes for r in group if id(r) not in source)
        if id(group[0]) in source and all(echoes) and index not in homes:
            parents[home[id(source[id(group[0])])]].append(group[0].cell.family.name)
            del parents[index]
    for index, names in parents.items():
        yield replace(_finding(groups[index]), parents=_distinct(names))


def _by_cause(having: Sequence[Result]) -> Iterator[list[Result]]:
    """Results of one case that share a cause, the most telling first."""
    for case in dict.fromkeys(result.case for result in having):
        own = [result for result in having if result.case is case]
        for group in group_findings([(r.finding, r.cell.axes) for r in own if r.finding]):
            yield [own[index] for index in group]


def _by_reason(results: Sequence[Result], kind: Kind) -> list[Finding]:
    groups: dict[object, list[Result]] = {}
    for result in results:
        if result.finding and result.finding.kind == kind:
            groups.setdefault((result.case, describe(result.finding)), []).append(result)
    return [_finding(group) for group in groups.values()]


def _with_walks_joined(skipped: Sequence[Finding]) -> Iterator[Finding]:
    """Each dtype and mode ends a walk elsewhere. One paragraph gives the sizes that all reached."""
    groups: dict[object, list[Finding]] = {}
    for number, each in enumerate(skipped):
        walk = (each.check, each.case, _SIZE.sub("", each.message))
        groups.setdefault(walk if PAST_BUDGET in each.message else number, []).append(each)
    for first, *others in groups.values():
        parts = _SIZE.split(first.message)
        for other in others:
            pairs = zip(parts[1::2], _SIZE.findall(other.message), strict=True)
            parts[1::2] = [min(pair, key=lambda size: int(size.replace(",", ""))) for pair in pairs]
        axes: dict[str, Any] = {
            axis: _distinct(name for each in (first, *others) for name in getattr(each, axis))
            for axis in ("backends", "dtypes", "modes", "also")
        }
        yield replace(first, message="".join(parts), **axes)


def _finding(group: list[Result]) -> Finding:
    lead = group[0].finding
    assert lead is not None
    cells = [r.cell for r in group if r.cell.check.name == lead.check]
    return Finding(
        lead.check,
        lead.case,
        describe(lead),
        _distinct(cell.backend.name for cell in cells),
        _distinct(dtype_name(cell.dtype) for cell in cells),
        _distinct(cell.mode for cell in cells),
        _distinct(r.cell.check.name for r in group)[1:],
        lead.kind,
        group[0].error,
        lead.line,
        lead.cure,
    )


def _table(results: Sequence[Result], strict: set[str]) -> list[list[str]]:
    seen: dict[tuple[str, str], set[Kind | None]] = {}
    for result in results:
        kind = result.finding.kind if result.finding else None
        place = (result.cell.check.name, dtype_name(result.cell.dtype))
        fails = kind == "advisory" and result.cell.check.name in strict
        seen.setdefault(place, set()).add("failure" if fails else kind)
    dtypes = _distinct(dtype for _, dtype in seen)

    def word(check: str, dtype: str) -> str:
        return next((w for s, w in _WORDS.items() if s in seen.get((check, dtype), ())), "-")

    order = (check.name for result in results for check in result.cell.family.checks)
    checks = [check for check in _distinct(order) if any((check, d) in seen for d in dtypes)]
    return [["check", *dtypes], *([c, *(word(c, dtype) for dtype in dtypes)] for c in checks)]


def _html_cell(text: str) -> str:
    colour = {"FAILED": "color:#d1242f;font-weight:bold", "advisory": "color:#bf8700"}
    return f'<td style="text-align:left;{colour.get(text, "")}">{html.escape(text)}</td>'


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
