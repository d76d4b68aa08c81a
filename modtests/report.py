"""What `modtests.check` found: one finding a cause, and a table of checks by dtype."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from modtests.devices.dtypes import dtype_name
from modtests.engine.diagnosis import WRONG_DTYPE
from modtests.engine.factories import describe
from modtests.engine.outcomes import Outcome, Status

_WORDS: dict[Status, str] = {
    "failed": "FAILED",
    "advisory": "advisory",
    "xfailed": "xfail",
    "passed": "ok",
    "skipped": "skip",
}
"""A place in the table shows the first of these that any of its outcomes has."""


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

    def __str__(self) -> str:
        where = "; ".join(", ".join(axis) for axis in (self.backends, self.dtypes, self.modes))
        more = f" and {len(self.also) - 4} more" if len(self.also) > 4 else ""
        also = f"\nAlso shows in {', '.join(self.also[:4])}{more}." if self.also else ""
        body = textwrap.indent(self.message + also, "    ")
        return f"{self.check} ({where}): {self.case}\n{body}"


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    failures: list[Finding]
    advisories: list[Finding]
    """Empty in a strict run, where they are failures."""
    skipped: list[Finding]
    """What could not be checked, and why."""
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
        kinds = {"FAILED": self.failures, "ADVISORY": self.advisories, "SKIPPED": self.skipped}
        counts = f"failures: {len(self.failures)}, advisories: {len(self.advisories)}"
        verdict = "Passed" if self.ok else "Failed" if self.failures else "Nothing was checked"
        return [
            *(f"{kind} {finding}" for kind, findings in kinds.items() for finding in findings),
            f"{verdict} ({counts}).",
        ]


def report_of(outcomes: Sequence[Outcome], strict: bool) -> Report:
    groups = _by_cause([o for o in outcomes if o.status in ("failed", "advisory")])
    sure = [strict or group[0].status == "failed" for group in groups]
    skips: dict[object, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.status == "skipped":
            skips.setdefault((outcome.case, outcome.message), []).append(outcome)
    backends = _distinct(o.cell.backend.name for o in outcomes)
    on = " and ".join(f"{name} (simulated)" if name == "sim" else name for name in backends)
    return Report(
        [_finding(group) for group, fails in zip(groups, sure, strict=True) if fails],
        [_finding(group) for group, fails in zip(groups, sure, strict=True) if not fails],
        [_finding(group) for group in skips.values()],
        any(outcome.status != "skipped" for outcome in outcomes),
        f"{', '.join(_distinct(o.cell.family.name for o in outcomes))} on {on}",
        _table(outcomes, strict),
    )


def _by_cause(outcomes: list[Outcome]) -> list[list[Outcome]]:
    """Outcomes of one case that share a cause, the most telling first."""
    ranked = sorted(outcomes, key=lambda o: o.status != "failed")
    sources = [o for o in reversed(ranked) if o.cause != WRONG_DTYPE]
    first = {(o.case, o.cell.check.name): o for o in sources}
    in_dtype = {(o.case, o.cell.check.name, o.cell.dtype): o for o in sources}

    def root(outcome: Outcome) -> Outcome:
        for name in outcome.cell.check.echoes:
            source = first.get((outcome.case, name))
            if outcome.status == "advisory":  # A fault in another dtype does not explain one.
                source = in_dtype.get((outcome.case, name, outcome.cell.dtype))
            if source and (source.status == "failed" or outcome.status != "failed"):
                return root(source)
        return outcome

    groups: dict[object, list[Outcome]] = {}
    for outcome in sorted(ranked, key=lambda o: root(o) is not o):
        source = root(outcome)
        groups.setdefault((source.case, source.cause or source.cell.check.name), []).append(outcome)
    return list(groups.values())


def _finding(group: list[Outcome]) -> Finding:
    lead = group[0]
    cells = [o.cell for o in group if o.cell.check.name == lead.cell.check.name]
    return Finding(
        lead.cell.check.name,
        describe(lead.case, lead.cell.family.name),
        lead.message,
        _distinct(cell.backend.name for cell in cells),
        _distinct(dtype_name(cell.dtype) for cell in cells),
        _distinct(cell.mode for cell in cells),
        _distinct(o.cell.check.name for o in group)[1:],
    )


def _table(outcomes: Sequence[Outcome], strict: bool) -> list[list[str]]:
    seen: dict[tuple[str, str], set[Status]] = {}
    for outcome in outcomes:
        status = "failed" if strict and outcome.status == "advisory" else outcome.status
        place = (outcome.cell.check.name, dtype_name(outcome.cell.dtype))
        seen.setdefault(place, set()).add(status)
    dtypes = _distinct(dtype for _, dtype in seen)

    def word(check: str, dtype: str) -> str:
        return next((w for s, w in _WORDS.items() if s in seen.get((check, dtype), ())), "-")

    order = (check.name for outcome in outcomes for check in outcome.cell.family.checks)
    checks = [check for check in _distinct(order) if any((check, d) in seen for d in dtypes)]
    return [["check", *dtypes], *([c, *(word(c, dtype) for dtype in dtypes)] for c in checks)]


def _html_cell(text: str) -> str:
    colour = {"FAILED": "color:#d1242f;font-weight:bold", "advisory": "color:#bf8700"}
    return f'<td style="text-align:left;{colour.get(text, "")}">{html.escape(text)}</td>'


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
