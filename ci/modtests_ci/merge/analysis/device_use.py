"""Whether a backend's tests used its device, and which of them lacked a second one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from modtests_ci.history.run import Run
from modtests_ci.merge.inputs.uploads import PlannedRun
from modtests_ci.merge.parts import Part, incomplete
from modtests_ci.plugin.wants import devices_named
from modtests_ci.records.journal import Collected
from modtests_ci.records.plan import Plan
from modtests_ci.records.summary import DeviceUse, Note
from modtests_ci.wording import listed, no_use, plural

_FILES = 3


def is_required(plan: Plan, backend: str) -> bool:
    """Whether the run is incomplete unless a test of this backend used its device.

    On cpu every test does. A part of the tests may rightly hold none for the device.
    """
    choice = plan.choices.get(backend)
    is_due = choice is None or choice.used_device
    return plan.require_device and is_due and _has_device(plan, backend)


def review(planned: PlannedRun, settled: Sequence[Part], only_shard: str | None) -> Iterator[Part]:
    """`settled` is what the ledger made of the planned run."""
    plan, backend = planned.plan, planned.backend
    for run in (part for part in settled if isinstance(part, Run) and backend != "cpu"):
        yield from _wants(run)
        yield from _wanting_files(planned, run)
        if not _has_device(plan, backend) or not (use := tally(run)).tests:
            continue
        yield use
        is_whole = not only_shard or sum(each.backend == backend for each in plan.shards) == 1
        if is_whole and not use.used and is_required(plan, backend):
            cure = (
                "Have one use it in its own process, or leave the option out."
                if use.unknown
                else f"Tell the suite of it, by args or env in [tool.modtests.backends.{backend}]."
            )
            yield incomplete(f"--require-device is not met. {no_use(use)} {cure}")


def tally(run: Run) -> DeviceUse:
    """Of the tests that have an attempt."""
    tests: Counter[bool | None] = Counter()
    idle: dict[str, float] = {}
    total, with_children, peak, hungriest = 0.0, 0, 0, ""
    for result in (each for each in run.results if each.attempts):
        used, seconds = result.used_device, 0.0
        for attempt in result.attempts:
            seconds += attempt.seconds
            if (attempt.peak_bytes or 0) > peak:
                peak, hungriest = attempt.peak_bytes or 0, result.id
        tests[used] += 1
        total += seconds
        if used is None:
            with_children += any(attempt.had_children for attempt in result.attempts)
        elif not used:
            file = result.id.partition("::")[0]
            idle[file] = idle.get(file, 0.0) + seconds
    files = sorted(idle, key=idle.__getitem__, reverse=True)[:_FILES]
    return DeviceUse(
        run.backend,
        run.variant,
        used=tests[True],
        unused=tests[False],
        unknown=tests[None],
        with_children=with_children,
        seconds=round(total, 3),
        unused_seconds=round(sum(idle.values()), 3),
        unused_by_file={file: round(idle[file], 3) for file in files},
        peak_bytes=peak if hungriest else None,
        peak_test=hungriest,
    )


def _has_device(plan: Plan, backend: str) -> bool:
    """A plan of an earlier release does not say, and its shards recorded no use."""
    return plan.setup(backend).device not in ("", "cpu")


def _wants(run: Run) -> Iterator[Note]:
    tests: dict[int, list[str]] = {}
    for result in run.results:
        if result.outcome == "skipped" and (count := result.attempts[-1].wants_devices):
            tests.setdefault(count, []).append(result.id)
    for count, ids in sorted(tests.items()):
        yield Note(
            f"On {run.label}, {plural(len(ids), 'test')} skipped for want of {count} devices: "
            f"{listed(ids, 3)}. A worker sees one GPU, however many the machine has. "
            f"A test that is marked mt_devices({count}) gets {count}.",
            f"@pytest.mark.mt_devices({count})",
        )


def _wanting_files(planned: PlannedRun, run: Run) -> Iterator[Note]:
    events = (event for upload in planned.newest.values() for event in upload.journal.events)
    skipped = (each.skipped_files for each in events if type(each) is Collected)
    reasons = {file: reason for each in skipped for file, reason in each.items()}
    if wants := {file: n for file, why in reasons.items() if (n := devices_named(why)) > 1}:
        yield Note(
            f"On {run.label}, {plural(len(wants), 'file')} skipped whole for want of several "
            f"devices: {listed(list(wants), 3)}. The planner and each worker see one GPU, "
            "however many the machine has. Put a mark in the place of that skip.",
            f"pytestmark = pytest.mark.mt_devices({max(wants.values())})",
        )
