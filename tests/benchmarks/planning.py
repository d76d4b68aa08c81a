"""Balancing a large suite, beside pytest-split's least-duration algorithm."""

import random
import time
from types import SimpleNamespace

from pytest_split.algorithms import LeastDurationAlgorithm

from modtests_ci.plan.balance import balance
from tests.benchmarks.measure import Figure


class Item(SimpleNamespace):
    __hash__ = object.__hash__


def run(bench):
    generator = random.Random(0)
    count = bench.size(200_000)
    seconds = {
        f"tests/test_{n % 500}.py::test_it[{n}]": generator.lognormvariate(-4, 2)
        for n in range(count)
    }
    items = [Item(nodeid=test) for test in seconds]
    start = time.perf_counter()
    balance(seconds, 64, 4, {})
    middle = time.perf_counter()
    LeastDurationAlgorithm()(64, items, seconds)
    ours, peer = middle - start, time.perf_counter() - middle
    what = f"Balance {count:,} tests on 64 shards of 4 workers"
    yield Figure(what, "s", ours, peer, "pytest-split", "under 2 s", ours < 2)
