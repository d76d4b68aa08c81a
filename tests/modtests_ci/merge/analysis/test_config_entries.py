import datetime
import itertools
import tomllib

import msgspec
import pytest

from modtests_ci.config import Config, Quarantine, Xfail
from modtests_ci.merge import merge
from modtests_ci.merge.analysis import config_entries
from modtests_ci.records.plan import Selection
from tests.modtests_ci.merge.helpers import main, make_plan, notes, outcomes, write_run

TODAY = datetime.date(2027, 3, 1)
AXES = {"t[a]": {"module": "Conv3d"}, "t[b]": {"module": "Linear"}}


def quarantine(until=TODAY, **selectors):
    return Config(quarantine=(Quarantine(reason="races", until=until, **selectors),))


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()

    def merged(results, config, selection=None, **options):
        number = next(numbers)
        plan = make_plan(
            {"cpu-1": list(dict.fromkeys([*AXES, *results]))},
            AXES,
            revision=main(f"c{number}"),
            selection=selection or Selection(),
        )
        out = write_run(tmp_path / str(number), plan, results)
        return merge([out], config=config, today=TODAY, history=tmp_path / "h.db", **options)

    return merged


@pytest.mark.parametrize(
    "selectors", [{"test": "t[a]"}, {"test": "*[a*", "backend": "CPU"}, {"module": "conv*"}]
)
@pytest.mark.parametrize("attempts", ["FFF", "Fp", "C"])
def test_a_quarantined_test_is_shown_and_fails_nothing(run, selectors, attempts):
    summary = run({"t[a]": attempts}, quarantine(**selectors), fail_on_flaky=True)
    test = summary.tests[0]
    assert (summary.verdict, test.outcome, summary.groups) == ("passed", "quarantined", ())
    assert (test.reason, len(test.attempts)) == ("races (until 2027-03-01)", len(attempts))
    assert test.command


def test_quarantine_covers_only_the_failures_that_it_selects(run):
    both = {"t[a]": "F", "t[b]": "F"}
    assert outcomes(run(both, quarantine(test="t[a]"))) == {"t[a]": "quarantined", "t[b]": "failed"}
    assert run(both, quarantine(test="*", backend="cuda")).counts.failed == 2
    assert outcomes(run({"t[a]": ""}, quarantine(test="*"))) == {
        "t[a]": "missing",
        "t[b]": "passed",
    }


def test_an_expired_entry_protects_nothing(run):
    expired = quarantine(TODAY - datetime.timedelta(days=1), test="t[a]")
    summary = run({"t[a]": "F"}, expired)
    assert summary.verdict == "failed"
    assert "expired on 2027-02-28" in summary.tests[0].reason
    assert 'test = "t[a]" (races) expired' in notes(summary)

    renewed = Config(quarantine=quarantine(test="t[*]").quarantine + expired.quarantine)
    assert run({"t[a]": "F"}, renewed).verdict == "passed"


def test_an_entry_that_matches_nothing_is_named(run):
    assert 'test = "gone" (races) matches no test' in notes(run({}, quarantine(test="gone")))
    assert "matches no test" in notes(run({}, quarantine(backend="cdua")))
    unmatched = Config(xfail=(Xfail(reason="no kernel", module="Gone"),))
    assert 'xfail entry for module = "Gone"' in notes(run({}, unmatched))


def test_a_partial_run_calls_no_entry_unmatched(run):
    gone = quarantine(test="gone")
    assert notes(run({}, gone, Selection(modules=("Linear",)))) == ""
    assert notes(run({}, gone, Selection(pytest_args=("-k", "a")))) == ""
    assert notes(run({}, gone, only_shard="cpu-1")) == ""
    assert notes(run({"t[a]": ""}, gone)) == ""
    assert notes(run({}, quarantine(test="gone", backend="cuda"))) == ""


def test_an_entry_whose_test_has_long_been_passing_is_named(run):
    config = quarantine(test="t[a]")
    run({"t[a]": "Fp"}, config)
    for _ in range(config_entries.PASSES_TO_RELEASE - 1):
        assert "stale" not in notes(run({}, config))
    assert "has been passing for 10 runs" in notes(run({}, config))


def test_an_xfail_entry_is_stale_once_nothing_raises_its_error(run):
    config = Config(xfail=(Xfail(reason="no kernel", test="t*", raises="NotImplementedError"),))
    assert notes(run({"t[a]": "x"}, config)) == ""
    assert "is stale: none of its tests raised NotImplementedError" in notes(run({}, config))


def test_a_ready_entry_is_printed_and_never_applied(run):
    odd = 't.py::test["é\\ \x7f\x1b\n𝛑]'
    for _ in range(config_entries.FLAKY_RUNS_TO_PROPOSE - 1):
        assert not any(note.snippet for note in run({odd: "Fp"}, Config()).notes)
    run({odd: "Fp"}, Config())
    summary = run({odd: "FFF"}, Config())
    assert summary.verdict == "failed"

    (snippet,) = (note.snippet for note in summary.notes if note.snippet)
    config = msgspec.convert(tomllib.loads(snippet)["tool"]["modtests"], Config)
    pasted = run({odd: "FFF"}, config)
    assert (pasted.verdict, outcomes(pasted)[odd], pasted.notes) == ("passed", "quarantined", ())
