import contextlib
import datetime
import gzip
import json
import random
import sqlite3
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from modtests.cli.absorb import absorb as command
from modtests.cli.flaky import flaky
from modtests.cli.merge import merge as merge_command
from modtests_ci.history import durations, exchange, flaky_tests, store
from modtests_ci.merge import merge
from modtests_ci.records.plan import Revision
from tests.modtests_ci.merge.helpers import attempt, main, make_plan, write_run, write_shard

TODAY = datetime.date.today()


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history.db"


@pytest.fixture
def job(tmp_path_factory):
    """A report job with a history of its own. Gives its folder, which holds its record."""

    def merged(results, revision, backend="cpu", history=None):
        out = tmp_path_factory.mktemp("job")
        revision = main(revision) if isinstance(revision, str) else revision
        write_run(out, make_plan({f"{backend}-1": list(results)}, revision=revision), results)
        merge([out], history=history or out / "own.db", record_in=out)
        return out

    return merged


def absorb(history, *paths, **trust):
    done = exchange.absorb(history, paths, TODAY, **trust)
    assert done.faults == []
    return done.added, done.known


def contents(history):
    """All that it holds, apart from the numbers that it gave to tests and hardware."""
    with store.reading(history) as opened:
        records = [each for target in sorted(opened.targets()) for each in opened.records(*target)]
    ordered = [each.among(sorted(each.ids)) for each in records]
    return [
        (
            (r.backend, r.time, r.day, r.heading, r.ids, r.details),
            (
                r.row.letters,
                r.row.failed_seconds,
                [r.row.hardware[n] for n in r.row.first_hardware],
            ),
        )
        for r in ordered
    ]


def judged(job, history, results):
    out = job(results, Revision("pr", branch="feature"))
    copy = out / "copy.db"
    copy.write_bytes(history.read_bytes())
    return merge([out], history=copy)


def test_overlapping_jobs_lose_no_run(job, history):
    first, second = job({"t": "Fp", "u": "p"}, "c1"), job({"t": "p", "u": "F"}, "c2")
    assert absorb(history, second, first) == (2, 0)
    assert [(test.id, test.recent) for test in flaky_tests(history)] == [("t", "kp")]
    record = judged(job, history, {"t": "p", "u": "F"}).tests[1].track_record
    assert (record.status, record.last_good, record.since) == ("already-failing", "c1", "c2")
    stored = history.read_bytes()
    assert absorb(history, first, second / "own.db", history) == (0, 2)
    assert history.read_bytes() == stored


