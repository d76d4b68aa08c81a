"""Running a suite, beside pytest-xdist and pytest-split.

The sleeping tests take their times from the file that BENCH_DURATIONS names, else from
../shared/durations.tsv, else from a seeded generator. The file has a heading, then one line a
test: its name, a tab, its seconds.
"""

import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.benchmarks.measure import MODTESTS, PYTEST, Figure, measure

SHARED_DURATIONS = Path(__file__).parents[3] / "shared" / "durations.tsv"
SHARDS, WORKERS = 2, 4
SLEEP_SECONDS = 30
"""The sleeping tests are scaled so that no schedule can end sooner than this. The bound leaves out
the millisecond or two that pytest spends around each test, which a smaller scale would magnify."""

STAMP = """
import os, time
import pytest

STAMPS = os.open(os.environ.get("STAMPS", "stamps"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

def stamp():
    os.write(STAMPS, b"%f\\n" % time.time())
"""


def run(bench):
    for part in (throughput, mass_failure, slow_fixture, replacement, interruption, schedule):
        yield from part(bench)


def throughput(bench):
    count = bench.size(10_000)
    small = trivial(bench, "small", count, "pass")
    ours = measure([*MODTESTS, "run", "--workers", 2], small).wall
    peer = measure([*PYTEST, "-n", 2, "--junitxml=peer.xml"], small).wall
    what = f"Plan, run and merge {count:,} trivial tests on 2 workers"
    name = "pytest -n 2 --junitxml"
    yield Figure(what, "s", ours, peer, name, "no slower; 0.6 is the aim", ours <= peer)

    large = trivial(bench, "large", 10 * count, "pass")
    tenfold = measure([*MODTESTS, "run", "--workers", 2], large).wall
    what, name = f"The same with {10 * count:,}", "ten times the above"
    yield Figure(what, "s", tenfold, 10 * ours, name, "linear, within 10%", tenfold <= 11 * ours)


def mass_failure(bench):
    count = bench.size(2_000)
    command = [*MODTESTS, "run", "--workers", 2]
    passing = measure(command, trivial(bench, "passing", count, "assert n >= 0")).wall
    failing = measure(command, trivial(bench, "failing", count, "assert n < 0"), exits=[1]).wall
    what, name = f"Run {count:,} failing tests", "as many passing ones"
    yield Figure(what, "s", failing, passing, name, "under 10 times", failing < 10 * passing)


def slow_fixture(bench):
    folder = stamping(
        bench,
        "fixture",
        """
        @pytest.fixture(scope="session", autouse=True)
        def model():
            stamp()
            time.sleep(3)

        broken = []

        @pytest.mark.parametrize("n", range(300))
        def test_it(n):
            assert not broken
            if n == 125 and "POISON" in os.environ:
                broken.append(n)
            assert n % 10 != 5
        """,
    )

    def timed(*command, **env):
        (folder / "stamps").write_text("")
        seconds = measure(command, folder, env=env, exits=[1]).wall
        return seconds, len((folder / "stamps").read_text().split())

    ours, set_ups = timed(*MODTESTS, "run", "--workers", 2)
    peer, theirs = timed(*PYTEST, "-n", 2)
    what, name = "30 of 300 tests fail behind a session fixture of 3 s", "pytest -n 2"
    yield Figure(what, "s", ours, peer, name, "at most 3 times", ours <= 3 * peer)
    yield Figure("Its set-ups", "", set_ups, theirs, name, "at most 10", set_ups <= 10)

    timed(*MODTESTS, "run", "--workers", 2, POISON="1")
    victims = (
        270 - json.loads((folder / "test-results/summary.json").read_bytes())["counts"]["passed"]
    )
    what = "Victims, when one of the 30 also breaks a global"
    yield Figure(what, "", victims, target="none", met=victims == 0)


def replacement(bench):
    """From one test's crash to the start of the next."""
    folder = stamping(
        bench,
        "crashes",
        f"""
        import torch

        @pytest.mark.parametrize("n", range({1 + bench.size(7)}))
        def test_it(n):
            stamp()
            os._exit(1)
        """,
    )

    def milliseconds(*command):
        moments = stamps(command, folder, exits=[1])
        return 1000 * statistics.median(b - a for a, b in itertools.pairwise(moments))

    ours = milliseconds(*MODTESTS, "run", "--workers", 1, "--retries", 0)
    peer = milliseconds(*PYTEST, "-n", 1, "--max-worker-restart", 99)
    what = "Replace a dead worker, in a suite that imports torch"
    yield Figure(what, "ms", ours, peer, "pytest-xdist", "8 times faster", 8 * ours <= peer)


