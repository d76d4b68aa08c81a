"""Each kind of fault gives one finding, with its place and cure, and each twin gives none."""

import importlib.util
import sys
from pathlib import Path

import pytest

from modtests import Case, check
from tests.modtests.checks.faulty import PAIRS

SHARED = Path(__file__).parents[4] / "shared" / "modules" / "faulty.py"

FOUND_IN_SHARED = {
    "unregistered_tensor": ("forward", "in centre", "register_buffer"),
    "hardcoded_device_dtype": ("forward", "t[:, None] * self.slope", "device=x.device"),
    "plain_container": ("forward", "in layers", "ModuleList"),
    "eval_random": ("deterministic_in_eval", "dropout()", "self.training"),
    "noncontiguous": ("non_contiguous_tensors", "x.view(", "reshape()"),
    "input_mutation": ("inputs_untouched", "x += self.pos", "work on a copy"),
    "wrong_backward": ("grad", "gradient of inputs[0]", "_Gate2.backward"),
    "nan_gradient": ("finite_gradients", "in sqrt()", "epsilon"),
    "half_overflow": ("half_overflow", "in square()", "in float32"),
    "unused_parameter": ("unused_parameters", "norms.1.weight", "Remove them"),
    "state_lost": ("save_load", "lacks basis", "persistent buffer"),
    "stale_cache": ("stale_caches", "_table", "cache's key"),
    "batch_leak": ("batch_independence", "in softmax()", "dim="),
    "unpicklable": ("save_load", "on act", "Replace a lambda"),
    "meta_init": ("device_ctx_init", "p.item()", "Python numbers"),
    "autocast": ("autocast", "index_add", "h.to(out.dtype)"),
    "compile": ("compile", ".any():", "torch.where()"),
    "empty_batch": ("empty_batch", "self.groups, -1)", "Spell sizes out"),
}
DELIBERATE_IN_SHARED = {"half_overflow", "batch_leak", "compile", "empty_batch"}


@pytest.fixture(scope="module")
def shared():
    if not SHARED.is_file():
        pytest.skip("../shared/modules/faulty.py is not beside this checkout")
    spec = importlib.util.spec_from_file_location("shared_faulty", SHARED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        yield {kind: rest for kind, *rest in module.CASES}


def assert_one_finding(findings, name, says):
    assert [finding.check for finding in findings] == [name], "\n".join(map(str, findings))
    assert [words for words in says if words not in findings[0].message] == [], findings[0]


def test_every_shared_kind_has_an_expectation_and_a_second_module(shared):
    assert shared.keys() == FOUND_IN_SHARED.keys() == PAIRS.keys()


@pytest.mark.parametrize("kind", FOUND_IN_SHARED)
@pytest.mark.slow
def test_a_shared_pair_is_told_apart(shared, kind):
    faulty, twin, args, shapes = shared[kind]
    name, *says = FOUND_IN_SHARED[kind]
    case = Case(faulty, args, inputs=shapes)
    assert_one_finding(check(case, strict=True).failures, name, says)
    assert check(case, checks=name).ok == (kind in DELIBERATE_IN_SHARED)
    assert check(Case(twin, args, inputs=shapes), strict=True)


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.slow
def test_a_second_pair_is_told_apart(kind):
    pair = PAIRS[kind]
    faulty, twin = (
        Case(each, pair.args, inputs=pair.inputs, kw_inputs=pair.kw_inputs or {})
        for each in (pair.faulty, pair.twin)
    )
    report = check(faulty, slow=kind == "compile")
    assert_one_finding(report.failures + report.advisories, pair.check, pair.says)
    assert report.ok != pair.sure
    assert check(twin, strict=True)
