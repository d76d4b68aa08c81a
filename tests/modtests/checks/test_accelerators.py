"""The checks for what shows only on an accelerator: what they see, and that they only advise."""

import contextlib
import functools
import sys
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from modtests import Case, Xfail, check
from modtests.cells.cell import cells_of
from modtests.cells.families import families_of
from modtests.checks import accelerators
from modtests.devices.access import use
from modtests.engine.diagnosis import watching
from modtests.engine.trials import streams
from modtests_ci.backends import BUILT_IN
from tests.modtests.checks import planted_accelerators as planted
from tests.modtests.checks.cuda_stand_in import as_cuda
from tests.modtests.checks.planted_accelerators import NEED_CUDA, PLANTS, TWINS, first, then

NAMES = list(PLANTS)


def checked(case, name, **more):
    with as_cuda() if name in NEED_CUDA else contextlib.nullcontext():
        return check(case, checks=name, **more)


def assert_clean(report):
    assert report.ok and not (report.advisories or report.skipped), report


@pytest.fixture
def few_calls(monkeypatch):
    monkeypatch.setattr(accelerators, "_CALLS", (2, 4, 8, 16))


@pytest.mark.parametrize(("name", "case"), [(n, case) for n in TWINS for case in TWINS[n]])
def test_a_correct_twin_is_clean(name, case):
    assert_clean(checked(case, name))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.usefixtures("few_calls")
def test_a_fault_is_an_advisory(name):
    report = checked(PLANTS[name][0][0], name)
    assert report.ok and [each.check for each in report.advisories] == [name], report


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("broken", [lambda m, h: h.view(5), lambda m, h: sys.exit(1)])
def test_an_error_of_a_plain_call_is_left_to_forward(name, broken):
    report = checked(then(broken), name)
    assert not report.failures and not report.advisories, report
    assert ["for `forward` to report" in each.message for each in report.skipped] == [True]


@pytest.mark.parametrize(
    ("name", "owner", "helper"),
    [
        ("host_sync", watching, "waits_of"),
        ("autocast_float16", accelerators, "unbounded"),
        ("memory_growth", watching, "holdings_of"),
        ("deterministic_mode", accelerators.modules, "identical"),
        ("side_stream", accelerators, "Comparison"),
        ("cuda_graph", streams, "Replay"),
    ],
)
def test_a_mistake_of_the_check_is_a_skip_that_shows_it(name, owner, helper, monkeypatch):
    monkeypatch.setattr(owner, helper, None)
    report = checked(TWINS[name][0], name)
    assert not report.failures and not report.advisories, report
    assert ["TypeError" in each.message for each in report.skipped] == [True]


def masked_assignment(h, value):
    h = h.clone()
    h[h > 0] = value
    return h


def counts(h):
    return torch.ones(3, dtype=torch.long, device=h.device)


WAITING = {
    "bool": lambda m, h: h if h.sum() > 0 else -h,
    "float": lambda m, h: h * float(h.detach().sum()),
    "tolist": lambda m, h: h * h.tolist()[0][0],
    "cpu": lambda m, h: h.cpu().to(h.device),
    "copy": lambda m, h: torch.empty(3, 4).copy_(h).to(h.device),
    "nonzero": lambda m, h: h * len(h.nonzero()),
    "where": lambda m, h: h[torch.where(h > 0)].sum(),
    "unique": lambda m, h: h * len(h.detach().unique()),
    "masked_select": lambda m, h: h.masked_select(h > 0).sum(),
    "repeat_interleave": lambda m, h: h.repeat_interleave(counts(h), 0),
    "bincount": lambda m, h: h * counts(h).bincount().sum(),
    "one_hot": lambda m, h: h * F.one_hot(counts(h)).sum(),
    "equal": lambda m, h: h * torch.equal(h, h + 1),
    "allclose": lambda m, h: h * torch.allclose(h, h + 1),
    "getitem": lambda m, h: h[: counts(h).sum()],
    "tensor": lambda m, h: h * torch.tensor([h.detach().sum(), 1.0]).to(h).sum(),
    "repr": lambda m, h: h * len(str(h)),
    "linalg_inv": lambda m, h: torch.linalg.inv(h[:, :3]),
    "normal": lambda m, h: h + torch.normal(h, h.abs()),
    "masked_fill": lambda m, h: h.masked_fill(h > 0, h.detach().min()),
    "index_put": lambda m, h: h.index_put((h[:, 0] < 1e9,), h[0]),
}
NOT_WAITING = {
    "a number into a mask": lambda m, h: masked_assignment(h, 0),
    "indices": lambda m, h: h[first(h)][:, [0, 2]],
    "a mask on the CPU": lambda m, h: h[torch.arange(3) > 0],
    "output_size": lambda m, h: h.repeat_interleave(counts(h), 0, output_size=3),
    "a fixed count": lambda m, h: h.repeat_interleave(2, 0),
    "num_classes": lambda m, h: h * F.one_hot(counts(h), 4) * F.one_hot(counts(h), num_classes=4),
    "a CPU tensor": lambda m, h: h * torch.rand(3).sum().item() * len(torch.rand(3).nonzero()),
    "a copy to the device": lambda m, h: h * torch.tensor([2.0], device=h.device),
    "non_blocking": lambda m, h: (h.detach().to("cpu", non_blocking=True), h)[1],
    "inv_ex": lambda m, h: torch.linalg.inv_ex(h[:, :3])[0],
    "the first call alone": lambda m, h: h * (h.sum().item() if m.calls == 1 else 1),
}


