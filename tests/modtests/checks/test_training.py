"""Checkpointing and DistributedDataParallel on sound modules. Faults are in `test_planted`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

from modtests import Case, check
from modtests.checks import NEWER
from modtests.engine.wrappers import checkpoints
from tests.modtests.checks.planted_training import ROWS, integrates, then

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


@pytest.mark.parametrize("name", [each.name for each in NEWER])
def test_an_own_check_keeps_a_name_that_a_newer_check_has(name):
    def own(trial):
        raise AssertionError("mine")

    own.__name__ = name
    report = check(Case(nn.Tanh, inputs=ROWS, checks=[own], dtypes=torch.float32), checks=name)
    assert ["mine" in each.message for each in report.failures] == [True]
