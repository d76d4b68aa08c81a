"""Seeds edits in a suite that others wrote, and holds what is chosen against the whole run.

    python -m tests.modtests_ci.impact.trial FOLDER PACKAGE [--edits 50] [-- PYTEST_ARGS]

FOLDER is an unpacked source distribution, and is left as it is. It needs pytest-testmon, the peer.
"""

import ast
import contextlib
import copy
import gc
import importlib
import json
import os
import random
import resource
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import click
import coverage
import pytest

from modtests_ci.impact.tree import Checkout
from modtests_ci.plan.affected import Chooser
from modtests_ci.records.plan import read_plan
from modtests_ci.run.protocol.messages import Test
from tests.modtests_ci.impact.helpers import Repository

HISTORY = Path(".modtests/history.db")
OPPOSITES = [(ast.Add, ast.Sub), (ast.Mult, ast.Div), (ast.Eq, ast.NotEq), (ast.Lt, ast.GtE)]
OPPOSITES += [(ast.Gt, ast.LtE), (ast.Is, ast.IsNot), (ast.In, ast.NotIn), (ast.And, ast.Or)]
SWAPS = dict(OPPOSITES) | {other: one for one, other in OPPOSITES}


def mutants(node):
    """Each is a part of the source, and what to put in its place."""
    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.Compare(ops=[op]) if type(op) in SWAPS:
            new = copy.copy(node)
            new.op = SWAPS[type(op)]()
            new.ops = [new.op]
            yield node, f"({ast.unparse(new)})"
        case ast.Constant(bool(value)):
            yield node, repr(not value)
        case ast.Constant(int(value) | float(value)):
            yield node, repr(value + 1)
        case ast.If(test=test):
            yield test, f"(not ({ast.unparse(test)}))"
        case ast.Return(value=value) | ast.Assign(value=value) if value:
            yield value, "(None)"
        case ast.Expr(ast.Call() as call):
            yield call, "(None)"


def edits(package, executed):
    """On any line that the suite runs, be it in a function, a class body or a module."""
    for file in sorted(Path(package).rglob("*.py")):
        if "test" not in file.name:
            source = file.read_bytes()
            lines, starts = executed.lines(str(file.resolve())) or (), [0]
            for line in source.splitlines(keepends=True):
                starts.append(starts[-1] + len(line))
            for part, new in (each for n in ast.walk(ast.parse(source)) for each in mutants(n)):
                if part.lineno in lines:
                    start = starts[part.lineno - 1] + part.col_offset
                    end = starts[part.end_lineno - 1] + part.end_col_offset
                    yield file, part.lineno, start, end, new.encode()


def cpu_seconds():
    """With those of the children. Other work on the machine does not add to them."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Witness:
    """Runs the tests in the order that `arrange` gives, and tells each step to a file."""

    def __init__(self, log, arrange):
        self.log, self.arrange, self.seconds = log, arrange, {}

    def tell(self, **facts):
        print(json.dumps(facts), file=self.log, flush=True)

    def pytest_collectreport(self, report):
        if report.failed:
            self.tell(failed="collection")

    def pytest_collection_finish(self, session):
        self.tell(collected=[item.nodeid for item in session.items])
        session.items[:] = self.arrange(session.items, self.tell)

    def pytest_runtest_logstart(self, nodeid):
        self.tell(running=nodeid)
        self.began = cpu_seconds()

    def pytest_runtest_logfinish(self, nodeid):
        self.seconds[nodeid] = cpu_seconds() - self.began

    def pytest_sessionfinish(self):
        self.tell(seconds=self.seconds)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self.tell(failed=report.nodeid)


def run_pytest(arguments, arrange=lambda items, tell: items, seconds=600):
    """In a fork, which has torch already. A hang or a crash is the running test's failure."""
    with tempfile.TemporaryFile("w+") as log:
        if not (pid := os.fork()):
            try:
                resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
                resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                sys.path[0] = str(Path.cwd())
                for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:
                    del sys.modules[name]  # The suite may have a package of that name too.
                quick = "--mt-seed=0", "--tb=no", "-pno:cacheprovider"
                os._exit(pytest.main([*quick, *arguments], plugins=[Witness(log, arrange)]))
            finally:
                os._exit(3)
        _, status, usage = os.wait4(pid, 0)
        log.seek(0)
        facts = {key: value for line in log for key, value in json.loads(line).items()}
    if status and os.waitstatus_to_exitcode(status) != 5:
        facts.setdefault("failed", facts.get("running", "collection"))
    return facts | {"cpu": usage.ru_utime + usage.ru_stime}