@pytest.mark.parametrize("seed", range(3))
def test_neither_order_nor_repetition_nor_route_matters(job, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(store, "KEPT_RUNS", 4)
    monkeypatch.setattr(store, "DETAILED_RUNS", 2)
    chance, direct = random.Random(seed), tmp_path / "direct.db"

    def results(tests):
        return {
            test: [
                attempt(letter, seconds=chance.randrange(9), host=chance.choice("xy"))
                for letter in chance.choice(["p", "p", "F", "Fp", "s", "x", ""])
            ]
            for test in tests
        }

    folders = []
    for number in range(10):
        revision = chance.choice([main(f"c{number // 2}"), Revision(f"b{number}", branch="b")])
        backend = chance.choice(["cpu", "cpu", "sim"])
        folders.append(job(results(chance.sample("abcdef", 4)), revision, backend, direct))
    plan, again = (
        make_plan({"cpu-1": ["a", "b"], "cpu-2": ["c"]}, revision=main("z")),
        tmp_path / "z",
    )
    write_run(again, plan, results("abc"))
    for _ in range(3):  # A shard is run again in place, and each merge leaves a record.
        merge([again], history=direct, record_in=again)
        write_shard(again / "shards/cpu-1", plan, "cpu-1", results("ab"))
    files = [file for each in (*folders, again) for file in each.glob(exchange.RECORD_FILES)]
    assert len(files) == 13
    for trial in range(3):
        chance.shuffle(files)
        part, whole = tmp_path / f"part{trial}.db", tmp_path / f"whole{trial}.db"
        absorb(part, *files[:6])
        absorb(whole, *files[4:], part, *chance.sample(files, 3))
        assert contents(whole) == contents(direct)
        assert durations(whole, "cpu") == durations(direct, "cpu")
        assert flaky_tests(whole) == flaky_tests(direct)


def test_a_history_of_format_1_is_absorbed_whole_and_left_as_it_is(tmp_path, history):
    old, sample = tmp_path / "old.db", Path(__file__).parents[1] / "formats/1/history.sql"
    with contextlib.closing(sqlite3.connect(old)) as database:
        database.executescript(sample.read_text(encoding="utf-8"))
    stored = old.read_bytes()
    assert exchange.absorb(history, [old, old], datetime.date(2027, 1, 16)).added == 2
    assert flaky_tests(history) == flaky_tests(old)
    assert durations(history, "cpu") == durations(old, "cpu")
    assert old.read_bytes() == stored


def test_a_branch_adds_its_flakes_and_is_never_the_default_one(job, history):
    trunk = job({"t": "p", "u": "p", "v": "p"}, "c1", history=history)
    claiming = job({"t": "F", "u": "Fp"}, "c2")
    assert absorb(history, claiming, branch="feature") == (1, 0)
    assert absorb(history, claiming / "own.db", branch="feature") == (0, 0)
    assert [test.id for test in flaky_tests(history) if not test.gone] == ["u"]
    summary = judged(job, history, {"t": "F", "u": "p", "v": "p"})
    assert summary.tests[0].track_record.status == "new"
    assert (summary.changes[0].old.revision.commit, summary.changes[0].added) == ("c1", ())
    assert absorb(history, trunk) == (0, 1)


def edit(folder, change):
    (file,) = folder.glob(exchange.RECORD_FILES)
    content = json.loads(gzip.decompress(file.read_bytes()))
    change(content["runs"][0], content)
    file.write_bytes(gzip.compress(json.dumps(content).encode()))


def test_an_untrusted_record_changes_no_summary_no_plan_and_no_trusted_run(
    job, history, monkeypatch
):
    monkeypatch.setattr(store, "KEPT_RUNS", 3)
    job({"t": "p", "u": "p"}, "c1", history=history)
    branch = job({"t": "p", "u": "p"}, Revision("b", branch="b"), history=history)
    before = contents(history), durations(history, "cpu")
    for number in range(4):
        absorb(history, job({"t": "Fp"}, "c1", backend=f"invented{number}"), untrusted=True)
    slow = [attempt("p", seconds=9000)]
    absorb(history, job({"t": "F", "u": slow}, "c1"), branch, untrusted=True)
    absorb(history, job({"t": "Fp", "not ours": "Fp"}, "c1"), untrusted=True)
    after = contents(history)
    assert (after[:2], durations(history, "cpu"), len(after)) == (*before, 2 + 3)
    record = judged(job, history, {"t": "F", "u": "p"}).tests[0].track_record
    assert (record.status, record.recent) == ("new", "ppF")
    listed = CliRunner().invoke(flaky, ["--history", history]).stdout
    assert "only untrusted runs found them flaky" in listed and "1 of 2 runs" in listed
    assert "not ours" not in listed and "invented" not in listed
    assert CliRunner().invoke(flaky, ["--history", history, "--json"]).stdout == "[]\n"
    passed_on = history.with_name("passed-on.db")
    absorb(passed_on, history)
    assert flaky_tests(passed_on) == flaky_tests(history)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda run, _: run["ids"].pop(), "is damaged"),
        (lambda run, _: run.update(ids=["t", "t"]), "is damaged"),
        (lambda run, _: run["row"].update(letters="Pz8="), "is damaged"),
        (lambda run, _: run["row"].update(places=[]), "is damaged"),
        (lambda run, _: run["row"].update(failed_seconds={"-1": 1}), "is damaged"),
        (lambda run, _: run["details"].update(lanes=[{"7": 1}]), "is damaged"),
        (lambda run, _: run["details"].update(lanes=[{"0": 10**30}]), "is damaged"),
        (lambda run, _: run.update(day="soon"), "is damaged"),
        (lambda run, _: run.update(day="2999-01-01"), "from the future"),
        (lambda run, _: run.update(time=time.time() + 1e6), "from the future"),
        (lambda run, _: run.update(ids=["t" * 70_000, "u"]), "longer names"),
        (lambda _, file: file.update(format=7), "has format 7"),
        (lambda _, file: file.update(padding=" " * 200_000), "unpacks to over"),
    ],
)
def test_a_bad_record_is_named_and_costs_only_itself(job, history, monkeypatch, change, words):
    monkeypatch.setattr(exchange, "MAX_BYTES", 100_000)
    bad, good = job({"t": "Fp", "u": "p"}, "c1"), job({"t": "p"}, "c2")
    edit(bad, change)
    done = exchange.absorb(history, [bad, good], TODAY, untrusted=True)
    (fault,) = done.faults
    assert (done.added, str(bad) in fault, words in fault) == (1, True, True)


def test_the_commands(tmp_path, history, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = write_run(tmp_path / "out", make_plan({"cpu-1": ["t"]}), {"t": "Fp"})
    CliRunner().invoke(merge_command, ["--out", out, "--history-record"], catch_exceptions=False)
    (record,) = out.glob(exchange.RECORD_FILES)
    Path("cut.json.gz").write_bytes(record.read_bytes()[:50]), Path("empty").mkdir()

    def call(*words):
        done = CliRunner().invoke(command, ["--history", history, *words], standalone_mode=False)
        return done.return_value, done.output

    assert call("out") == (0, "Added 1 run to the history.\n")
    status, output = call("cut.json.gz", "empty", "absent", "out/plan.json", "out")
    assert (status, len(output.splitlines())) == (3, 5)
    assert "Added 0 runs to the history, which had 1 more already." in output
    assert "no untrusted one is opened" in call(".modtests/history.db", "--untrusted")[1]
    assert flaky_tests(history) == flaky_tests(Path(".modtests/history.db"))
