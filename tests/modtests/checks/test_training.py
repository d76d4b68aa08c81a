"""Checkpointing and DistributedDataParallel on sound modules. Faults are in `test_planted`."""

import os
import sys
import time
from dataclasses import replace

import psutil
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from modtests import Case, check
from modtests.checks import NEWER
from modtests.engine.wrappers import checkpoints, ranks
from tests.modtests.checks.planted_training import ROWS, SEQUENCES, integrates, then

SOUND = {
    "batch norm": Case(nn.BatchNorm1d, (4,), inputs=ROWS),
    "dropout": then(lambda m, h: F.dropout(h).tanh()),
    "dropout on a keyword input": Case(nn.Dropout, kw_inputs={"input": (3, 4)}),
    "a write into the input": Case(nn.ELU, (1.0, True), inputs=ROWS),
    "an RNN with dropout": Case(nn.GRU, (4, 3, 2), {"dropout": 0.5}, inputs=[(2, 3, 4)]),
}


def is_clean(report):
    return report.ok and not (report.advisories or report.skipped)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "sim"])
@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_module_passes_under_torchs_checkpoint(kind, backend):
    report = check(SOUND[kind], checks="checkpoint", backends=backend, slow=True)
    assert is_clean(report), report


@pytest.mark.parametrize("backend", ["cpu", "sim"])
@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_module_needs_only_the_rehearsal(kind, backend, monkeypatch):
    monkeypatch.delattr(checkpoints, "checkpoint")
    report = check(SOUND[kind], checks="checkpoint", backends=backend)
    assert is_clean(report), report


@pytest.mark.slow
@pytest.mark.parametrize("norm", [parametrizations.spectral_norm, nn.utils.spectral_norm])
def test_the_second_step_of_spectral_norm_is_excused_and_hides_nothing_else(norm):
    def normed(*more):
        return Case(nn.Sequential, (Case(lambda: norm(nn.Linear(32, 4))), *more), inputs=[(3, 32)])

    report = check(normed(Case(nn.Tanh)), checks="checkpoint")
    assert is_clean(report), report
    assert norm is parametrizations.spectral_norm or "weight_u" in report.excused[0].message
    assert not check(normed(then(integrates)), checks="checkpoint")


@pytest.mark.slow
def test_torchs_fault_in_rrelu_is_not_blamed_on_its_user():
    report = check(then(lambda m, h: F.rrelu(h, training=True)), checks="checkpoint")
    assert is_clean(report) and "early_stop(False)" in report.excused[0].message, report


def in_a_group(function):
    return lambda m, h: function(h) if torch.distributed.is_initialized() else h


@pytest.mark.slow
def test_one_pair_of_ranks_tells_each_kind_of_module_apart_and_then_ends():
    class Local(nn.Linear):
        def forward(self, x):
            return {"y": [F.dropout(super().forward(x))]}

    def refuses(h):
        raise ValueError("no ranks, please")

    def averages_its_level(m, h):
        y, mean = (h + m.level).tanh(), h.detach().mean(0)
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(mean.div_(2))
        m.level = mean
        return y

    class Dropped(nn.Linear):
        def forward(self, x):
            return x if len(x) == 3 else super().forward(x)

    cases = {
        "parametrized": Case.of(parametrizations.weight_norm(nn.Linear(4, 2)), inputs=ROWS),
        "averaged": then(averages_its_level),
        "dropped": Case(Dropped, (4, 4), inputs=ROWS),
        "local": Case(Local, (4, 2), inputs=SEQUENCES),
        "norm": Case(nn.LazyBatchNorm1d, inputs=ROWS),
        "sparse": Case(nn.Embedding, (5, 2), {"sparse": True}, inputs=[torch.arange(4)]),
        "running": then(integrates),
        "unused": then(lambda m, h: m.weight.sum() * h.detach()),
        "scaled": then(in_a_group(lambda h: 2 * h)),
        "declared": then(in_a_group(lambda h: 2 * h), mixes_batch=True),
        "refuses": then(in_a_group(refuses)),
        "dies": then(in_a_group(lambda h: os._exit(7))),
    }
    before = psutil.Process().children()
    report = check(*(replace(case, name=name) for name, case in cases.items()), checks="ddp")
    findings = [*report.failures, *report.advisories, *report.skipped, *report.excused]
    found = {each.case.partition("(")[0]: each for each in findings}
    assert {name: each.kind for name, each in found.items()} == {
        "scaled": "failure",
        "dies": "failure",
        "unused": "advisory",
        "refuses": "advisory",
        "declared": "unchecked",
        "running": "excused",
        "averaged": "excused",
        "dropped": "advisory",
    }, report
    assert "exited with status 7" in found["dies"].message
    assert "no gradient to bias" in found["unused"].message
    assert "raise ValueError" in found["refuses"].line
    assert set(psutil.Process().children()) <= set(before)


HANGS = """
    import os, pathlib, time
    import modtests, torch

    class Waits(torch.nn.Linear):
        def forward(self, x):
            if torch.distributed.is_initialized():
                pathlib.Path(f"{os.getpid()}.pid").touch()
                time.sleep(600)
            return super().forward(x)

    modtests.check(modtests.Case(Waits, (2, 2), inputs=[(2, 2)]), checks="ddp")
"""


def test_ranks_run_a_class_of_a_script_and_do_not_outlive_it(project):
    with project.start(sys.executable, project.write("hangs.py", HANGS)) as script:
        while len(files := list(project.path.glob("*.pid"))) < 2:
            assert script.poll() is None, script.stdout.read()
            time.sleep(0.05)
        started = [psutil.Process(int(file.stem)) for file in files]
        script.kill()
    _, alive = psutil.wait_procs(started, timeout=5)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
def test_ranks_that_give_no_answer_are_ended(monkeypatch):
    monkeypatch.setattr(ranks, "_START", "import time; time.sleep(600)")
    pair = ranks.Pair()
    with pytest.raises(ranks.RankLost, match="rank 0 and rank 1 gave no answer"):
        pair.ask([(bytes(2**20),)] * 2, 0.1)
    assert not pair.is_alive


@pytest.mark.parametrize("name", [each.name for each in NEWER])
def test_an_own_check_keeps_a_name_that_a_newer_check_has(name):
    def own(trial):
        raise AssertionError("mine")

    own.__name__ = name
    report = check(Case(nn.Tanh, inputs=ROWS, checks=[own], dtypes=torch.float32), checks=name)
    assert ["mine" in each.message for each in report.failures] == [True]
