import pytest

from modtests_ci.records.summary import ShardRun, TrackRecord
from modtests_ci.report.digest import digest_of
from tests.modtests_ci.report.helpers import result, summary_of

NEW = TrackRecord("new")
OLD = TrackRecord("already-failing", since="abcdef0123456789")
FLAKY = TrackRecord("known-flaky", runs=4, flaky_runs=1, interval=(0.05, 0.7))


def failing(*pasts, message="E"):
    return [
        result(f"{message}{n}", "failed", track_record=past, message=message)
        for n, past in enumerate(pasts)
    ]


@pytest.mark.parametrize(
    ("pasts", "answer"),
    [
        ([], ""),
        ([None], "Unknown: there is no history to compare these failures with."),
        ([OLD, NEW], "Likely: of 2 failures, 1 new, 1 already failing on the default branch."),
        ([FLAKY], "Unlikely: the failure is known to be flaky."),
        ([NEW, NEW], "Likely: both failures are new."),
        ([NEW] * 3, "Likely: all 3 failures are new."),
        ([FLAKY, None], "Unknown: of 2 failures, 1 known to be flaky, 1 without history."),
    ],
)
def test_is_it_my_change(pasts, answer):
    assert digest_of(summary_of(result("ok"), *failing(*pasts))).novelty == answer


def test_a_rerun_which_reads_no_history_does_not_say_that_there_is_none():
    assert digest_of(summary_of(*failing(None), is_rerun=True)).novelty == ""


@pytest.mark.parametrize(
    ("pasts", "history"),
    [
        ([None, None], ""),
        ([OLD, OLD], "already failing on the default branch since abcdef0123"),
        (
            [OLD, TrackRecord("already-failing", since="1234")],
            "2 already failing on the default branch",
        ),
        ([FLAKY], "known to be flaky, in 1 of 4 runs (5% to 70%)"),
        ([TrackRecord("new", suspect=True)], "new; it often flips between commits"),
    ],
)
def test_a_group_claims_only_what_holds_for_all_its_tests(pasts, history):
    assert digest_of(summary_of(*failing(*pasts))).failures[0].history == history


def test_a_new_failure_leads_however_large_the_old_groups_are():
    summary = summary_of(*failing(*[OLD] * 9, message="A"), *failing(OLD, NEW, message="B"))
    first, second = digest_of(summary).failures
    assert (first.example.id, first.number, second.example.id) == ("B1", 1, "A0")


def test_balance_compares_the_finished_shards_of_one_backend():
    shards = [
        ShardRun(id, id[:-2], "", state, 1, 0.0, seconds=seconds, workers=2)
        for id, state, seconds in [
            ("cpu-1", "finished", 30.0),
            ("cpu-2", "finished", 90.0),
            ("cpu-3", "absent", 0.0),
            ("cuda-1", "finished", 3700.0),
        ]
    ]
    assert digest_of(summary_of(shards=tuple(shards))).balance == [
        "cpu: 2 shards took 30.0 s to 1 min 30 s; cpu-2, the slowest, is 50% over the mean.",
        "cuda: cuda-1 took 1 h 01 min on 2 workers.",
    ]
