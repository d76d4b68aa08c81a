"""Makes one shard's `Traces` from the logs of its processes, and from the source that they ran."""

import ast
import contextlib
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from pathlib import Path, PurePosixPath

import msgspec

from modtests_ci.impact import nodes, syntax
from modtests_ci.impact.conditions import runner_digest
from modtests_ci.impact.keepers import keepers
from modtests_ci.impact.logs import PROJECT_FILE, Entry, Project
from modtests_ci.impact.tree import Checkout, common_tree
from modtests_ci.records.bulk import without_gc
from modtests_ci.records.code_map import MAP_FORMAT, TRACES_FILE, Traces, Tree
from modtests_ci.records.formats import pack
from modtests_ci.saving import save
from modtests_ci.text import escaped

Edges = Iterator[tuple[str, str]]
"""Each is a node, and one that it needs."""


@contextlib.contextmanager
def mapping(folder: Path, execution: str) -> Iterator[str]:
    """Yields the folder for each process's `Recorder`, and then writes the traces into `folder`.

    Outside git it yields nothing, since no later change could be found.
    """
    checkout = Checkout.around(Path.cwd(), ours=[folder])
    if checkout is None:
        yield ""
        return
    before, files = checkout.tree(), [path for path in checkout.files() if path == escaped(path)]
    with tempfile.TemporaryDirectory(prefix="modtests-") as scratch:
        project = Project(escaped(str(checkout.root)), files)
        Path(scratch, PROJECT_FILE).write_bytes(msgspec.json.encode(project))
        yield scratch
        after = checkout.tree()
        known = {*files, *before.edits}
        edits = {path: edit for path, edit in after.edits.items() if path in known}
        tree = common_tree([before, Tree(after.commit, edits)])
        traces = _seal(Path(scratch), checkout, tree, execution)
    save([pack(traces)], folder / TRACES_FILE, "Make room, and run the shard again.")


class _Graph:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.needs: defaultdict[int, set[int]] = defaultdict(set)
        self.tests: dict[str, list[int]] = {}

    def number(self, node: str) -> int:
        return self.numbers.setdefault(node, len(self.numbers))

    def read(self, log: Path) -> None:
        """Whoever ran a function needs its file too, for the constants and imports in it."""
        own: list[int] = []
        files: list[int] = []

        def translated(theirs: list[int]) -> set[int]:
            return {*map(own.__getitem__, theirs), *map(files.__getitem__, theirs)}

        whole_lines = log.read_bytes().split(b"\n")[:-1]
        for entry in map(msgspec.json.Decoder(Entry).decode, whole_lines):
            own += map(self.number, entry.names)
            files += (self.number(nodes.file_of(name) or name) for name in entry.names)
            for node, needed in entry.needs.items():
                self.needs[own[node]] |= translated(needed)
            if entry.test:
                ran = translated(entry.ran).union(self.tests.get(entry.test, ()))
                if entry.file:
                    ran.add(self.number(entry.file))
                self.tests[entry.test] = sorted(ran)


@without_gc()
def _seal(scratch: Path, checkout: Checkout, tree: Tree, execution: str) -> Traces:
    graph = _Graph()
    for log in sorted(scratch.glob("*.log")):
        graph.read(log)
    sources = {path: checkout.now(path) or b"" for path in graph.numbers if nodes.is_file(path)}
    texts = {path: source.decode(errors="replace") for path, source in sources.items()}
    parsed = {path: syntax.parse(sources[path]) for path in sources if path.endswith(".py")}
    trees = {path: each for path, each in parsed.items() if each}
    # What is compiled on import is read through `inspect`, which was seen.
    compiler = graph.number(nodes.COMPILER)
    for node in (nodes.SESSION, *sources):
        graph.needs[graph.number(node)].discard(compiler)
    collected = graph.needs[graph.number(nodes.COLLECTED)]
    tests = {path for path in sources if graph.number(path) in collected}
    for node, needed in (*_imports(texts, trees, tests), *_kept(texts, trees)):
        graph.needs[graph.number(node)].add(graph.number(needed))
    return Traces(
        MAP_FORMAT,
        execution,
        tree,
        runner_digest(checkout.root),
        sorted({word for text in texts.values() for word in syntax.possible_variables(text)}),
        list(graph.numbers),
        {node: sorted(needed - {node}) for node, needed in graph.needs.items()},
        graph.tests,
    )


def _imports(texts: Mapping[str, str], trees: Mapping[str, ast.Module], tests: Set[str]) -> Edges:
    """A file needs every file whose name is in its imports. No trace shows a second import."""
    named = defaultdict(list)
    for path in map(PurePosixPath, texts):
        named[path.parent.name if path.name == "__init__.py" else path.stem].append(str(path))
    unnamed = trees.keys() - tests
    yield from ((nodes.ANY_MODULE, file) for file in sorted(unnamed))
    for file, text in texts.items():
        if file not in trees or syntax.computes_imports(text):
            yield file, nodes.ANY_MODULE
        others = {other for word in syntax.imported_words(text) for other in named.get(word, ())}
        others |= {str(up / "__init__.py") for up in PurePosixPath(file).parents} & texts.keys()
        unnamed -= others - {file}
        yield from ((file, other) for other in others)
        is_conftest = PurePosixPath(file).name == "conftest.py"
        effects = syntax.effects(trees[file]) if file in trees else ()
        if is_conftest or not all(map(syntax.is_constant, effects)):
            yield nodes.SESSION, file
    yield from ((nodes.SESSION, file) for file in unnamed)


def _kept(texts: Mapping[str, str], trees: Mapping[str, ast.Module]) -> Edges:
    """Code that names a cache needs its keeper: on a hit, no function of the project may run."""
    by_name = defaultdict(list)
    for path, tree in trees.items():
        for function, names in keepers(tree).items():
            keeper = nodes.keeper(path, function)
            yield from ((keeper, path), (keeper, nodes.function(path, function)))
            for name in names:
                by_name[name].append(keeper)
    for path, tree in trees.items():
        if by_name.keys().isdisjoint(re.findall(r"\w+", texts[path])):
            continue
        users = [(nodes.function(path, n), syntax.walk([f])) for n, f in syntax.functions(tree)]
        for user, code in (*users, (path, syntax.within(tree))):
            for name in syntax.mentions(code) & by_name.keys():
                yield from ((user, keeper) for keeper in by_name[name])
