"""Which backends and variants of two summaries belong together, and which of their tests."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from modtests_ci.comparison.compare import compare
from modtests_ci.comparison.snapshot import Listing, Snapshot, snapshot_of
from modtests_ci.errors import UsageError
from modtests_ci.records.changes import Changes
from modtests_ci.records.summary import Summary, Target
from modtests_ci.wording import listed, target_name


def targets_of(summary: Summary) -> list[Target]:
    return list(dict.fromkeys((each.backend, each.variant) for each in summary.settings))


def pair(old: Sequence[Target], new: Sequence[Target]) -> list[tuple[Target, Target]]:
    """Each new one with its namesake, else with its backend's only variant.

    Two backends are paired only where the runs have none in common.
    """
    pairs = []
    for target in new:
        variants = [each for each in old if each[0] == target[0]]
        if target in old or len(variants) == 1:
            pairs.append((target if target in old else variants[0], target))
    if pairs or len(old) == 1:
        return pairs or [(old[0], target) for target in new]
    labels = [variant for _, variant in old]
    if all(labels.count(variant) == 1 for _, variant in new):
        return [(old[labels.index(target[1])], target) for target in new]
    had, has = (listed([target_name(*target) for target in each]) for each in (old, new))
    raise UsageError(
        f"The old run has {had}, and the new one {has}. Say which to compare with --backend or "
        "--variant, given once for the old run and again for the new one."
    )


def compare_targets(
    old: Summary, new: Summary, targets: tuple[Target, Target], device_types: Mapping[str, str]
) -> Changes:
    """`device_types` has torch's name for each backend's device."""
    before, now = _snapshot(old, targets[0]), _snapshot(new, targets[1])
    backends = {backend for backend, _ in targets}
    if len(backends) == 1:
        return compare(before, now)
    names = backends | {device_types.get(backend, backend) for backend in backends}
    return compare(_renamed(before, _twins(before.outcomes, now.outcomes, names)), now)


def _snapshot(summary: Summary, target: Target) -> Snapshot:
    """A backend may have a planned run and other producers' JUnit, whose tests have no shard."""
    settings = [each for each in summary.settings if (each.backend, each.variant) == target]
    tests = [test for test in summary.tests if (test.backend, test.variant) == target]
    extent = replace(settings[0].extent, lost=any(each.extent.lost for each in settings))
    snapshot = snapshot_of(replace(settings[0], extent=extent), tests)
    if len(settings) == 1:
        return snapshot
    listings = [
        Listing(
            each.extent, {t.id for t in tests if bool(t.shard) != (each.extent.suite == "junit")}
        )
        for each in settings
    ]
    return dataclasses.replace(snapshot, listings=listings)


def _twins(old: Collection[str], new: Collection[str], devices: Iterable[str]) -> dict[str, str]:
    """The new id of each old test that differs from it only by the names of devices.

    They may stand as in `test_add[cuda:0-float32]` or `TestAddCUDA::test_add_cuda_float32`.
    """
    names = sorted(devices, key=len, reverse=True)
    words, capitals = ("|".join(map(re.escape, each)) for each in (names, map(str.upper, names)))
    device = re.compile(rf"(?:(?<![a-zA-Z])(?:{words})|{capitals})(?::?\d+)?(?![a-z])")

    def key(test: str) -> str:
        return device.sub("\0", test)

    before = _by_key([test for test in old if test not in new], key)
    now = _by_key([test for test in new if test not in old], key)
    return {before[each]: now[each] for each in before.keys() & now.keys()}


def _by_key(tests: Sequence[str], key: Callable[[str], str]) -> dict[str, str]:
    """Tests that share a key have no one twin."""
    keys = [*map(key, tests)]
    counts = Counter(keys)
    return {each: test for each, test in zip(keys, tests, strict=True) if counts[each] == 1}


def _renamed(snapshot: Snapshot, ids: Mapping[str, str]) -> Snapshot:
    return Snapshot(
        snapshot.setting,
        {ids.get(test, test): outcome for test, outcome in snapshot.outcomes.items()},
        {ids.get(test, test): cause for test, cause in snapshot.causes.items()},
        [{ids.get(t, t): s for t, s in lane.items()} for lane in snapshot.lanes],
        [Listing(each.extent, {ids.get(t, t) for t in each.tests}) for each in snapshot.listings],
        {ids.get(test, test) for test in snapshot.importers},
    )