@pytest.mark.parametrize("name", WAITING)
def test_a_wait_is_found_at_its_line(name):
    [found] = check(then(WAITING[name], modes="train"), checks="host_sync").advisories
    assert f'"{name}": lambda' in found.line and "In forward" in found.message, found


@pytest.mark.parametrize("name", NOT_WAITING)
def test_what_does_not_wait_on_cuda_is_not_said_to(name):
    assert_clean(check(then(NOT_WAITING[name], modes="train"), checks="host_sync"))


def test_each_wait_and_mode_is_named():
    def function(m, h):
        if m.training:
            return h
        largest = h.max().item()
        return h[h > 0] / largest

    [found] = check(then(function), checks="host_sync").advisories
    assert found.modes == ("eval",) and "h.max().item()" in found.line
    assert "also waits at" in found.message and "h[h > 0] / largest" in found.message


def test_a_habit_of_torchs_is_excused_until_the_user_calls_it():
    class Block(nn.Sequential):
        def forward(self, x):
            return self[0](x)

    def hooked():
        layer = nn.Linear(4, 4)
        layer.register_forward_hook(lambda m, args, out: out * out.sum().item())
        return layer

    norm = Case(nn.BatchNorm1d, (4,), {"momentum": None}, inputs=[(3, 4)])
    report = check(norm, checks="host_sync", strict=True)
    assert report.ok and ["torch's own" in each.message for each in report.excused] == [True]
    [found] = check(Case(Block, (norm,), inputs=[(3, 4)]), checks="host_sync").advisories
    assert "self[0](x)" in found.line
    [found] = check(Case(hooked, inputs=[(3, 4)]), checks="host_sync").advisories
    assert "out.sum().item()" in found.line


def test_a_float16_fault_that_another_check_reports_is_one_finding():
    masks = PLANTS["autocast_float16"][0][0]
    report = check(masks, checks=["forward", "autocast*"])
    assert [each.also for each in report.failures] == [("autocast_float16",)], report
    assert not report.advisories


def test_a_known_failure_under_autocast_is_not_advised_against_again():
    case = then(lambda m, h: h.float().lerp(h, 0.5), xfail=[Xfail("autocast", "mixed dtypes")])
    assert check(case, checks="autocast*", strict=True)


def test_an_epsilon_that_vanishes_shows_on_zeros():
    class Cosine(nn.Linear):
        def forward(self, x):
            h = super().forward(x)
            return h / (h.abs().amax(-1, keepdim=True) + 1e-12)

    case = Case(Cosine, (4, 4, False), inputs=[(3, 4)], dtypes=torch.float32)
    [found] = check(case, checks="autocast_float16").advisories
    assert "all zeros, output is not finite" in found.message and "1e-12" in found.line


@functools.cache
def doubled(h):
    return 2 * h.detach()


def concatenates(m, h):
    m.past = torch.cat([getattr(m, "past", h[:0].detach()), h.detach()])
    return h


def in_a_cycle(m, h):
    cycle = [h.detach().clone()]
    cycle.append(cycle)
    return h


def fills_once(m, h):
    return planted.keeps(m, h) if m.calls < 6 else h


@pytest.mark.usefixtures("few_calls")
@pytest.mark.parametrize("backend", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("function", "says"),
    [
        (lambda m, h: h + doubled(h), "super().forward(x)"),
        (concatenates, "Tensors pile up in past"),
        (in_a_cycle, None),
        (lambda m, h: in_a_cycle(m, planted.keeps(m, h[0]).expand(99, 4)), "pile up in kept"),
        (fills_once, None),
    ],
)
def test_growth_is_seen_whoever_holds_the_memory(function, says, backend):
    try:
        report = check(then(function, modes="train"), checks="memory_growth", backends=backend)
    finally:
        doubled.cache_clear()
    assert [says in each.message for each in report.advisories] == [True] * bool(says), report
    assert report.ok and not report.skipped


@pytest.mark.usefixtures("few_calls")
def test_a_deque_that_is_not_yet_full_is_excused():
    report = check(then(planted.keeps, 10_000), checks="memory_growth")
    assert_clean(report)
    assert ["maxlen" in each.message for each in report.excused] == [True]