def interruption(bench):
    folder = stamping(
        bench,
        "stuck",
        """
        import ctypes, signal, torch

        def test_it():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            stamp()
            ctypes.PyDLL(None).sleep(600)
        """,
    )
    file, quiet = folder / "stamps", subprocess.DEVNULL
    file.touch()
    with subprocess.Popen([*MODTESTS, "run"], cwd=folder, stdout=quiet, stderr=quiet) as process:
        while not file.stat().st_size and process.poll() is None:
            time.sleep(0.05)
        start = time.perf_counter()
        process.send_signal(signal.SIGTERM)
    seconds = time.perf_counter() - start
    assert process.returncode == 3
    what = "From SIGTERM to the written summary, with a test stuck in C"
    yield Figure(what, "s", seconds, target="under 5 s", met=seconds < 5)


def schedule(bench):
    """From a shard's first test to its last. The shards run side by side."""
    times, source = durations()
    times = times[:: round(1 / bench.scale)] if bench.scale < 1 else times
    bound = SLEEP_SECONDS * bench.scale
    factor = bound / max(sum(times) / (SHARDS * WORKERS), *times)
    times = [seconds * factor for seconds in times]
    folder = stamping(
        bench,
        "sleepers",
        f"""
        TIMES = {times}

        @pytest.mark.parametrize("n", range(len(TIMES)))
        def test_it(n):
            stamp()
            time.sleep(TIMES[n])
            stamp()
        """,
    )

    def slowest(command):
        with ThreadPoolExecutor(SHARDS) as threads:
            spans = threads.map(lambda n: stamps(command(n), folder), range(1, SHARDS + 1))
        return max(span[-1] - span[0] for span in spans)

    # modtests learns the times from one run; the peer is given the exact ones.
    measure([*MODTESTS, "run", "--workers", 2 * SHARDS * WORKERS], folder)
    exact = {f"test_it.py::test_it[{n}]": seconds for n, seconds in enumerate(times)}
    (folder / ".test_durations").write_text(json.dumps(exact))

    measure([*MODTESTS, "plan", "--shards", SHARDS, "--workers", WORKERS], folder)
    ours = slowest(lambda number: [*MODTESTS, "shard", f"cpu-{number}", "--workers", WORKERS])
    split = [*PYTEST, "-n", WORKERS, "--splitting-algorithm=least_duration", "--splits", SHARDS]
    peer = slowest(lambda number: [*split, "--dist=worksteal", "--group", number])
    what = f"Sleep through {len(times):,} tests ({source}) on {SHARDS} shards of {WORKERS} workers"
    name, target = "pytest-split, xdist worksteal", f"within 5% of {bound:g} s"
    yield Figure(what, "s", ours, peer, name, target, ours <= 1.05 * bound)


def durations():
    """Each test's seconds, and in words where they are from."""
    named = os.environ.get("BENCH_DURATIONS")
    if named or SHARED_DURATIONS.exists():
        file = Path(named or SHARED_DURATIONS)
        rows = filter(str.strip, file.read_text(encoding="utf-8").splitlines()[1:])
        return [float(row.rpartition("\t")[2]) for row in rows], f"times of {file.name}"
    # As in PyTorch's module tests: a few neighbours take most of the time.
    chance = random.Random(0)
    times = [chance.lognormvariate(-4.2, 1.5) for _ in range(3_700)]
    times[1_500:1_530:2] = [chance.uniform(0.7, 1) * 54 * 0.87**n for n in range(15)]
    return times, "synthetic times"


def trivial(bench, name, count, body):
    """A folder of `count` tests, a hundred a file, compiled already for both sides."""
    folder = project(bench, name)
    for first in range(0, count, 100):
        mark = f"@pytest.mark.parametrize('n', range({min(100, count - first)}))"
        (folder / f"test_{first}.py").write_text(f"import pytest\n{mark}\ndef test_it(n): {body}\n")
    measure([*PYTEST, "--collect-only", "-qqq"], folder, env={"PYTHONDONTWRITEBYTECODE": ""})
    return folder


def stamping(bench, name, text):
    folder = project(bench, name)
    (folder / "test_it.py").write_text(STAMP + textwrap.dedent(text))
    return folder


def project(bench, name):
    folder = bench.scratch / name
    folder.mkdir()
    (folder / "pytest.ini").touch()
    return folder


def stamps(command, folder, **options):
    """The moments at which the tests called `stamp` during that command."""
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        measure(command, folder, env={"STAMPS": file.name}, **options)
        return sorted(map(float, file.read().split()))
