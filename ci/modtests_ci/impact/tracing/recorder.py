"""The pytest plugin that says whose each stretch of work was: a test's, a file's or a fixture's."""

import contextlib
import sys
import uuid
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from os import getpid
from pathlib import Path

import msgspec
import pytest

from modtests_ci.adapters.pytest_internals import (
    around_shared_teardowns,
    fixtures_asked_for,
    shared_fixture_name,
)
from modtests_ci.impact import nodes
from modtests_ci.impact.logs import PROJECT_FILE, Entry, Project
from modtests_ci.impact.tracing.calls import start_tracer
from modtests_ci.impact.tracing.reads import Reads
from modtests_ci.impact.tracing.sight import Sight
from modtests_ci.plugin.identity import axes_of, id_of
from modtests_ci.text import escaped


@contextlib.contextmanager
def recording(folder: str) -> Iterator[list["Recorder"]]:
    """The plugins for one `pytest.main`; none without a folder."""
    if not folder:
        yield []
        return
    with contextlib.closing(Recorder(Path(folder))) as recorder:
        yield [recorder]


class Recorder:
    def __init__(self, folder: Path) -> None:
        """Begins at once. It writes a log into `folder`, which `sealing` has prepared."""
        project = msgspec.json.decode((folder / PROJECT_FILE).read_bytes(), type=Project)
        self._log = (folder / f"{uuid.uuid4().hex}.log").open("wb", buffering=0)
        self._pid = getpid()
        self._numbers: dict[str, int] = {}
        self._needs: defaultdict[str, set[str]] = defaultdict(set)
        """Those not yet written."""
        self._owners: list[set[str]] = [set()]
        """What the session has run, and then each stretch within it that is still going on."""
        self._fixtures: defaultdict[object, dict[str, str]] = defaultdict(dict)
        """The nodes of the shared fixtures, by the collector that they last for and by name."""
        self._sight = Sight(project.root, project.files)
        around_shared_teardowns(self._tearing_down)
        self._reads = Reads(self._sight)
        self._tracer = start_tracer(self._sight)

    def close(self) -> None:
        self._cut()
        self._write()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        is_in_file = any(isinstance(each, pytest.File) for each in collector.iter_parents())
        if not (path := is_in_file and self._sight.path(str(collector.path))):
            return (yield)
        if type(collector) is pytest.Module:
            self._needs[nodes.COLLECTED].add(path)
        with self._working_for(path):
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if isinstance(request.node, pytest.Item):
            return (yield)
        node = nodes.shared(escaped(shared_fixture_name(fixturedef, request)))
        self._fixtures[request.node][fixturedef.argname] = node
        with self._working_for(node) as ran:
            try:
                return (yield)
            finally:
                if "request" in fixturedef.argnames:  # It may have asked for others by name.
                    ran.update(self._shared(request.node, request.fixturenames))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        ran: set[str] = set()
        self._reads.in_test = True
        try:
            with self._stretch(ran):
                return (yield)
        finally:
            self._reads.in_test = False
            if module := axes_of(item).get("module"):
                # The cells of a module keep results for each other, and some only read its code.
                pool = nodes.shared(escaped(f"a cell of {module}"))
                pooled = ran - {nodes.PROCESS, nodes.COMPILER}
                self._needs[pool] |= {node for node in pooled if not node.startswith(nodes.SHARED)}
                ran = ran - self._needs[pool] | {pool}
            self._write(id_of(item), self._sight.path(str(item.path)) or "", ran)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if sys.version_info < (3, 12):  # It sees only the threads that Python starts.
            item.config.hook.pytest_modtests_avoid_native_threads()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        self._owners[-1].update(self._shared(item, fixtures_asked_for(item)))

    def _shared(self, user: pytest.Item | pytest.Collector, names: Iterable[str]) -> set[str]:
        scopes = [self._fixtures[each] for each in user.listchain() if each in self._fixtures]
        return {scope[name] for name in names for scope in scopes if name in scope}

    @contextlib.contextmanager
    def _tearing_down(self, what: str) -> Iterator[None]:
        node = nodes.shared(escaped(what))
        is_fixture = any(node in scope.values() for scope in self._fixtures.values())
        with self._working_for(node if is_fixture else nodes.SESSION):
            yield

    @contextlib.contextmanager
    def _working_for(self, node: str) -> Iterator[set[str]]:
        ran: set[str] = set()
        try:
            with self._stretch(ran):
                yield ran
        finally:
            self._needs[node] |= ran

    @contextlib.contextmanager
    def _stretch(self, ran: set[str]) -> Iterator[None]:
        self._cut()
        self._owners.append(ran)
        try:
            yield
        finally:
            self._cut()
            self._owners.pop()

    def _cut(self) -> None:
        for seen in self._tracer.cut(), self._reads.cut():
            self._owners[-1].update(seen.ran.copy())  # A thread may still be adding to it.
            for holder, beneath in seen.beneath.copy().items():
                self._needs[holder].update(beneath.copy())

    def _write(self, test: str = "", file: str = "", ran: Iterable[str] = ()) -> None:
        """A test's line holds all the shared work before it, so a crash leaves none half known."""
        if getpid() != self._pid:
            return
        self._needs[nodes.SESSION] |= self._owners[0]
        self._owners[0].clear()
        needs, self._needs = self._needs, defaultdict(set)
        numbers, new = self._numbers, []

        def number(node: str) -> int:
            if node not in numbers:
                numbers[node] = len(numbers)
                new.append(escaped(node))
            return numbers[node]

        edges = {number(node): [*map(number, each)] for node, each in needs.items() if each}
        entry = Entry(test, file, [*map(number, ran)], edges, new)
        self._log.write(msgspec.json.encode(entry) + b"\n")
