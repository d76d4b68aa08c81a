"""A coverage threshold, held against what all shards covered together."""

from collections.abc import Iterator, Sequence

from modtests_ci.merge.inputs.uploads import PlannedRun
from modtests_ci.records.journal import Coverage, Finished
from modtests_ci.records.summary import Error


def judge_coverage(planned_runs: Sequence[PlannedRun]) -> Iterator[Error]:
    """Of each plan whose shards have all ended. Any other is not green anyway."""
    ends: dict[str, list[Finished | None]] = {planned.plan.id: [] for planned in planned_runs}
    for planned in planned_runs:
        ends[planned.plan.id] += (upload.journal.finished for upload in planned.newest.values())
    for plan in {planned.plan.id: planned.plan for planned in planned_runs}.values():
        whole = [end for end in ends[plan.id] if end and not (end.interrupted or end.stopped)]
        measured = [end.coverage for end in whole if end.coverage]
        if measured and len(whole) == len(plan.shards):
            yield from _judge(measured)


def _judge(shards: Sequence[Coverage]) -> Iterator[Error]:
    sizes: dict[str, int] = {}
    missed: dict[str, set[str]] = {}
    for shard in shards:
        for file, (size, here) in shard.files.items():
            sizes[file] = size
            missed.setdefault(file, set(here)).intersection_update(here)
    size, threshold, digits = sum(sizes.values()), shards[0].threshold, shards[0].precision
    total = 100 * (size - sum(map(len, missed.values()))) / size if size else 100.0 * bool(sizes)
    # As in coverage.py, only all of it is 100%.
    shown = min(round(total, digits), 100 if total == 100 else 100 - 10**-digits)
    if (total if threshold == 100 else round(total, digits)) < threshold:
        worst = sorted(filter(missed.get, missed), key=lambda file: -len(missed[file]))[:20]
        rows = "".join(f"\n{file}: {len(missed[file])} of {sizes[file]} missed" for file in worst)
        yield Error(
            "",
            f"Coverage failure: total of {shown:.{digits}f} over all shards is less than "
            f"fail-under={threshold:.{digits}f}\n{rows}",
        )
