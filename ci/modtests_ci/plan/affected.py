"""`--changed-since`: keeps those of a backend's tests that a change can affect."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from modtests_ci.errors import UsageError
from modtests_ci.history import store
from modtests_ci.history.maps import failing_tests, maps_of
from modtests_ci.impact import nodes
from modtests_ci.impact.changes import File, Touch, is_compared, touches
from modtests_ci.impact.choosing import Graph, Reach
from modtests_ci.impact.conditions import difference
from modtests_ci.impact.tree import Checkout
from modtests_ci.records.bulk import without_gc
from modtests_ci.records.code_map import Tree
from modtests_ci.records.plan import Conditions
from modtests_ci.run.protocol.messages import Test
from modtests_ci.text import writable

NEW = "the test is new, or not in the map"
FAILING = "the test failed when it was mapped, or when it last ran"
TIED = "the test shares a group with a chosen one"


@dataclass(frozen=True, slots=True)
class Affected:
    ref: str
    everything: str = ""
    """Why no test is left out, if the change or the map leaves no choice."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """By chosen test. Among them may be some that only the runners collect."""
    spared: Collection[str] = ()
    runners: Collection[str] = ()
    used_device: bool = True


@dataclass(frozen=True)
class Chooser:
    checkout: Checkout | None
    ref: str
    history: Path
    variant: str

    @without_gc()
    def choose(self, backend: str, tests: Sequence[Test], conditions: Conditions) -> Affected:
        """Each map that fits can show by itself that a test is out of the change's reach."""
        ref = writable(self.ref)
        try:
            with store.reading(self.history) as history:
                graphs = [Graph(each) for each in maps_of(history, backend, self.variant)]
                failing = failing_tests(history, backend, self.variant) if graphs else set()
        except UsageError as error:
            return Affected(ref, f"no map can be read. {error}".rstrip("."))
        if not graphs:
            return Affected(ref, "the history has no map for it, which `--map-code` makes")
        on_device = {test for graph in graphs for test in graph.tests(graph.map.used_device)}
        reasons = dict.fromkeys((test.id for test in tests), NEW)
        reasons |= {test: NEW for graph in graphs for test in graph.tests(graph.map.unplanned)}
        candidates, doubts, runners = list(reasons), [], []
        files = {test.id.partition("::")[0] for test in tests}
        for graph in graphs:
            reach = self._reach(graph, conditions, files)
            if reach.everything:
                doubts.append(writable(reach.everything))
            elif _narrow(reasons, graph, reach):
                runners.append({*graph.map.heading.runners})
        if len(doubts) == len(graphs):
            return Affected(ref, doubts[0], used_device=not on_device.isdisjoint(reasons))
        reasons = dict.fromkeys(failing.intersection(candidates), FAILING) | reasons
        groups = {test.group for test in tests if test.group is not None and test.id in reasons}
        reasons = {test.id: TIED for test in tests if groups and test.group in groups} | reasons
        return Affected(
            ref,
            reasons=reasons,
            spared=[test for test in candidates if test not in reasons],
            runners=sorted(set.intersection(*runners)) if runners else (),
            used_device=not on_device.isdisjoint(reasons),
        )

    def _reach(self, graph: Graph, conditions: Conditions, test_files: Collection[str]) -> Reach:
        """What differs from the map counts, as well as what differs from the reference."""
        if self.checkout is None:
            return Reach("this is no git repository, so no change can be found")
        cure = " in this shallow clone: fetch its whole history" if self._is_shallow else ""
        if not self._base:
            return Reach(f"git knows no commit {self.ref}{cure}")
        if differs := difference(graph.map.heading.conditions, conditions):
            return Reach(f"the map is out of date: {differs}")
        found: list[Touch] = []
        for tree in _distinct(Tree(self._base), graph.map.heading.tree):
            paths = self.checkout.differing(tree) if tree.commit else None
            if paths is None:
                return Reach(f"git does not know the map's commit {tree.commit[:10]}{cure}")
            found += _touches(self.checkout, tree, sorted(paths), graph, test_files)
        return graph.reach(found)

    @functools.cached_property
    def _base(self) -> str:
        assert self.checkout
        commit = self.checkout.commit(self.ref)
        return commit and self.checkout.fork_point(commit)

    @functools.cached_property
    def _is_shallow(self) -> bool:
        return bool(self.checkout and self.checkout.is_shallow())


def _distinct(one: Tree, other: Tree) -> list[Tree]:
    return [one] if one == other else [one, other]


def _touches(
    checkout: Checkout, tree: Tree, paths: Sequence[str], graph: Graph, test_files: Collection[str]
) -> Iterator[Touch]:
    """It ends at the first that reaches every test, since a large change takes long to parse."""
    compared = [p for p in paths if is_compared(p) and not (checkout.root / p).is_symlink()]
    if others := sorted({*paths}.difference(compared)):
        yield Touch(nodes.SESSION, f"{others[0]} changed, and any test may depend on it")
        return
    here = Path.cwd().resolve().relative_to(checkout.root)
    # A test's id starts at pytest's root folder, which may be this one or lie above it.
    named = {(folder / file).as_posix() for folder in (here, *here.parents) for file in test_files}
    for path, old in checkout.then(tree, compared).items():
        holds_tests = path in named or graph.held_tests(path)
        file = File(path, old, checkout.now(path), graph.was_imported(path), holds_tests)
        for touch in touches(file):
            yield touch
            if touch.node == nodes.SESSION:
                return


def _narrow(reasons: dict[str, str], graph: Graph, reach: Reach) -> bool:
    """Takes out the tests that this map clears. Returns whether there were any."""
    count = len(reasons)
    why = dict.fromkeys(graph.tests(graph.map.failed), FAILING) | reach.reasons
    for test in graph.map.tests:
        if test not in why:
            reasons.pop(test, None)
        elif reasons.get(test) == NEW:
            reasons[test] = why[test]
    return len(reasons) < count
