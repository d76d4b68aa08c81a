"""A backend that is declared on sim's device, with each of the keys that adapt one."""

import contextlib
import itertools
import sys
import types

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import modtests
from modtests import Case
from modtests.cells.cell import cells_of
from modtests.cells.families import families_of
from modtests.engine.trials import randomness
from modtests_ci.backends import declare
from modtests_ci.errors import UsageError

LINEAR = Case(nn.Linear, (3, 2), inputs=[(4, 3)])


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Call it with the lines of the table. Its attributes are the module `toy`."""
    module = types.ModuleType(f"toy_{abs(hash(tmp_path))}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)

    def table(*lines, device="sim", **functions):
        vars(module).update(functions)
        named = [f'{key} = "{module.__name__}:{key}"' for key in functions]
        head = ["[tool.modtests.backends.toy]", f'device = "{device}"']
        (tmp_path / "pyproject.toml").write_text("\n".join([*head, *lines, *named]))

    return table


def check(case, *checks):
    return modtests.check(case, backends=["toy"], checks=checks, dtypes=["float32"], slow=False)


def cells(*lacks):
    backend = declare({"toy": {"device": "sim", "lacks": lacks}})["toy"]
    [family] = families_of([LINEAR])
    return {(c.check.name, c.axes["dtype"]) for c in cells_of(family, [backend], True, False)}


@pytest.mark.parametrize("given", [["float64"], ["Double"], ["torch.float64"], "fp64, f64"])
def test_a_dtype_is_named_as_people_spell_it(given):
    backend = declare({"toy": {"device": "x", "lacks": given}})["toy"]
    assert backend.lacks == {"float64", "complex128"}


def test_an_unknown_lack_is_refused_with_the_nearest_name():
    with pytest.raises(UsageError, match=r"lacks 'autogard'.*autograd"):
        declare({"toy": {"device": "x", "lacks": ["autogard"]}})


@pytest.mark.parametrize(
    ("lack", "gone"),
    [("pickle", "copies"), ("strides", "layouts"), ("autocast", "autocast")],
)
def test_a_lack_takes_away_the_cells_that_need_it(lack, gone):
    lost = {name for name, _ in cells() - cells(lack)}
    assert gone in lost
    assert "forward" not in lost


def test_a_lacking_dtype_has_no_cell():
    assert {name for name, dtype in cells() - cells("bf16") if dtype != "bfloat16"} == {"autocast"}
    assert "bfloat16" not in {dtype for _, dtype in cells("bf16")}


class NoBackward(nn.Linear):
    def forward(self, x):
        if x.device.type != "cpu" and torch.is_grad_enabled():
            raise RuntimeError("this device has no autograd")
        return super().forward(x)


def test_without_autograd_no_check_records_a_graph(toy):
    case = Case(NoBackward, (3, 2), inputs=[(4, 3)])
    toy()
    assert "no autograd" in check(case, "forward").failures[0].message
    toy('lacks = ["autograd"]')
    report = check(case)
    assert report.ok, report


class Capturing(TorchFunctionMode):
    """Like a backend's global mode, it spoils every call that is not for its device."""

    depth = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in ("linear", "sub", "__sub__", "abs"):
            assert args[0].device.type != "cpu", "the context captured work on the CPU"
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def capturing():
    assert not Capturing.depth, "the context was entered twice"
    Capturing.depth += 1
    try:
        with Capturing():
            yield
    finally:
        Capturing.depth -= 1


class NeedsContext(nn.Linear):
    def forward(self, x):
        if x.device.type != "cpu" and not Capturing.depth:
            raise RuntimeError("outside the context")
        return super().forward(x)


def test_the_context_surrounds_the_device_s_work_and_nothing_else(toy):
    case = Case(NeedsContext, (3, 2), inputs=[(4, 3)])
    toy()
    assert "outside the context" in check(case, "forward").failures[0].message
    toy(context=capturing)
    report = check(case, "forward", "cpu_gpu_parity", "to", "save_load", "values")
    assert report.ok, report


def test_a_step_follows_each_call_and_each_backward(toy):
    events = []

    class Recording(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            if x.device.type != "cpu":
                events.append("call")
                y.register_hook(lambda _: events.append("backward")) if y.requires_grad else None
            return y

    toy(step=lambda: events.append("step"))
    assert check(Case(Recording, (3, 2), inputs=[(4, 3)]), "cpu_gpu_parity").ok
    assert {"call", "backward"} <= set(events)
    assert all(b == "step" for a, b in itertools.pairwise([*events, ""]) if a != "step")


def test_a_random_stream_that_torch_cannot_seed_needs_the_seed_key(toy, monkeypatch):
    stream = torch.Generator()

    class Noisy(nn.Module):
        def forward(self, x):
            own = None if x.device.type == "cpu" else stream
            return x + torch.rand(x.shape, generator=own).to(x)

    monkeypatch.setattr(randomness, "_runtime", lambda _: None)
    case = Case(Noisy, inputs=[(4, 3)])
    toy()
    report = check(case, "save_load")
    assert not report.failures
    assert any("Name a `seed`" in each.message for each in report.skipped)
    toy(seed=stream.manual_seed)
    report = check(case, "save_load")
    assert report.ok and not any("`seed`" in each.message for each in report.skipped)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('step = "nowhere:step"', "No module named 'nowhere'"),
        ('context = "math:pi"', "it is a float"),
        ('seed = "math:sow"', "has no attribute 'sow'"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_refused_before_any_cell(toy, line, cause):
    toy(line)
    with pytest.raises(UsageError, match=rf"backends\.toy.*{cause}"):
        check(LINEAR)


def test_math_dtypes_knows_what_a_declared_backend_lacks(toy):
    toy('lacks = ["half"]', device="npu")
    for name in ("toy", "npu:1"):
        assert set(modtests.math_dtypes("cpu")) - set(modtests.math_dtypes(name)) == {torch.float16}


def test_a_test_gets_no_cell_where_its_needs_are_lacking(project):
    project.write("pyproject.toml", '[tool.modtests.backends.toy]\ndevice="cpu"\nlacks=["pickle"]')
    suite = """
        import modtests, pytest

        @pytest.mark.mt_needs("{}")
        @modtests.matrix
        def test_it(device): ...
        """
    project.write("test_good.py", suite.format("Pickle"))
    project.write("test_typo.py", suite.format("pickel"))
    output = project.pytest("--co", "-q", "--mt-backend=cpu", "--mt-backend=toy", exit=2)
    assert "test_good.py::test_it[cpu]" in output
    assert "test_it[toy]" not in output
    assert "needs 'pickel', which is no dtype or feature" in output
