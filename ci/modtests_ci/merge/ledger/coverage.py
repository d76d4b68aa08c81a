"""What all shards covered together, and a threshold held against that."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence

from modtests_ci.merge.inputs.uploads import PlannedRun
from modtests_ci.project import is_absolute
from modtests_ci.records.coverage import Coverage, Measured, Total
from modtests_ci.records.summary import Error
from modtests_ci.wording import listed

_LISTED_FILES = 20


def merge_coverage(planned_runs: Sequence[PlannedRun]) -> Iterator[Total | Error]:
    """For each variant. A part is not judged: it lacks a shard, or was chosen by a change."""
    for variant in dict.fromkeys(planned.plan.variant for planned in planned_runs):
        runs = [planned for planned in planned_runs if planned.plan.variant == variant]
        ends = [upload.journal.finished for planned in runs for upload in planned.newest.values()]
        if not (shards := [end.coverage for end in ends if end and end.coverage]):
            continue
        plans = {planned.plan.id: planned.plan for planned in runs}.values()
        ended = sum(bool(end and not (end.interrupted or end.stopped)) for end in ends)
        is_whole = ended == sum(len(plan.shards) for plan in plans)
        is_whole &= not any(plan.spares(name) for plan in plans for name in plan.choices)
        precision = max(shard.precision for shard in shards)
        files = _united(shards)
        total = Total(variant, _percent(files, precision), precision, is_whole, files)
        yield total
        threshold = max(shard.threshold for shard in shards)
        if is_whole and total.percent < threshold:
            untested = {name for plan in plans for name in plan.untested_backends}
            yield _failure(total, threshold, sorted(untested - {each.backend for each in runs}))


def _united(shards: Sequence[Coverage]) -> dict[str, Measured]:
    names = _same_files(shards)
    copies = defaultdict(list)
    for shard in shards:
        for name, measured in shard.files.items():
            copies[names[name]].append(measured)
    return {
        name: Measured(
            max(each.size for each in found),
            tuple(sorted(set.intersection(*(set(each.missed) for each in found)))),
            tuple(sorted({item for each in found for item in each.covered})),
            found[0].digest,
        )
        for name, found in sorted(copies.items())
    }


def _same_files(shards: Sequence[Coverage]) -> dict[str, str]:
    """One name for a file that the runners know by several, as its installed copy and its source.

    Equal files that one shard has both of are two.
    """
    alike: defaultdict[tuple[str, str], dict[str, set[int]]] = defaultdict(dict)
    for number, shard in enumerate(shards):
        for name, measured in shard.files.items():
            alike[posixpath.basename(name), measured.digest].setdefault(name, set()).add(number)
    names: dict[str, str] = {}
    for seen in alike.values():
        kept: dict[str, set[int]] = {}
        for name in sorted(seen, key=lambda name: (is_absolute(name), -len(name), name)):
            others = [
                other
                for other in kept
                if kept[other].isdisjoint(seen[name])
                and (is_absolute(name) or other.endswith(f"/{name}"))
            ]
            names[name] = max(others, key=lambda other: _shared_end(name, other), default=name)
            kept.setdefault(names[name], set()).update(seen[name])
    return names


def _shared_end(one: str, other: str) -> int:
    return len(posixpath.commonprefix([one[::-1], other[::-1]]))


def _percent(files: dict[str, Measured], digits: int) -> float:
    size = sum(each.size for each in files.values())
    if missed := sum(len(each.missed) for each in files.values()):
        # As in coverage.py, only all of it is 100%.
        return float(min(round(100 * (size - missed) / size, digits), 100 - 10**-digits))
    return 100.0 if files else 0.0


def _failure(total: Total, threshold: float, untested: Sequence[str]) -> Error:
    files, digits = total.files, total.precision
    worst = sorted(files, key=lambda name: -len(files[name].missed))[:_LISTED_FILES]
    rows = [
        f"{n}: {len(files[n].missed)} of {files[n].size} missed" for n in worst if files[n].missed
    ]
    if untested:
        rows.append(f"This run left out {listed(untested)}, whose tests may cover more.")
    return Error(
        "",
        f"Coverage failure: total of {total.percent:.{digits}f} over all shards"
        f"{total.variant and f' of {total.variant}'} is less than fail-under={threshold:g}\n\n"
        + "\n".join(rows),
    )
