"""What mapping costs, and how long it takes to choose among many tests, beside pytest-testmon."""

import contextlib
import datetime
import os
import random
import subprocess
from pathlib import Path

from modtests_ci.history import store
from modtests_ci.history.maps import store_map
from modtests_ci.impact import nodes
from modtests_ci.impact.combining import combine
from modtests_ci.impact.tree import Checkout
from modtests_ci.plan.affected import Chooser
from modtests_ci.records.code_map import MAP_FORMAT, Traces
from modtests_ci.records.journal import Attempt
from modtests_ci.records.plan import Conditions
from modtests_ci.records.summary import Result
from modtests_ci.run.protocol.messages import Test
from tests.benchmarks.measure import MODTESTS, PYTEST, Figure, best, measure

FILES, FUNCTIONS = 1000, 10
FILES_A_TEST, FUNCTIONS_A_FILE = 8, 5

LAYERS = """
import torch

class Block(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(width, 4)
        self.norm = torch.nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(x + self.attention(x, x, x)[0])
"""
TRAINING = """
import pytest, torch, library

@pytest.mark.parametrize("number", range({count}))
def test_it(number):
    model = torch.nn.Sequential(*(library.Block(64) for _ in range(4)))
    for _ in range(3):
        model(torch.randn(16, 4, 64)).sum().backward()
"""
RECURSION = "def fibonacci(n):\n    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)\n"
CALLING = """
import pytest, library

@pytest.mark.parametrize("number", range({count}))
def test_it(number):
    assert library.fibonacci(25) == 75025
"""


def repository(folder, files):
    for name, text in (files | {".gitignore": ".testmondata*"}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for command in ("init", "add --all", "-c user.name=a -c user.email=a@localhost commit -m A"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder


def mapping(bench, what, library, tests):
    folder = bench.scratch / what.split()[-1]
    repository(folder, {"library.py": library, "test_it.py": tests.format(count=bench.size(200))})
    ours, threads = (*MODTESTS, "run", "--workers=1"), {"OMP_NUM_THREADS": "1"}

    def testmon():
        for file in folder.glob(".testmondata*"):
            file.unlink()
        return measure((*PYTEST, "-q", "--testmon"), folder, env=threads)

    plain, mapped, pytest, peer = best(
        lambda: measure(ours, folder, env=threads),
        lambda: measure((*ours, "--map-code"), folder, env=threads),
        lambda: measure((*PYTEST, "-q"), folder, env=threads),
        testmon,
        key=lambda cost: cost.cpu,
    )
    ratio, title = mapped.cpu / plain.cpu, f"CPU time of mapping over a plain run's: {what}"
    return Figure(title, "×", ratio, peer.cpu / pytest.cpu, "testmon", "at most 1.5", ratio <= 1.5)


def choosing(bench):
    """The map is made up: each test runs 40 functions of 8 files, and each file imports 5."""
    generator, count = random.Random(0), bench.size(100_000)
    paths = [f"lib/m{number}.py" for number in range(FILES)]
    source = "A = 1\n" + "".join(f"def f{n}():\n    return {n}\n" for n in range(FUNCTIONS))
    folder = repository(bench.scratch / "large", dict.fromkeys(paths, source))
    parts = [nodes.IMPORT, *(f"f{n}" for n in range(FUNCTIONS))]
    names = paths + [nodes.function(path, part) for path in paths for part in parts]
    tests = {
        f"tests/test_{number % 500}.py::test_it[{number}]": [
            node
            for file in generator.sample(range(FILES), FILES_A_TEST)
            for n in generator.sample(range(1, len(parts)), FUNCTIONS_A_FILE)
            for node in (file, FILES + file * len(parts) + n)
        ]
        for number in range(count)
    }
    needs = {file: [file // 2, *generator.sample(range(FILES), 4)] for file in range(FILES)}
    checkout, conditions = Checkout.around(folder), Conditions((), {}, {}, {})
    traces = Traces(MAP_FORMAT, "", checkout.tree(), "", [], names, needs, tests)
    passed = (Attempt("passed", 0.01, ""),)
    results = [Result(test, "cpu", "", "cpu-1", "passed", {}, passed) for test in tests]
    history = bench.scratch / "history.db"
    with store.writing(history) as opened:
        code_map = combine([traces], results, tests, conditions, narrow=False)
        store_map(opened, ("cpu", ""), code_map, True, datetime.date.today())
    collected = [Test(test) for test in tests]
    edits = {"20 functions": (20, "return 1", "return 0"), "a constant": (1, "A = 1", "A = 2")}
    for what, (files, old, new) in edits.items():
        for number, path in enumerate(paths[:20]):
            Path(folder, path).write_text(source.replace(old, new) if number < files else source)
        with contextlib.chdir(folder):
            start = sum(os.times()[:4])  # With git's.
            chosen = Chooser(checkout, "HEAD", history, "").choose("cpu", collected, conditions)
            seconds = sum(os.times()[:4]) - start
        title = f"Choose {len(chosen.reasons):,} of {count:,} tests, after editing {what}, CPU"
        yield Figure(title, "s", seconds, target="under 2 s", met=seconds < 2)
    yield Figure("That map in the history", "MB", history.stat().st_size / 1e6)


def run(bench):
    yield from choosing(bench)
    yield mapping(bench, "training small models", LAYERS, TRAINING)
    yield mapping(bench, "nothing but Python calls", RECURSION, CALLING)
