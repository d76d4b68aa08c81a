"""The whole cpu matrix, beside PyTorch's own test_modules.py, on one thread each.

The two draw different samples, so this compares the time to a verdict. Ours includes planning,
merging and the reports. Below full scale, both run one class alone and no target is judged.
"""

import json
import shutil
from dataclasses import dataclass

from junitparser import JUnitXml

from tests.benchmarks.measure import MODTESTS, PYTEST, Cost, Figure, measure

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
ENVIRONMENT = ONE_THREAD | {"CUDA_VISIBLE_DEVICES": "", "PYTHONDONTWRITEBYTECODE": ""}
PEER = "PyTorch's test_modules.py"


@dataclass(frozen=True)
class Suite:
    collection: Cost
    whole: Cost
    seconds: list[float]
    """Of each test that was not skipped."""


def collect(folder, *arguments):
    """The second time, so that neither side pays for compiling its source."""
    command = (*PYTEST, "--collect-only", "-qq", *arguments)
    return [measure(command, folder, env=ENVIRONMENT) for _ in range(2)][-1]


def run_ours(folder, selection):
    collection = collect(folder, "--mt-builtin", "--mt-backend=cpu")
    command = (*MODTESTS, "run", "--builtin", "--workers=1", "--fail-on-flaky", "--", *selection)
    whole = measure(command, folder, env=ENVIRONMENT)
    tests = json.loads((folder / "test-results/summary.json").read_bytes())["tests"]
    seconds = [test["attempts"][0]["seconds"] for test in tests if test["outcome"] != "skipped"]
    return Suite(collection, whole, seconds)


def run_peer(folder, selection, file):
    file = shutil.copy(file, folder)
    collection = collect(folder, file)
    command = (*PYTEST, "-q", "--junitxml=peer.xml", file, *selection)
    whole = measure(command, folder, env=ENVIRONMENT)
    report = JUnitXml.fromfile(str(folder / "peer.xml"))
    cases = [case for suite in report for case in suite]
    skipped = [any(each.type == "pytest.skip" for each in case.result) for case in cases]
    seconds = [case.time for case, skip in zip(cases, skipped, strict=True) if not skip]
    return Suite(collection, whole, seconds)


ROWS = [
    # What, unit, how to read it, the target, and whether ours meets it beside the peer's.
    ("Tests that ran", "", lambda s: len(s.seconds), "", None),
    ("CPU time", "s", lambda s: s.whole.cpu, "at most a third", lambda a, b: b and a <= b / 3),
    ("Slowest test", "s", lambda s: max(s.seconds), "at most 2 s", lambda a, _: a <= 2),
    ("Collection", "s", lambda s: s.collection.cpu, "at most half", lambda a, b: b and a <= b / 2),
    ("Peak memory", "MB", lambda s: s.whole.megabytes, "under 1 GB", lambda a, _: a < 1000),
]


def run(bench):
    full = bench.scale >= 1
    selection = () if full else ("-k", "ReLU6")
    ours = run_ours(bench.scratch, selection)
    peer = bench.pytorch_tests and run_peer(bench.scratch, selection, bench.pytorch_tests)
    for what, unit, read, target, meets in ROWS:
        values = read(ours), peer and read(peer)
        met = meets(*values) if meets and full else None
        yield Figure(what, unit, *values, PEER, target, met)
