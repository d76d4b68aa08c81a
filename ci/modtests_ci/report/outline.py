"""The summary as a document of blocks, which the terminal, Markdown and the page each set."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from modtests_ci.records.coverage import Total
from modtests_ci.records.summary import DeviceUse, Error, Group, Note, Result, ShardRun, Summary
from modtests_ci.report.blocks import (
    Block,
    Command,
    Entry,
    Folded,
    Line,
    Listing,
    Section,
    Span,
    Spans,
    Table,
    link,
)
from modtests_ci.report.changes import against_default_branch, changes_section, time_section
from modtests_ci.report.digest import Digest, FailureGroup, Gap
from modtests_ci.report.phrases import (
    SIMULATED,
    device_sentences,
    explanation_phrase,
    flake_rate,
    on_target,
    tally,
    target_label,
    track_record_phrase,
)
from modtests_ci.text import clip, excerpt
from modtests_ci.wording import describe, duration, listed, plural, size, unknown_use

T = TypeVar("T")

_SPAN_LIMIT = 1_000
_TRACEBACK_LIMIT = 6_000
_ERROR_LINES = 8
_MEMBERS = 30
_SHARD_LINES = 8


def totals(digest: Digest) -> Spans:
    """As in `120 tests: 3 failed, 117 passed`."""
    spans = [Span(plural(digest.counts["total"], "test"))]
    if digest.counts["total"]:
        spans += [Span(": "), *_tally(digest.counts)]
    if digest.errors:
        spans += [Span("; "), Span(digest.errors, digest.summary.verdict)]
    if digest.advisories:
        spans += [Span("; "), Span(digest.advisories, "caveat")]
    return spans


def preamble(digest: Digest) -> Iterator[Line]:
    if digest.novelty:
        yield _line(Span("Is it your change?", "strong"), Span(f" {digest.novelty}"))
    yield from against_default_branch(digest.summary.changes)
    yield from map(_coverage, digest.summary.coverage)
    yield from limits(digest)
    if digest.simulated:
        caveat = "is a device simulated on the CPU: it is no evidence about real hardware."
        yield _line(Span(f"{SIMULATED} {caveat}", "caveat"))


def limits(digest: Digest) -> list[Line]:
    return [_line(Span(limit, "caveat")) for limit in digest.limits]


def sections(digest: Digest, limit: int, backends: Iterable[Section]) -> list[Section]:
    """`backends` are those on what each supports, in the form that suits the view."""
    time = [*device_use(digest), *time_section(digest.summary.time_by_file, limit)]
    return [*topics(digest, limit), *backends, *_results(digest), *time, *shards(digest)]


def topics(digest: Digest, limit: int, only_urgent: bool = False) -> list[Section]:
    """The sections that have something to say, most urgent first, with up to `limit` entries."""
    summary = digest.summary

    def section(title: str, noun: str, items: Sequence[T], show: Callable[[T], Entry]) -> Section:
        return Section(title, [show(item) for item in items[:limit]], len(items), noun)

    def grouped(title: str, noun: str, field: str) -> Section:
        groups = list(enumerate(getattr(summary, field)))
        return section(title, noun, groups, lambda g: _omission(f"{field}-{g[0]}", g[1], summary))

    urgent = [
        section("Failures", "group", digest.failures, lambda each: _failure(each, digest)),
        section("Errors outside the tests", "error", summary.errors, _error),
        section("Missing", "shard", digest.gaps, _gap),
        changes_section(summary.changes, limit),
        section("Flaky", "flaky test", digest.flaky, _flaky),
    ]
    others = [
        section("Quarantined", "quarantined test", digest.quarantined, _quarantined),
        grouped("Advisories", "advisory", "advisories"),
        section("Notes", "note", summary.notes, _note),
        grouped("Chosen because", "reason", "chosen"),
        grouped("Covered by the baseline", "entry", "baselined"),
        grouped("Skipped", "reason", "skips"),
        grouped("Passed with a case unchecked", "reason", "unchecked"),
        grouped("Passed with a miss excused", "reason", "excused"),
    ]
    return [each for each in (urgent if only_urgent else urgent + others) if each.total]


def device_use(digest: Digest) -> Iterator[Section]:
    if entries := [*map(_use, digest.summary.device_use)]:
        yield Section("Device use", entries, len(entries), "backend")


def shards(digest: Digest) -> Iterator[Section]:
    runs = digest.summary.shards
    if not runs:
        return
    entries: list[Entry] = [[_line(Span(sentence))] for sentence in digest.balance[:_SHARD_LINES]]
    for state in ("absent", "cut-off", "interrupted"):
        if names := [target_label(run.id, run.variant) for run in runs if run.state == state]:
            label = Span(f"{state.capitalize()}:", "incomplete")
            entries.append([_line(label, Span(f" {', '.join(names)}."))])
    entries += [[_line(Span(sentence))] for sentence in device_sentences(runs)[:_SHARD_LINES]]
    header = ["Shard", "State", "Tests", "Planned", "Took", "Workers", "Ran on"]
    entries.append([Folded("Each shard", [Table(header, [*map(_shard_row, runs)])])])
    if rows := [*dict.fromkeys(row for run in runs for row in _device_rows(run))]:
        header = ["Host", "Device", "Model", "Architecture", "UUID", "Driver", "Libraries"]
        table = Table(header, [[[Span(cell)] for cell in row] for row in rows])
        entries.append([Folded("Each device", [table])])
    yield Section("Shards", entries, len(entries), "item")


def _coverage(total: Total) -> Line:
    size = f"{total.percent:.{total.precision}f}% of {plural(len(total.files), 'file')}"
    rest = "" if total.is_whole else ", from only a part of the tests"
    label = Span(f"Coverage{total.variant and f' of {total.variant}'}:", "strong")
    return _line(label, Span(f" {size}{rest}."))


def _results(digest: Digest) -> Iterator[Section]:
    grid = digest.grid
    targets = list(grid.targets.values())
    rows = [
        [[Span(name)], *(_tally(grid.cells.get((each, dtype), {})) for each in targets)]
        for dtype, name in grid.dtypes.items()
    ]
    if any(grid.dtypes) or len(targets) > 1:
        header = ["dtype" if any(grid.dtypes) else "", *targets]
        yield Section("Results", [[Table(header, rows)]], 1, "table")


def _line(*spans: Span, recent: str = "") -> Line:
    return Line([s._replace(text=clip(s.text, _SPAN_LIMIT)) for s in spans if s.text], recent)


def _tally(counts: Mapping[str, int]) -> Spans:
    spans = [span for name, text in tally(counts) for span in (Span(", "), Span(text, name))]
    return spans[1:]


def _named(test: Result, *remarks: str) -> Line:
    to = link(test=test.id, on=target_label(test.backend, test.variant))
    remark = "; ".join(filter(None, remarks))
    return _line(
        Span(test.id, "code", to),
        Span(on_target(test), "quiet"),
        Span(remark and f": {remark}"),
        recent=test.track_record.recent if test.track_record else "",
    )


def _evidence(test: Result, title: str = "", first: bool = False) -> Iterator[Block]:
    failure = test.last_failure
    if not title.endswith(failure.headline.strip()):
        yield _line(Span(failure.headline.strip(), "error"))
    if test.explanation:
        yield _line(Span(f"It {explanation_phrase(test.explanation)}."))
    if test.command:
        yield Command(test.command)
    if rest := failure.message.partition("\n")[2].strip("\r\n"):
        yield Folded("Traceback", [Listing(excerpt(rest, _TRACEBACK_LIMIT))], urgent=first)


def _members(first: Sequence[Result], total: int, to: str) -> Folded:
    lines = [
        _named(test, track_record_phrase(test.track_record) if test.track_record else "")
        for test in first
    ]
    if total > len(first):
        lines.append(_line(Span(f"... and {total - len(first):,} more.")))
    return Folded(f"The {total:,} tests", lines, to)


def _failure(failure: FailureGroup, digest: Digest) -> Entry:
    history = Span(failure.history, "new" if failure.new else "known")
    blocks = [
        _line(Span(failure.group.title, "strong"), Span(failure.history and " "), history),
        _named(failure.example, failure.example.reason),
        *_evidence(failure.example, failure.group.title, first=failure is digest.failures[0]),
    ]
    if len(failure.group.members) > 1:
        first = [digest.summary.tests[index] for index in failure.group.members[:_MEMBERS]]
        blocks.append(_members(first, len(failure.group.members), link(group=failure.number)))
    return blocks


def _omission(key: str, group: Group, summary: Summary) -> Entry:
    to = link(group=key)
    if group.finding is None:
        count = plural(len(group.members), "test")
        return [_line(Span(count, "strong", to), Span(f": {group.cause}"))]
    first = [summary.tests[index] for index in group.members[:_MEMBERS]]
    rest = describe(group.finding).partition("\n")[2]
    return [
        _line(Span(group.title, "strong")),
        *([Listing(excerpt(rest, _TRACEBACK_LIMIT))] if rest else []),
        _named(first[0], group.finding.case),
        *([_members(first, len(group.members), to)] if len(first) > 1 else []),
    ]


def _error(error: Error) -> Entry:
    return _message(error.message, error.shard and f"{error.shard}: ")


def _message(message: str, label: str = "") -> Entry:
    headline, *rest = message.strip().replace("\r\n", "\n").split("\n")
    blocks: list[Block] = [_line(Span(label, "strong"), Span(headline))]
    # A traceback ends with its cause.
    ending = "\n".join(clip(line, _SPAN_LIMIT) for line in rest[-_ERROR_LINES:])
    if len(rest) > _ERROR_LINES:
        whole = Listing(excerpt(message, _TRACEBACK_LIMIT))
        return [*blocks, Listing(f"...\n{ending}"), Folded("The whole message", [whole])]
    return [*blocks, Listing(ending)] if ending else blocks


def _gap(gap: Gap) -> Entry:
    first, count = gap.tests[0], len(gap.tests)
    line = _line(Span(gap.title, "strong"), Span(gap.reason and f" ({gap.reason.rstrip('.')})"))
    if count == 1:
        return [line, _named(first)]
    environment = target_label(first.backend, first.variant)
    to = link(outcome="missing", environment=environment, shard=first.shard)
    return [line, _members(gap.tests[:_MEMBERS], count, to)]


def _flaky(test: Result) -> Entry:
    failed = sum(attempt.failed for attempt in test.attempts)
    now = f"failed {failed} of {plural(len(test.attempts), 'attempt')}" if failed else ""
    known = (
        test.track_record
        and test.track_record.flaky_runs
        and f"flaky in {flake_rate(test.track_record)}"
    )
    return [_named(test, now, known or ""), *_evidence(test)]


def _quarantined(test: Result) -> Entry:
    return [_named(test, test.reason), Folded("Its failure", list(_evidence(test)))]


def _use(use: DeviceUse) -> Entry:
    seen = "were seen to use" if use.unknown else "used"
    counted = f": {use.used:,} of {plural(use.tests, 'test')} {seen} the device."
    lines = [_line(Span(target_label(use.backend, use.variant), "strong"), Span(counted))]
    if use.unused:
        files = [f"{file} ({duration(s)})" for file, s in use.unused_by_file.items() if s >= 0.05]
        where = f", most in {listed(files)}" if files else ""
        spent = (
            f"{plural(use.unused, 'test')} never touched it, and took "
            f"{use.unused_seconds / 60:,.2f} of {use.seconds / 60:,.2f} device minutes{where}."
        )
        lines.append(_line(Span(spent)))
    if use.unknown:
        lines.append(_line(Span(unknown_use(use))))
    if use.peak_bytes is not None:
        to = link(test=use.peak_test, on=target_label(use.backend, use.variant))
        most = Span(f"Peak memory: {size(use.peak_bytes)}, in ")
        lines.append(_line(most, Span(use.peak_test, "code", to)))
    return lines


def _shard_row(shard: ShardRun) -> list[Spans]:
    ran = shard.state != "absent"
    machine = shard.environment
    torch = machine.torch and f"torch {machine.torch}"
    cells = [
        target_label(shard.id, shard.variant),
        shard.state + (f" in job attempt {shard.job_attempt}" if shard.job_attempt > 1 else ""),
        f"{shard.tests:,}",
        duration(shard.planned_seconds) if shard.planned_seconds else "",
        duration(shard.seconds) if ran else "",
        str(shard.workers) if ran else "",
        ", ".join(filter(None, [machine.host, torch, *sorted(set(machine.devices))])),
    ]
    return [[Span(cell)] for cell in cells]


def _device_rows(shard: ShardRun) -> Iterator[tuple[str, ...]]:
    machine = shard.environment
    libraries = ", ".join(map(" ".join, machine.libraries.items()))
    for each in machine.accelerators:
        yield machine.host, each.id, each.name, each.architecture, each.uuid, each.driver, libraries


def _note(note: Note) -> Entry:
    blocks = _message(note.message)
    return [*blocks, Listing(note.snippet)] if note.snippet else blocks