@pytest.mark.usefixtures("few_calls")
def test_growth_that_only_the_device_counts_is_seen(monkeypatch):
    taken = []
    with use(BUILT_IN["sim"]) as device:
        runtime = torch.get_device_module(device)
        monkeypatch.setattr(runtime, "memory_allocated", lambda _: len(taken), raising=False)
        case = then(lambda m, h: taken.append(1) or h)
        assert check(case, checks="memory_growth", backends="sim").advisories


def test_memory_that_was_never_written_is_seen_in_deterministic_mode():
    def function(m, h):
        is_filled = torch.are_deterministic_algorithms_enabled()
        return h + (torch.empty_like(h) if is_filled else 0)  # Otherwise its values are chance.

    [found] = check(then(function), checks="deterministic_mode").advisories
    assert "torch.empty() gives NaN" in found.message


def test_a_refusal_in_backward_has_the_line_of_its_forward():
    case = then(lambda m, h: F.avg_pool3d(h[None, None], 1))
    with as_cuda():
        [found] = check(case, checks="deterministic_mode").advisories
    assert "avg_pool3d_backward" in found.message and "F.avg_pool3d(h" in found.line


@pytest.mark.parametrize("mode", ["default", "warn", "error"])
def test_the_deterministic_switch_is_put_back(mode):
    torch.set_deterministic_debug_mode(mode)
    try:
        before = torch.get_deterministic_debug_mode()
        check(PLANTS["deterministic_mode"][0][0], checks="deterministic_mode")
        assert torch.get_deterministic_debug_mode() == before
    finally:
        torch.set_deterministic_debug_mode("default")


def test_a_ruined_capture_leaves_the_process_fit_for_the_next_cell():
    with as_cuda() as cuda:
        assert check(then(planted.synchronises), checks="cuda_graph").advisories
        assert cuda.current is cuda.default and not cuda.open_pools and not cuda.debug_mode
        assert_clean(check(then(lambda m, h: F.dropout(h)), checks=NEED_CUDA))


def test_an_error_of_the_module_during_a_capture_ends_it():
    case = then(lambda m, h: h.view(5) if m.calls > streams.WARM_UP else h)
    with as_cuda() as cuda:
        [found] = check(case, checks="cuda_graph").advisories
        assert "h.view(5)" in found.line and cuda.captures == 1
        assert not cuda.open_pools and not cuda.generator_is_captured


@pytest.mark.parametrize("case", [PLANTS["host_sync"][0][0], PLANTS["cuda_graph"][2][0]])
def test_no_capture_is_tried_where_a_wait_or_a_copy_rules_it_out(case):
    with as_cuda() as cuda:
        report = check(case, checks=["host_sync", "cuda_graph"])
        assert len(report.advisories) == 1 and not cuda.captures and not cuda.debug_mode, report


@pytest.mark.parametrize(
    ("backend", "names"),
    [
        (BUILT_IN["cpu"], ["memory_growth"]),
        (BUILT_IN["sim"], NAMES[:4]),
        (BUILT_IN["mps"], NAMES[:4]),
        (BUILT_IN["cuda"], NAMES),
        (BUILT_IN["rocm"], NAMES),
        (replace(BUILT_IN["xpu"], lacks=frozenset({"autocast"})), [NAMES[0], *NAMES[2:4]]),
        (replace(BUILT_IN["xpu"], lacks=frozenset({"float16"})), [NAMES[0], *NAMES[2:4]]),
    ],
)
def test_a_backend_has_the_cells_that_apply_to_it(backend, names):
    [family] = families_of([Case(nn.Tanh, inputs=[(3, 4)], modes_differ=False)])
    cells = cells_of(family, [backend], slow=False, thorough=False)
    assert [cell.check.name for cell in cells if cell.check.name in NAMES] == names


@pytest.mark.parametrize(("checks", "fails"), [("host*", False), ("Host_Sync", True)])
def test_an_advisory_fails_a_strict_run_only_if_that_names_the_check(checks, fails):
    report = check(then(WAITING["float"], modes="train"), checks=checks, strict=True)
    assert (len(report.failures), len(report.advisories)) == (fails, not fails), report
    assert ("FAILED" in repr(report)) == fails


class AsWithCudnn(nn.GRU):
    def forward(self, x):
        if torch.backends.cudnn.enabled and self.training:
            x.detach().sum().item()  # The seed of its dropout.
        return super().forward(x)


@pytest.mark.parametrize("name", ["host_sync", "cuda_graph"])
def test_a_wait_that_only_the_checks_own_seeding_causes_is_not_reported(name):
    def case(dropout):
        return Case(AsWithCudnn, (2, 2, 2), {"dropout": dropout}, inputs=[(2, 3, 2)], modes="train")

    report = checked(case(0.5), name)
    assert report.ok and not report.advisories, report
    assert not checked(case(0.0), "host_sync", strict=True)
