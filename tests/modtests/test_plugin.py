import pytest
import torch

from modtests import plugin
from modtests_ci.backends import BUILT_IN


@pytest.fixture
def without_torch(project):
    project.write("hidden/sitecustomize.py", "import sys; sys.modules['torch'] = None")
    project.env["PYTHONPATH"] = str(project.path / "hidden")
    return project


def test_a_suite_that_does_not_use_modtests_is_left_alone(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--device')")
    project.write(
        "test_own.py",
        """
        import gc
        import sys

        import pytest

        def test_nothing_is_claimed(request):
            assert gc.get_freeze_count() < 1000
            assert "torch" not in sys.modules
            for name in ("device", "dtype"):
                with pytest.raises(pytest.FixtureLookupError):
                    request.getfixturevalue(name)
        """,
    )
    assert "1 passed" in project.pytest("-Werror", "--mt-seed=1", "--mt-backend=cpu")


def test_without_torch_a_backend_on_the_cpu_works_and_the_rest_say_what_to_install(without_torch):
    without_torch.write("pyproject.toml", '[tool.modtests.backends.fake]\ndevice = "cpu"')
    without_torch.write("test_plain.py", "def test_a(): ...")
    assert "1 passed" in without_torch.pytest("--mt-backend=fake", "--mt-seed=0")
    for option in ("--mt-builtin", "--mt-backend=sim"):
        assert "pip install torch" in without_torch.pytest(option, exit=4)


def test_builtin_is_one_more_path_also_under_xdist(project):
    project.write("pytest.ini", "[pytest]\npython_files = test_*given.py")
    project.write("test_given.py", "import gc\ndef test_mine(): assert gc.isenabled()")
    project.write("test_not_given.py", "def test_mine_too(): ...")
    chosen = ("-k", "test_mine or test_a_0_dim_label", f"--ignore={plugin.SUITES}/test_modules.py")
    output = project.pytest(
        "test_given.py", "--mt-builtin", "--mt-backend=sim", "-v", "-n1", *chosen
    )
    assert "test_a_0_dim_label_gives_one_row[sim]" in output
    assert "test_given.py::test_mine" in output
    assert "2 passed" in output


@pytest.mark.parametrize("kind", [None, "cuda", "xpu"])
def test_seeding_reaches_the_cpu_and_the_accelerator_of_the_build(kind, monkeypatch):
    seeds = []
    monkeypatch.setattr(
        torch.accelerator, "current_accelerator", lambda: kind and torch.device(kind)
    )
    monkeypatch.setattr(getattr(torch, kind or "cuda"), "manual_seed_all", seeds.append)
    torch.default_generator.manual_seed(0)
    plugin.pytest_modtests_seed(5)
    assert (torch.initial_seed(), seeds) == (5, [5] if kind else [])


def test_synchronizing_raises_the_devices_error(monkeypatch):
    def poisoned():
        raise RuntimeError("device-side assert triggered")

    monkeypatch.setattr(torch.cuda, "synchronize", poisoned)
    for name in ("cpu", "sim"):
        plugin.pytest_modtests_synchronize(BUILT_IN[name])
    with pytest.raises(RuntimeError, match="device-side assert"):
        plugin.pytest_modtests_synchronize(BUILT_IN["rocm"])
