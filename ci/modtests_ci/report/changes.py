"""A comparison, and where the time went, as blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from modtests_ci.records.changes import Change, Changes, Setting, Spent
from modtests_ci.report.blocks import Block, Entry, Folded, Line, Section, Span, Spans, Table, link
from modtests_ci.report.phrases import revision_phrase, target_label
from modtests_ci.text import clip
from modtests_ci.wording import duration, listed, plural

_KINDS = {
    "broken": ("broken", "failed"),
    "changed_cause": ("failing with another error", "failed"),
    "missing": ("without a result", "missing"),
    "gone": ("gone", "caveat"),
    "newly_skipped": ("newly skipped", "caveat"),
    "slower": ("slower", "caveat"),
    "fixed": ("fixed", "passed"),
    "added": ("added", ""),
}
"""The words and style of each, most urgent first."""
_OPEN_LINES = 5
_NAMED_FILES = 3
_ID_LIMIT = 300
_NOTABLE_SECONDS = 10

Owned = tuple[Change, Changes]


def tally(comparisons: Sequence[Changes]) -> Spans:
    """As in `1 broken, 20 gone`."""
    spans = [
        span
        for kind, found in _by_kind(comparisons)
        for span in (Span(", "), Span(_counted(kind, found), _KINDS[kind][1]))
    ]
    compared = sum(each.compared for each in comparisons)
    return spans[1:] or [Span(f"no change in {plural(compared, 'test')}")]


def against_default_branch(comparisons: Sequence[Changes]) -> Iterator[Line]:
    """For a summary, beside its verdict."""
    if any(each.compared for each in comparisons) or _by_kind(comparisons):
        differences = listed([*dict.fromkeys(filter(None, map(_old_side, comparisons)))])
        label = Span("Against the default branch", "strong")
        where = Span(f" ({clip(differences, _ID_LIMIT)}): " if differences else ": ")
        yield Line([label, where, *tally(comparisons), Span(".")])


def changes_section(comparisons: Sequence[Changes], limit: int) -> Section:
    """For a summary: one entry for each kind of change, with up to `limit` of its tests."""
    entries: list[Entry] = []
    for kind, found in _by_kind(comparisons):
        if all(change.now == "missing" and not change.absent for change, _ in found):
            continue  # The summary has a section of its own for those.
        lines = [_test(kind, *each) for each in found[:limit]]
        if len(found) > limit:
            lines.append(Line([Span(f"... and {len(found) - limit:,} more, in summary.json.")]))
        blocks: list[Block] = [Line([Span(_counted(kind, found), "strong")]), *lines]
        if min(limit, len(found)) > _OPEN_LINES:
            more = f"{len(found) - _OPEN_LINES:,} more"
            blocks[_OPEN_LINES + 1 :] = [Folded(more, lines[_OPEN_LINES:])]
        entries.append(blocks)
    entries += [
        [time_line(each)]
        for each in comparisons
        if each.seconds[1] >= max(2 * each.seconds[0], each.seconds[0] + _NOTABLE_SECONDS)
    ]
    return Section("What changed", entries, len(entries), "kind")


def comparison_sections(comparisons: Sequence[Changes], limit: int) -> list[Section]:
    """For `modtests compare`: one section for each kind of change."""
    return [
        Section(
            _words(kind, found).capitalize(),
            [[_test(kind, *each)] for each in found[:limit]],
            len(found),
            "test",
        )
        for kind, found in _by_kind(comparisons)
    ]


def comparison_preamble(comparisons: Sequence[Changes], caveats: Sequence[str]) -> Iterator[Line]:
    for each in comparisons:
        for name, setting in (("Old:", each.old), ("New:", each.new)):
            yield Line([Span(name, "strong"), Span(f" {clip(_described(setting), _ID_LIMIT)}")])
        if any(each.seconds):
            yield time_line(each)
    yield from (Line([Span(clip(caveat, 1_000), "caveat")]) for caveat in caveats)


def time_line(changes: Changes) -> Line:
    before, now = map(duration, changes.seconds)
    where = target_label(changes.new.backend, changes.new.variant)
    return Line([Span(f"The tests that passed in both took {before}, and now {now} on {where}.")])


def time_section(spent: Sequence[Spent], limit: int) -> Iterator[Section]:
    targets: defaultdict[str, list[Spent]] = defaultdict(list)
    for each in spent:
        targets[target_label(each.backend, each.variant)].append(each)
    entries = [_time(name, files, limit) for name, files in targets.items()]
    if any(each.seconds for each in spent):
        yield Section("Test time", entries[:limit], len(entries), "backend")


def _time(target: str, files: Sequence[Spent], limit: int) -> Entry:
    total, tests = sum(each.seconds for each in files), sum(each.tests for each in files)
    named = [(clip(each.file, _ID_LIMIT), each) for each in files[:limit] if each.file]
    longest = [f"{duration(each.seconds)} in {name}" for name, each in named[:_NAMED_FILES]]
    text = f" {duration(total)} in {plural(tests, 'test')}"
    if len(files) == 1:
        return [Line([Span(f"{target}:", "strong"), Span(f"{text}.")])]
    rows = [
        [
            [Span(name, "code", link(q=each.file, environment=target))],
            [Span(f"{each.tests:,}")],
            [Span(duration(each.seconds))],
            [Span(f"{each.seconds / (total or 1):.0%}")],
        ]
        for name, each in named
    ]
    title = "Each file" if len(files) <= limit else f"The {limit} longest of {len(files):,} files"
    return [
        Line([Span(f"{target}:", "strong"), Span(f"{text}, with {listed(longest)}.")]),
        Folded(title, [Table(["File", "Tests", "Time", "Share"], rows)]),
    ]


def _by_kind(comparisons: Sequence[Changes]) -> list[tuple[str, list[Owned]]]:
    kinds = (
        (kind, [(change, each) for each in comparisons for change in getattr(each, kind)])
        for kind in _KINDS
    )
    return [(kind, found) for kind, found in kinds if found]


def _words(kind: str, found: Sequence[Owned]) -> str:
    """An xfailed test still runs, so it is not called skipped."""
    if kind == "newly_skipped":
        return f"newly {' or '.join(sorted({change.now for change, _ in found}))}"
    return _KINDS[kind][0]


def _counted(kind: str, found: Sequence[Owned]) -> str:
    failing = sum(change.now == "failed" for change, _ in found) if kind == "added" else 0
    return f"{len(found):,} {_words(kind, found)}" + (f" ({failing:,} failing)" if failing else "")


def _test(kind: str, change: Change, changes: Changes) -> Line:
    target = target_label(changes.new.backend, changes.new.variant)
    to = "" if change.absent else link(test=change.id, on=target)
    name = [Span(clip(change.id, _ID_LIMIT), "code", to), Span(f" on {target}", "quiet")]
    if change.seconds:
        before, now = (f"{s:.2f} s" if s < 10 else duration(s) for s in change.seconds)
        return Line([*name, Span(f": {before}, and now {now}")])
    if kind == "changed_cause":
        errors = Span(change.before, "error"), Span(", and now "), Span(change.now, "error")
        return Line([*name, Span(": "), *errors])
    story = ", and now ".join(filter(None, (change.before, change.now)))
    if kind == "gone":
        story = "" if change.before == "passed" else f"was {change.before}"
    reason = change.reason and f" ({change.reason.rstrip('.')})"
    return Line([*name, Span(story and f": {story}{reason}")])


def _old_side(changes: Changes) -> str:
    old, new = changes.old, changes.new
    torch = f"torch {old.torch}" if old.torch and old.torch != new.torch else ""
    return ", ".join(filter(None, (revision_phrase(old.revision, branch=False), torch)))


def _described(setting: Setting) -> str:
    target = target_label(setting.backend, setting.variant)
    torch = setting.torch and f"torch {setting.torch}"
    parts = target, *setting.devices, revision_phrase(setting.revision), torch
    return ", ".join(filter(None, parts))
