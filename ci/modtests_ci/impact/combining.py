"""Makes one backend's map from the traces of its shards. Pure."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from modtests_ci.impact import bitsets
from modtests_ci.impact.conditions import narrowed
from modtests_ci.impact.tree import common_tree
from modtests_ci.records.code_map import MAP_FORMAT, CodeMap, MapHeading, Traces
from modtests_ci.records.plan import Conditions
from modtests_ci.records.summary import Result


def combine(
    shards: Sequence[Traces],
    results: Sequence[Result],
    planned: Collection[str],
    conditions: Conditions,
    *,
    narrow: bool,
) -> CodeMap:
    """`narrow` says that the plan left tests out."""
    traced = {test for each in shards for test in each.tests}
    mapped = [result for result in results if result.id in traced and result.outcome != "missing"]
    places = {result.id: place for place, result in enumerate(mapped)}
    numbers: dict[str, int] = {}
    needed_by: defaultdict[int, set[int]] = defaultdict(set)
    reaches: defaultdict[int, list[int]] = defaultdict(list)
    for traces in shards:
        own = [numbers.setdefault(name, len(numbers)) for name in traces.names]
        lists = [reaches[number] for number in own]
        for node, needed in traces.needs.items():
            for each in needed:
                needed_by[own[each]].add(own[node])
        for test, ran in traces.tests.items():
            if (place := places.get(test)) is not None:
                for each in ran:
                    lists[each].append(place)

    def packed(marks: list[bool]) -> bytes:
        return bitsets.pack((place for place, mark in enumerate(marks) if mark), len(mapped))

    heading = MapHeading(
        MAP_FORMAT,
        common_tree([each.tree for each in shards]),
        narrowed(conditions, {word for each in shards for word in each.variables}),
        tuple(sorted({each.runner for each in shards})),
        whole=not narrow and len(mapped) == len(results),
    )
    return CodeMap(
        heading,
        list(places),
        list(numbers),
        {node: sorted(each) for node, each in needed_by.items()},
        {node: bitsets.pack(each, len(mapped)) for node, each in reaches.items() if each},
        failed=packed([any(attempt.failed for attempt in each.attempts) for each in mapped]),
        used_device=packed([bool(each.used_device) for each in mapped]),
        unplanned=packed([each.id not in planned for each in mapped]),
    )
