import pytest

from modtests_ci.merge import merge
from modtests_ci.records.plan import Setup
from modtests_ci.report import write_reports
from modtests_ci.report.digest import digest_of
from tests.modtests_ci.merge.helpers import attempt, errors, make_plan, write_run

USED = attempt("p", seconds=30.0, used_device=True, peak_bytes=3 * 2**29)
UNUSED = attempt("p", seconds=90.0, used_device=False)
CHILD, UNKNOWN = attempt("p", had_children=True), attempt("p")


def merged(out, first, second, device="cuda", only_shard=None, **fields):
    shards = {"gpu-1": ["a.py::t"], "gpu-2": ["b.py::t"]}
    plan = make_plan(shards, setups={"gpu": Setup(device)}, **fields)
    write_run(out, plan, {"a.py::t": first, "b.py::t": second})
    return merge([out], only_shard=only_shard)


@pytest.mark.parametrize(
    ("first", "second", "remark"),
    [
        (UNUSED, UNUSED, "No test used the device of gpu."),
        (UNUSED, CHILD, "No test was seen to use the device of gpu. 1 test had child processes"),
        (UNUSED, UNKNOWN, "No test was seen to use the device of gpu. torch's counters do"),
    ],
)
def test_a_run_without_the_device_says_so_and_is_incomplete_if_that_is_required(
    tmp_path, first, second, remark
):
    plain = merged(tmp_path / "a", [first], [second])
    assert plain.verdict == "passed"
    assert digest_of(plain).limits[0].startswith(remark)
    required = merged(tmp_path / "b", [first], [second], require_device=True)
    assert required.verdict == "incomplete"
    assert remark in errors(required)


def test_one_test_on_any_shard_meets_it_and_one_shard_alone_is_not_held_to_it(tmp_path):
    whole = merged(tmp_path, [UNUSED], [USED], require_device=True)
    assert (whole.verdict, digest_of(whole).limits) == ("passed", [])
    assert merge([tmp_path], only_shard="gpu-1").verdict == "passed"


def test_a_backend_that_cannot_tell_draws_no_remark_and_cannot_meet_it(tmp_path):
    assert digest_of(merged(tmp_path / "a", [UNKNOWN], [UNKNOWN])).limits == []
    assert merged(tmp_path / "b", [UNKNOWN], [UNKNOWN], require_device=True).verdict == "incomplete"


def test_a_backend_on_the_cpu_always_meets_it(tmp_path):
    summary = merged(tmp_path, [UNKNOWN], [UNKNOWN], device="cpu", require_device=True)
    assert (summary.verdict, summary.device_use) == ("passed", ())


def test_the_minutes_count_every_attempt_of_the_tests_that_are_known_not_to_have_used_it(tmp_path):
    failed = attempt("F", seconds=30.0, used_device=False)
    summary = merged(tmp_path, [failed, UNUSED], [failed, USED])
    (use,) = summary.device_use
    assert (use.used, use.unused, use.unused_by_file) == (1, 1, {"a.py": 120.0})
    write_reports(summary, tmp_path)
    text = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert "1 test never touched it, and took 2.00 of 3.00 device minutes" in text
    assert "Peak memory: 1.5 GiB, in `b.py::t`" in text
    back = [test.attempts[-1] for test in merge([tmp_path / "junit.xml"]).tests]
    assert [(a.used_device, a.peak_bytes) for a in back] == [(False, None), (True, 3 * 2**29)]
    crashed = merged(tmp_path / "crash", [attempt("C"), UNUSED], [USED])
    assert crashed.device_use[0].unknown == 1
