import datetime
import shutil
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from modtests_ci.config import Config, Quarantine
from modtests_ci.merge import merge
from modtests_ci.records.journal import Problem
from modtests_ci.report import write_reports
from tests.modtests_ci.merge.helpers import attempt, errors, make_plan, write_run

CONFIG = Config(quarantine=(Quarantine(reason="races", module="Q", until=datetime.date.max),))
PLAN = make_plan({"cpu-1": ["a"], "cpu-2": ["b"]})


def essentials(summary):
    tests = sorted(summary.tests, key=lambda test: (test.backend, test.id))
    return [(t.id, t.backend, t.variant, t.shard, t.outcome, t.axes) for t in tests]


@settings(max_examples=25)
@given(
    suite=st.dictionaries(
        st.text(min_size=1),
        st.tuples(st.sampled_from(["p", "Fp", "FTC", "pE", "s", "x", ""]), st.sampled_from("MQ")),
        max_size=8,
    ),
    problems=st.sampled_from([[], [Problem("coverage <80%")]]),
)
def test_our_junit_merges_back_to_the_same(suite, problems):
    axes = {test: {"module": module} for test, (_, module) in suite.items()}
    plan = make_plan({"cpu-1": suite, "sim-1": suite}, axes, variant="py3.12")
    results = {test: attempts for test, (attempts, _) in suite.items()}
    with tempfile.TemporaryDirectory() as scratch:
        out = write_run(Path(scratch), plan, results, events=problems)
        first = merge([out], config=CONFIG)
        write_reports(first, out)
        second = merge([out / "junit.xml"])
    assert (second.counts, second.verdict) == (first.counts, first.verdict)
    assert essentials(second) == essentials(first)
    assert set(second.errors) == set(first.errors)


def test_a_shards_junit_cannot_pass_for_a_whole_run(tmp_path):
    shard = write_run(tmp_path / "run", PLAN) / "shards/cpu-1"
    write_reports(merge([shard], only_shard="cpu-1"), shard)
    (tmp_path / "lone").mkdir()
    lone = shutil.copy(shard / "junit.xml", tmp_path / "lone")

    assert merge([lone]).scope == "shard cpu-1 of 2 alone"
    assert "its plan is not here" in errors(merge([tmp_path / "lone"]))
    together = merge([tmp_path])
    assert (together.verdict, together.counts.total, together.scope) == ("passed", 2, "")


def test_an_earlier_output_alone_is_not_a_result(tmp_path):
    write_reports(merge([write_run(tmp_path / "run", PLAN)]), tmp_path / "run")
    shutil.rmtree(tmp_path / "run/shards")
    (tmp_path / "run/plan.json").unlink()
    assert merge([tmp_path]).verdict == "incomplete"


def test_a_newer_format_is_refused_by_name(tmp_path):
    write_reports(merge([write_run(tmp_path, PLAN)]), tmp_path)
    path = tmp_path / "junit.xml"
    path.write_bytes(path.read_bytes().replace(b'format" value="1"', b'format" value="2"'))
    assert "junit.xml has format 2" in errors(merge([path]))


def test_a_tests_property_cannot_pass_for_one_of_ours(tmp_path):
    recorded = attempt("p", properties=(("modtests.outcome", "failed"),))
    run = write_run(tmp_path / "run", make_plan({"cpu-1": ["t"]}), {"t": [recorded]})
    write_reports(merge([run]), tmp_path / "out")
    (test,) = merge([tmp_path / "out/junit.xml"]).tests
    assert (test.outcome, test.properties) == ("passed", {"_modtests.outcome": "failed"})
