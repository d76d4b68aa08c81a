"""The one comparison, of `modtests compare` and of every summary with the default branch."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from modtests_ci.comparison.slower import slower_tests
from modtests_ci.comparison.snapshot import Snapshot
from modtests_ci.records.changes import KINDS, Change, Changes
from modtests_ci.text import clip

_FAILING = ("failed", "quarantined")
_IDLE = ("skipped", "xfailed")
_SEPARATOR = re.compile(r"::|[/.]")
_REASON_LIMIT = 300

Found = tuple[str, Change]
"""With the field of `Changes` that is to hold it."""


def compare(old: Snapshot, new: Snapshot) -> Changes:
    found: defaultdict[str, list[Change]] = defaultdict(list)
    passed, only_new, compared = [], [], 0
    for test, now in new.outcomes.items():
        before = old.outcomes.get(test)
        if before is None:
            only_new.append(test)
            continue
        compared += "missing" not in (before, now)
        if before == now == "passed":
            passed.append(test)
        elif kind := _kind(before, now):
            found[kind].append(_change(test, before, now, new))
        elif before in _FAILING and now == "failed":
            found["changed_cause"] += _other_cause(test, old, new)
    only_old = [test for test in old.outcomes if test not in new.outcomes]
    for kind, change in _one_sided(old, new, only_old, only_new):
        found[kind].append(change)
    found["slower"], seconds = slower_tests(old, new, passed)
    found["added"].sort(key=lambda change: change.now != "failed")
    unselected = len(found["old unselected"]), len(found["new unselected"])
    lists = {kind: tuple(found[kind]) for kind in (*KINDS, "missing")}
    return Changes(
        old.setting, new.setting, compared, unselected=unselected, seconds=seconds, **lists
    )


def _kind(before: str, now: str) -> str:
    """A flaky or quarantined test is neither broken nor fixed."""
    if "missing" in (before, now):
        return "missing"
    if now == "failed" and before not in _FAILING:
        return "broken"
    if now == "passed" and before in (*_FAILING, "xfailed"):
        return "fixed"
    return "newly_skipped" if now in _IDLE and before not in _IDLE else ""


def _change(test: str, before: str, now: str, new: Snapshot, file: str = "") -> Change:
    reason = clip(new.reasons.get(file or test, ""), _REASON_LIMIT)
    return Change(test, before, now, reason, absent=test not in new.outcomes)


def _other_cause(test: str, old: Snapshot, new: Snapshot) -> Iterator[Change]:
    before, now = old.causes.get(test), new.causes.get(test)
    if before and now and now.differs_from(before):
        yield Change(test, before.words(now), now.words(before))


def _one_sided(
    old: Snapshot, new: Snapshot, only_old: Collection[str], only_new: Collection[str]
) -> Iterator[Found]:
    skipped_now = _in_skipped_files(only_old, new, only_new)
    skipped_before = _in_skipped_files(only_new, old, only_old)
    files = {*skipped_now.values(), *skipped_before.values()}
    expected_now, expected_before = _expected(old, new), _expected(new, old)
    for test in (test for test in only_old if test not in files):
        before = old.outcomes[test]
        if file := skipped_now.get(test):
            if before not in _IDLE:
                yield "newly_skipped", _change(test, before, "skipped", new, file)
        elif any(test in tests for tests in expected_now):
            yield "gone", _change(test, before, "", new)
        elif new.setting.extent.lost:
            yield "missing", _change(test, before, "missing", new)
        else:
            yield "old unselected", Change(test)
    for test in (test for test in only_new if test not in files):
        now = new.outcomes[test]
        if test in skipped_before:
            if kind := _kind("skipped", now):
                yield kind, _change(test, "skipped", now, new)
        elif now == "missing":
            yield "missing", _change(test, "", now, new)
        elif any(test in tests for tests in expected_before):
            yield "added", _change(test, "", now, new)
        elif old.setting.extent.lost:
            yield "missing", _change(test, "missing", now, new)
        else:
            yield "new unselected", Change(test)


def _expected(of: Snapshot, by: Snapshot) -> list[Collection[str]]:
    """The tests `of` one run that the other was asked for too."""
    return [
        listing.tests
        for listing in of.listings
        if any(other.extent.covers(listing.extent) for other in by.listings)
    ]


def _in_skipped_files(tests: Collection[str], run: Snapshot, own: Iterable[str]) -> dict[str, str]:
    """For each of the tests that lies in one, the file that skipped itself as a whole in `run`.

    In pytest's JUnit, such a file is one of the run's `own` tests, and is named as a module.
    """
    skipped = {*run.setting.skipped_files, *(t for t in own if run.outcomes[t] == "skipped")}
    return {
        test: test[: end.start()]
        for test in (tests if skipped else ())
        for end in _SEPARATOR.finditer(test.partition("[")[0])
        if test[: end.start()] in skipped
    }
