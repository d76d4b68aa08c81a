"""How the default branch stands, as one snapshot for a run to be compared with."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from modtests_ci.comparison.causes import Cause
from modtests_ci.comparison.snapshot import Lanes, Listing, Snapshot
from modtests_ci.history.rows import UNKNOWN_EXTENT, Details, Heading, implied_extent
from modtests_ci.history.run import FAILED, FLAKY, PASSED, SKIPPED, Run, on_trunk
from modtests_ci.history.store import DETAILED_RUNS, History
from modtests_ci.history.timeline import current_runs
from modtests_ci.records.changes import Extent, Setting
from modtests_ci.records.summary import Outcome

_OUTCOMES: Mapping[int, Outcome] = {
    ord(PASSED): "passed",
    ord(FAILED): "failed",
    ord(FLAKY): "flaky",
    ord(SKIPPED): "skipped",
}


def default_branch(history: History, run: Run) -> Snapshot | None:
    """Each test's newest result, from the runs before this one. `None` if there is none."""
    earlier = history.headings(run.backend, run.variant, before=run)
    headings = {
        run_id: heading
        for run_id, heading in earlier.items()
        if on_trunk(heading.revision) and heading.extent.suite in ("", run.extent.suite)
    }
    ids = history.roster(run.backend, run.variant).ids
    _drop_unknown(headings, history, ids, run)
    if not headings:
        return None
    order = list(headings)
    current = [order[at] for at in current_runs(list(headings.values()))]
    # One is spared, so that merging a run again finds what its first merge did.
    timed = {*current, *order[1 - DETAILED_RUNS :]}
    details = {run_id: history.details(run_id) for run_id in reversed(order) if run_id in timed}
    outcomes: dict[str, Outcome] = {}
    causes: dict[str, Cause] = {}
    for run_id in current:
        row, more = history.row(run_id), details[run_id] or Details([])
        own = dict(zip(row.ran(ids), map(_OUTCOMES.__getitem__, row.ran(row.letters)), strict=True))
        outcomes |= own | dict.fromkeys([ids[number] for number in more.xfailed], "xfailed")
        causes = {test: cause for test, cause in causes.items() if test not in own}
        causes |= {ids[number]: cause for number, cause in more.causes.items()}
    # The newest run that was asked for the same tests may have been followed by a wider one.
    alike = [run_id for run_id in order if run.extent.covers(headings[run_id].extent)][-1:]
    listings = [
        listing
        for run_id in dict.fromkeys(current + alike)
        for listing in _listings(headings[run_id].extent, history.row(run_id).ran(ids))
    ]
    newest = headings[order[-1]]
    setting = Setting(run.backend, run.variant, newest.revision, newest.torch, newest.devices)
    importers = {ids[number] for each in details.values() if each for number in each.importers}
    lanes, longest = _timings([*filter(None, details.values())], ids)
    return Snapshot(setting, outcomes, causes, lanes, listings, importers, longest)


def _listings(extent: Extent, tests: Iterable[str]) -> list[Listing]:
    if extent != UNKNOWN_EXTENT:
        return [Listing(extent, set(tests))]
    parts = defaultdict(set)
    for test in tests:
        parts[implied_extent(test)].add(test)
    return [Listing(*each) for each in parts.items()]


def _drop_unknown(
    headings: dict[int, Heading], history: History, ids: Sequence[str], run: Run
) -> None:
    """Of format 1's runs only the newest counts, and only if it seems to be of the same suite."""
    unknown = [run_id for run_id, each in headings.items() if each.extent == UNKNOWN_EXTENT]
    if unknown and {test.id for test in run.results} & {*history.row(unknown[-1]).ran(ids)}:
        unknown.pop()
    for run_id in unknown:
        del headings[run_id]


def _timings(newest_first: Sequence[Details], ids: Sequence[str]) -> tuple[Lanes, dict[str, float]]:
    """As `Snapshot.lanes` and `Snapshot.longest`."""
    newest = newest_first[0].lanes if newest_first else []
    peaks, longest = [-1] * len(ids), {}
    for lane in newest:
        for number, time in lane.items():
            peaks[number] = time
    for lane in (lane for each in newest_first[1:] for lane in each.lanes):
        for number, time in lane.items():
            if time > peaks[number]:
                peaks[number] = longest[number] = time
    *lanes, by_id = (
        {ids[n]: time / 1e6 for n, time in each.items()} for each in (*newest, longest)
    )
    return lanes, by_id
