"""`modtests merge`, with its four outputs and history, beside `junitparser merge`."""

import datetime
import itertools
import random
import shutil
import sys

import msgspec

from modtests_ci.comparison.snapshot import snapshot_of
from modtests_ci.history import store
from modtests_ci.history.record import record_of
from modtests_ci.history.run import Run
from modtests_ci.merge import merge
from tests.benchmarks.measure import MODTESTS, Figure, best, measure
from tests.modtests_ci.merge.helpers import attempt, main, make_plan, write_run

JUNITPARSER = (sys.executable, "-m", "junitparser", "merge")
SHARDS = 4


def run(bench):
    tests = bench.size(200_000)
    files = _write_junit(bench.scratch / "junit", tests)
    ours, peer = _with_peer(bench.scratch, files)
    yield _beside_peer(f"Merge {tests:,} testcases in {SHARDS} files", ours, peer)
    yield Figure(
        "Peak memory of that merge",
        "MB",
        ours.megabytes,
        peer.megabytes,
        "junitparser merge",
        "under 500",
        ours.megabytes < 500,
    )

    # With one file the peer does least: it counts everything again after each file.
    single = _write_junit(bench.scratch / "single", tests, shards=1)
    yield _beside_peer("The same in one file", *_with_peer(bench.scratch, single))
    # A child's peak memory starts from this process's, which building the matrix swells.
    yield _vast_output(bench)
    yield _matrix(bench, tests)

    many = _write_junit(bench.scratch / "large", 10 * tests)
    small, large = best(lambda: _merge(bench.scratch, files), lambda: _merge(bench.scratch, many))
    ratio = large.wall / small.wall
    yield Figure(f"Merge {10 * tests:,} testcases", "s", large.wall)
    yield Figure("Its time, over that for a tenth", "×", ratio, target="linear", met=ratio < 12)
    yield from _long_history(bench)


def _with_peer(scratch, files):
    peer = [*JUNITPARSER, *files, "peer.xml"]
    return best(lambda: _merge(scratch, files), lambda: measure(peer, scratch))


def _beside_peer(what, ours, peer):
    met = ours.wall <= peer.wall
    return Figure(what, "s", ours.wall, peer.wall, "junitparser merge", "no slower", met)


def _matrix(bench, tests):
    """Our own shard folders, beside the peer on the junit.xml that says the same of them."""
    cells = itertools.product(
        (f"Module{number}" for number in range(tests // 128 + 1)),
        (f"check_{number}" for number in range(16)),
        ("float32", "float64", "float16", "bfloat16"),
        ("train", "eval"),
    )
    axes = {
        f"modtests/suites/test_modules.py::test_module[{'-'.join(cell)}]": dict(
            zip(("module", "check", "dtype", "mode"), cell, strict=True), device="cpu"
        )
        for cell in itertools.islice(cells, tests)
    }
    ids = list(axes)
    plan = make_plan({f"cpu-{n + 1}": ids[n::SHARDS] for n in range(SHARDS)}, axes)
    failing = {test: "FFF" for test in ids if "check_3-bfloat16" in test}
    folder = write_run(bench.scratch / "matrix", plan, failing)
    (ours,) = best(lambda: _merge(bench.scratch, [folder]))
    peer = measure([*JUNITPARSER, "out/junit.xml", "peer.xml"], bench.scratch)
    return _beside_peer(f"Merge {tests:,} cells from {SHARDS} shard folders", ours, peer)


def _vast_output(bench):
    megabytes, path = bench.size(600), bench.scratch / "vast.xml"
    with path.open("w") as file:
        file.write("<testsuite><testcase name='t'><system-out>")
        file.writelines(["a line of the output\n" * 50_000] * megabytes)
        file.write("</system-out></testcase></testsuite>")
    peak = _merge(bench.scratch, [path]).megabytes
    path.unlink()
    what = f"Peak memory with {megabytes} MB of one test's output"
    return Figure(what, "MB", peak, target="under 100", met=peak < 100)


def _long_history(bench):
    tests, runs = bench.size(20_000), 200
    files = _write_junit(bench.scratch / "small", tests)
    history = bench.scratch / "long.db"
    results = merge(files).tests
    chance = random.Random(0)
    day = datetime.date.today()
    variants = [
        [
            (outcome, tuple(attempt(letter, host=f"host-{n}", seconds=n / 7) for letter in letters))
            for n in range(8)
        ]
        for outcome, letters in (("passed", "p"), ("flaky", "Fp"), ("failed", "FFF"))
    ]
    for number in range(runs):
        drawn = map(chance.choice, chance.choices(variants, (990, 5, 5), k=tests))
        varied = [
            msgspec.structs.replace(result, outcome=outcome, attempts=attempts)
            for result, (outcome, attempts) in zip(results, drawn, strict=True)
        ]
        earlier = Run("cpu", "", varied, main(f"c{number}"), "", {f"run {number}": tests})
        with store.writing(history) as opened:
            opened.append(record_of(earlier, snapshot_of(earlier.setting, varied), number, day))
            opened.prune(day)
    size = history.stat().st_size / 1e6
    what = f"History of {runs} runs of {tests:,} tests"
    yield Figure(what, "MB", size, target="under 100", met=size < 100)
    short, long = best(
        lambda: _merge(bench.scratch, files), lambda: _merge(bench.scratch, files, history)
    )
    yield Figure(
        "A merge with that history",
        "s",
        long.wall,
        short.wall,
        "with an empty one",
        "at most 1.5 times",
        long.wall <= 1.5 * short.wall,
    )


def _merge(scratch, paths, history=None):
    (scratch / "history.db").unlink(missing_ok=True)
    shutil.rmtree(scratch / "out", ignore_errors=True)
    if history:
        shutil.copy(history, scratch / "history.db")
    options = "--out", "out", "--history", "history.db", "--commit", "head"
    return measure([*MODTESTS, "merge", *paths, *options], scratch, exits=(0, 1))


def _write_junit(folder, tests, shards=SHARDS):
    """As pytest writes them: 1 test in 200 fails, of a few causes, and 1 in 20 is skipped."""
    folder.mkdir()
    paths = [folder / f"shard-{shard}.xml" for shard in range(shards)]
    for shard, path in enumerate(paths):
        with path.open("w", encoding="utf-8") as file:
            file.write(f'<testsuites><testsuite name="pytest" hostname="host-{shard}">')
            file.writelines(map(_testcase, range(shard, tests, shards)))
            file.write("</testsuite></testsuites>")
    return paths


def _testcase(number):
    body = ""
    if number % 200 == 7:
        error = f"{('Value', 'Runtime', 'Assertion')[number % 3]}Error: {number} is too large"
        frames = "layers.py:12: in forward\n    return self.inner(x)\n" * 10
        body = f'<failure message="{error}">{frames}E   {error}</failure>'
    elif number % 20 == 1:
        body = (
            '<skipped type="pytest.skip" message="needs a GPU">test_x.py:3: needs a GPU</skipped>'
        )
    return (
        f'<testcase classname="tests.test_layer_{number // 100}" '
        f'name="test_forward[cpu-float32-{number}]" time="{number * 7919 % 1000 / 997:.3f}">'
        f"{body}</testcase>"
    )
