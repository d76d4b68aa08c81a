"""How long report.html takes to open, and how long the four outputs take to write."""

import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from modtests_ci.report import write_reports
from tests.benchmarks.measure import Figure, best
from tests.modtests_ci.report.browser import NO_BROWSER, find_browser, launch, open_report
from tests.modtests_ci.report.helpers import matrix_summary

CELLS_PER_MODULE = 100
RUNS = {
    "a few failing": None,
    "all failing": lambda *_: "failed",
    "all missing": lambda *_: "missing",
}


def run(bench):
    yield from writing(bench)
    if find_browser():
        yield from opening(bench)
    else:
        print(f"The opening time is not measured: it {NO_BROWSER}.")


def writing(bench):
    """The time at the larger size has the smaller one's, multiplied, for its peer."""
    small = matrix_summary(bench.size(200_000 // CELLS_PER_MODULE))
    large = matrix_summary(10 * small.counts.total // CELLS_PER_MODULE)
    seconds, ours = best(
        lambda: cpu_seconds_to_write(small, bench),
        lambda: cpu_seconds_to_write(large, bench),
        key=float,
    )
    what = f"Write the four outputs of {small.counts.total:,} cells"
    yield Figure(what, "CPU-s", seconds)

    tracemalloc.start()
    cpu_seconds_to_write(small, bench)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    yield Figure(f"{what}: peak allocation beyond the summary", "MB", peak / 1e6)

    linear = 10 * seconds
    what = f"Write the four outputs of {large.counts.total:,} cells"
    peer = "10 times the time for a tenth"
    yield Figure(what, "CPU-s", ours, linear, peer, "linear, within 25%", ours <= 1.25 * linear)


def cpu_seconds_to_write(summary, bench):
    with tempfile.TemporaryDirectory(dir=bench.scratch) as out:
        start = time.process_time()
        write_reports(summary, Path(out))
        return time.process_time() - start


def opening(bench):
    with launch() as browser:
        write_reports(matrix_summary(1), bench.scratch)
        floor = seconds_to_open(browser, bench.scratch / "report.html")
        for name, outcome_of in RUNS.items():
            summary = matrix_summary(bench.size(100_000 // CELLS_PER_MODULE), outcome_of)
            write_reports(summary, bench.scratch)
            seconds = seconds_to_open(browser, bench.scratch / "report.html")
            what = f"Open report.html in Chromium with {summary.counts.total:,} cells, {name}"
            peer = f"with {CELLS_PER_MODULE} cells"
            yield Figure(what, "s", seconds, floor, peer, "at most 2 s", seconds <= 2)


def seconds_to_open(browser, path):
    """From navigation to the first frame with everything drawn: the median of 3 fresh tabs."""
    times = []
    for _ in range(3):
        with browser.new_page() as page:
            open_report(page, path)
            painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
            times.append(page.evaluate(f"{painted}.then(() => performance.now())") / 1000)
    return statistics.median(times)