def judge(arguments, conditions, seconds):
    """The chosen tests run first. Only if they all pass need the others run."""

    def chosen_first(items, tell):
        chooser = Chooser(Checkout.around(Path.cwd()), "HEAD", HISTORY, "")
        affected = chooser.choose("cpu", [Test(item.nodeid) for item in items], conditions)
        ids = [item.nodeid for item in items]
        tell(chosen=ids if affected.everything else list(affected.reasons), why=affected.everything)
        return sorted(items, key=lambda item: item.nodeid not in affected.reasons)

    ours = run_pytest(["-x", *arguments], chosen_first, seconds)
    if ours.get("failed", "collection") not in (*ours.get("chosen", ()), "collection"):
        # A miss is the edit's doing only if it comes again. A timed test may fail by chance.
        click.echo(f"{ours['failed']} failed and was not chosen, so the edit runs once more")
        ours = run_pytest(["-x", *arguments], chosen_first, seconds)
    failed = ours.get("failed")
    if failed is None:
        return None
    if failed == "collection":  # Either tool collects first, and is red at no cost in tests.
        return failed, "", ([], True), ([], True)

    def unless_known(items, _tell):
        return [] if any(item.nodeid == failed for item in items) else items

    for kept in Path().glob(".modtests/.testmondata*"):
        shutil.copy(kept, kept.name)
    peer = run_pytest(["-x", "--testmon-nocollect", *arguments], unless_known, seconds)
    theirs = peer.get("collected", [])
    caught = failed in theirs or "failed" in peer
    return failed, ours["why"], (ours["chosen"], failed in ours["chosen"]), (theirs, caught)


def prepare(repository, package, arguments):
    """Makes both maps. Returns the edits, each test's untraced seconds, and a run's limit."""
    repository.commit({".gitignore": ".testmondata*\n.coverage\n"})

    def cost(*options):
        before = cpu_seconds()
        repository.modtests("run", "--workers=1", *options, "--", *arguments)
        return cpu_seconds() - before

    measured = run_pytest([f"--cov={package}", "--cov-report=", *arguments])
    assert "failed" not in measured, measured["failed"]
    plain, peer = run_pytest(arguments), run_pytest(["--testmon", *arguments])
    click.echo(f"CPU of pytest: {plain['cpu']:.1f} s, and {peer['cpu']:.1f} s with --testmon")
    click.echo(f"CPU of modtests run: {cost():.1f} s, and {cost('--map-code'):.1f} s mapping")
    for file in Path().glob(".testmondata*"):
        shutil.copy(file, HISTORY.parent)
    executed = coverage.CoverageData()
    executed.read()
    return list(edits(package, executed)), plain["seconds"], round(2 * plain["cpu"]) + 5


@contextlib.contextmanager
def edited(file, start, end, new, stamp):
    """Python would take a file of the same size and second for the one that it has compiled."""
    source, before = file.read_bytes(), file.stat()
    file.write_bytes(source[:start] + new + source[end:])
    os.utime(file, (stamp, stamp))
    yield
    file.write_bytes(source)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
@click.argument("package")
@click.argument("arguments", nargs=-1)
@click.option("--edits", "wanted", default=50, help="How many must break a test.")
@click.option("--seed", default=0)
@click.option("--preload", multiple=True, help="A module to import once, such as torch.")
def main(folder, package, arguments, wanted, seed, preload):
    for module in preload:
        importlib.import_module(module)
    gc.freeze()
    with tempfile.TemporaryDirectory() as scratch:
        repository = Repository(shutil.copytree(folder, Path(scratch, "suite")))
        os.chdir(repository.path)
        candidates, times, limit = prepare(repository, package, arguments)
        conditions = read_plan(Path("test-results/plan.json")).conditions["cpu"]
        random.Random(seed).shuffle(candidates)
        rows, tried = [], 0
        while len(rows) < wanted:
            (file, line, *edit), tried = candidates.pop(), tried + 1
            with edited(file, *edit, stamp=time.time() - 10_000 + tried * 2):
                found = judge(arguments, conditions, limit)
            if found is None or found[0] == "collection":
                click.echo(f"{file}:{line} breaks {'the import' if found else 'nothing'}")
                continue
            failed, why, *tools = found
            rows.append(
                [
                    (sum(times.get(t, 0) for t in ids) / sum(times.values()), caught)
                    for ids, caught in tools
                ]
            )
            said = ", ".join(f"{share:.1%} {'caught' if c else 'MISSED'}" for share, c in rows[-1])
            click.echo(f"{file}:{line} breaks {failed}: {said} {why}")
    click.echo(f"\n{len(times)} tests. Of {tried} edits, {len(rows)} broke a test.")
    for name, results in zip(("modtests", "pytest-testmon"), zip(*rows, strict=True), strict=True):
        shares, caught = zip(*results, strict=True)
        middle, mean = statistics.median(shares), statistics.fmean(shares)
        click.echo(
            f"{name}: caught {sum(caught)}; median {middle:.1%} of the time, mean {mean:.1%}"
        )
    sys.exit(not all(ours[1] for ours, _ in rows))


if __name__ == "__main__":
    main()
