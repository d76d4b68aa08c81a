"""What a worker records of each test's use of the device."""

import shutil
from xml.etree import ElementTree

from tests.modtests.devices import allocator_stand_in
from tests.modtests_ci.run.helpers import FAKE_GPUS, messages, results, suite, traces

SIM = '[tool.modtests.backends.sim]\nargs = ["--device", "lazy"]'
OPTION = "def pytest_addoption(parser): parser.addoption('--device', default='cpu')"


def use(project):
    last = {name: test["attempts"][-1] for name, test in results(project).items()}
    return {
        name: "children" if each.get("had_children") else each.get("used_device")
        for name, each in last.items()
    }


def test_a_suite_that_takes_sim_as_its_own_option_is_seen_in_every_report(project):
    project.write("pyproject.toml", SIM)
    project.write("conftest.py", OPTION)
    suite(
        project,
        """
        import multiprocessing, torch

        AT_IMPORT = torch.zeros(1, device="lazy")

        @pytest.fixture
        def x(request): return torch.ones(1024, device=request.config.getoption("device"))

        def test_fixture(x): pass
        def test_host(): time.sleep(0.6); torch.ones(3).sum()
        def test_in_place(): AT_IMPORT.add_(1)
        def test_child(): subprocess.run([sys.executable, "-S", "-c", ""])
        def test_helper(): multiprocessing.get_context("spawn").Lock()
        def test_after_them(): pass

        class TestServer:
            @pytest.fixture(scope="class")
            @staticmethod
            def server():
                with subprocess.Popen(["cat"], stdin=subprocess.PIPE):
                    yield

            def test_first(self, server): pass
            def test_second(self, server): pass
            def test_last(self, server): pass

        @pytest.mark.skipif(torch.cuda.device_count() < 2, reason="no luck")
        def test_pair(): pass
        """,
    )
    output = project.modtests("run", "--backend=sim", "--workers=1", "--require-device")
    seen = use(project)
    del seen["test_helper"]  # It may have waited for a child, on the way to the one that stays.
    assert seen == {
        "test_fixture": True,
        "test_host": False,
        "test_in_place": True,
        "test_child": "children",
        "test_after_them": False,
        **{f"TestServer::test_{each}": "children" for each in ("first", "second", "last")},
        "test_pair": False,
    }
    assert results(project)["test_fixture"]["attempts"][0]["peak_bytes"] == 4096 + 4
    assert project.summary()["device_use"][0]["unused_seconds"] >= 0.6
    out = project.path / "test-results"
    for text in (
        output,
        *((out / name).read_text("utf-8") for name in ("summary.md", "report.html")),
    ):
        assert "2 of 10 tests were seen to use the device" in text
        assert "never touched it, and took" in text
        assert "whose work is out of sight" in text
        assert "mt_devices(2)" in text
    junit = {
        each.get("name"): each.get("value")
        for each in ElementTree.parse(out / "junit.xml").iter("property")
    }
    assert float(junit["modtests.unused-device-minutes"]) >= 0.01


def test_work_that_an_allocator_cannot_see_is_unknown_and_no_device_is_started(project):
    project.write("pyproject.toml", FAKE_GPUS)
    shutil.copy(allocator_stand_in.__file__, project.path)
    project.write(
        "conftest.py",
        """
        import pytest, torch
        from allocator_stand_in import Allocator
        from modtests.devices.meters import meter_for
        from modtests_ci.backends import Backend

        CUDA = Allocator(setattr)

        def pytest_modtests_meter(): return meter_for(Backend("gpu", "cuda"))
        def pytest_modtests_synchronize(): assert torch.cuda.is_initialized()

        @pytest.fixture(scope="session")
        def cuda(): return CUDA

        @pytest.fixture(scope="session")
        def weights(): return CUDA.tensor(2**20)
        """,
    )
    suite(
        project,
        """
        KEPT = []

        def test_before_any(): pass
        def test_product(cuda): KEPT.append(cuda.tensor(8320 * 1024))
        def test_beside_a_workspace(): pass
        def test_sets_up(weights): pass
        def test_has_the_weights(weights): pass
        def test_has_not(): pass
        def test_caches(cuda): KEPT.append(cuda.tensor(12))
        def test_could_use_the_cache(): pass
        """,
        "test_a.py",
    )
    suite(
        project,
        """
        def test_elsewhere(): pass
        def test_crashes(): os._exit(1)
        """,
        "test_b.py",
    )
    project.modtests("run", "--backend=fake", "--retries=0", exit=1)
    assert use(project) == {
        "test_before_any": False,
        "test_product": True,
        "test_beside_a_workspace": False,
        "test_sets_up": True,
        "test_has_the_weights": None,
        "test_has_not": False,
        "test_caches": True,
        "test_could_use_the_cache": None,
        "test_elsewhere": False,
        "test_crashes": None,
    }


def test_skips_for_want_of_devices_name_the_mark_and_an_exclusive_test_is_alone(project):
    project.write("pyproject.toml", FAKE_GPUS)
    suite(
        project,
        """
        import psutil

        SEEN = len(os.environ["FAKE_DEVICES"].split(","))

        def needs(count): return pytest.mark.skipif(SEEN < count, reason=f"needs {count} GPUs")

        @needs(2)
        def test_unmarked(): pass

        @needs(2)
        @pytest.mark.mt_devices(2)
        def test_marked(): pass

        @pytest.mark.mt_devices(3)
        def test_too_many(): pass

        @pytest.mark.parametrize("n", range(4))
        def test_shared(n): trace(os.getpid(), os.environ["FAKE_DEVICES"])

        @pytest.mark.mt_exclusive
        def test_alone():
            lines = map(str.split, (HERE / "trace").read_text().splitlines())
            here = [int(pid) for pid, device in lines if device == os.environ["FAKE_DEVICES"]]
            assert not any(map(psutil.pid_exists, here))
        """,
    )
    suite(project, "pytest.skip('multi-GPU only', allow_module_level=True)", "test_ddp.py")
    arguments = "--backend=fake", "--workers=3", "--retries=0", "--", "--strict-markers"
    output = project.modtests("run", *arguments, env={"FAKE_DEVICES": "0,1"})
    notes = messages(project, "notes")
    assert "1 test skipped for want of 2 devices: test_it.py::test_unmarked." in notes
    assert "want of 3" not in notes
    assert "test_ddp.py. The planner" in notes
    assert "pytestmark = pytest.mark.mt_devices(2)" in output
    assert results(project)["test_marked"]["outcome"] == "passed"
    assert len(traces(project)) == 4
