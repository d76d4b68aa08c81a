"""What is read from source alone, and the graph that a change is followed through."""

import ast
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modtests_ci.impact import bitsets, nodes, syntax
from modtests_ci.impact.changes import Touch
from modtests_ci.impact.choosing import Graph
from modtests_ci.impact.combining import combine
from modtests_ci.impact.keepers import keepers
from modtests_ci.records.code_map import MAP_FORMAT, CodeMap, Traces, Tree
from modtests_ci.records.formats import pack, unpack
from modtests_ci.records.journal import Attempt
from modtests_ci.records.plan import Conditions
from modtests_ci.records.summary import Result


def kept(source):
    return keepers(ast.parse(textwrap.dedent(source)))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("@functools.cached_property\ndef f(self): pass", {"f": {"f"}}),
        ("def f(): pass\ng = lru_cache(8)(f)", {"f": {"f"}}),
        ("@numba.njit\ndef f(): pass", {"f": {"f"}}),
        ("@cache\nclass C:\n def __init__(self): pass", {"C.__init__": {"C"}}),
        ("def f():\n global x\n x = g()", {"f": {"x"}}),
        ("def f(k): return KNOWN.setdefault(k, g())", {"f": {"KNOWN"}}),
        ("def f(): f.result = g()", {"f": {"result"}}),
        ("def f(cls): cls._one = g()", {"f": {"_one"}}),
        ("def f(self): type(self)._one = g()", {"f": {"_one"}}),
        ("def f(k, known={}):\n if k not in known: known[k] = g()", {"f": set()}),
        ("def f(self):\n if not hasattr(self, 'x'): setattr(self, 'x', g())", {"f": set()}),
        ("def f(self):\n try: return self.x\n except AttributeError: self.x = g()", {"f": set()}),
        ("def f(self, k):\n d = self.d\n if k not in d: d[k] = g()", {"f": set()}),
        ("def f(k):\n d = KNOWN\n if k not in d: d[k] = g()", {"f": set()}),
        ("def f():\n x = 0\n def g():\n  nonlocal x\n  x = h()", {"f.<locals>.g": set()}),
        ("def f(self):\n if not self.on: self.x, self.on = g(), True", {"f": set()}),
        ("def f(s):\n if not s.x: s.load()\ndef load(s): s.x = g()", {"f": set()}),
        ("def f(k):\n if k: put(g())\ndef put(x): ALL.add(x)", {"f": set(), "put": {"ALL"}}),
        ("def __init__(self, p):\n if not os.path.isfile(p): build(p)", {"__init__": set()}),
        ("def list(self): pass\nALL = defaultdict(list)", {}),
        ("def __init__(self):\n if self.x: self.x = g()", {}),
        ("def f(self): self.x = g()", {}),
        ("def f(xs):\n out = []\n if xs: out.append(g())", {}),
        ("def f(): os.environ['A'] = g()", {}),
    ],
)
def test_keepers(source, expected):
    assert kept(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "import pkg.layers as x",
        "from . import (\n    a,  # (first)\n    layers,\n)",
        "from pkg import a, \\\r\n    layers",
        "if x: from ..layers import a",
        "mock.patch('pkg.layers.a')",
        "pytest.importorskip('layers')",
        '"""\n>>> import layers\n"""',
    ],
)
def test_each_way_to_name_a_module(source):
    assert "layers" in syntax.imported_words(source)
    assert not syntax.computes_imports(source)


@pytest.mark.parametrize("source", ["import_module(name)", "exec(text)", "importorskip(name)"])
def test_computed_imports(source):
    assert syntax.computes_imports(source)
    assert not syntax.computes_imports("model.eval()\ndef eval(self): pass")


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("torch.set_default_dtype(KIND)", 1),
        ("try:\n os.environ['A'] = B\nfinally:\n pass", 1),
        ("class C:\n register(1)", 1),
        ("ALL = other.ALL\nALL.append(1)", 1),
        ("ALL = []\nALL.append(1)\nALL[0] = 2", 0),
        ("def f(): g()\nf.name = 1", 0),
        ("if __name__ == '__main__':\n main()", 0),
    ],
)
def test_effects_that_may_outlast_an_import(source, count):
    assert len(syntax.outline(source.encode()).effects) == count


def test_functions_of_one_name_are_one_and_a_nested_one_is_part_of_its_outer():
    source = b"""
class C:
    @property
    def x(self): return 1
    @x.setter
    def x(self, value):
        def inner(): return 2
if C:
    async def f(): return 3
"""
    before = syntax.outline(source)
    for old, name in (b"1", "C.x"), (b"2", "C.x"), (b"3", "f"):
        after = syntax.outline(source.replace(old, b"0"))
        assert after.top == before.top
        assert [each for each in before.bodies if before.bodies[each] != after.bodies[each]] == [
            name
        ]


@given(st.sets(st.integers(0, 300)))
def test_a_set_of_tests_survives_packing(places):
    assert list(bitsets.places(bitsets.unpack(bitsets.pack(places, 301)))) == sorted(places)


NAMES = [*(f"m{n}.py" for n in range(4)), *(f"m{n}.py::f" for n in range(4)), nodes.shared("x")]
SOME = st.sets(st.sampled_from(NAMES), max_size=3)
SHARD = st.tuples(
    st.permutations(NAMES), st.dictionaries(st.sampled_from(NAMES), SOME), st.lists(SOME)
)


@given(st.lists(SHARD, min_size=1, max_size=3), SOME)
def test_a_change_reaches_exactly_the_tests_that_need_it_through_any_shard(shards, changed):
    traces, ran = [], {}
    for number, (names, needs, tests) in enumerate(shards):
        own = {f"{number}-{place}": each for place, each in enumerate(tests)}
        edges = {names.index(node): [*map(names.index, each)] for node, each in needs.items()}
        numbered = {test: [*map(names.index, each)] for test, each in own.items()}
        traces.append(Traces(MAP_FORMAT, "", Tree("c"), "", [], names, edges, numbered))
        ran |= own
    passed = (Attempt("passed", 0.0, ""),)
    results = [Result(test, "cpu", "", "", "passed", {}, passed) for test in ran]
    code_map = combine(traces, results, ran, Conditions((), {}, {}, {}), narrow=False)
    reach = Graph(unpack(pack(code_map), CodeMap)).reach([Touch(node, "why") for node in changed])
    reached = set(changed)
    for _ in NAMES:
        reached |= {node for _, needs, _ in shards for node in needs if needs[node] & reached}
    assert set(reach.reasons) == {test for test in ran if ran[test] & reached}
