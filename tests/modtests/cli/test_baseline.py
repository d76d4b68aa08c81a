"""`modtests baseline`, and the runs that read what it wrote."""

import re
import tomllib

FILE = "modtests-baseline.toml"
QUICK = ("--retries", "0", "--workers", "1")

SUITE = """
import os, random, unittest, pytest

BROKEN = os.environ.get("BROKEN", "").split()

@pytest.fixture
def server(tmp_path):
    raise OSError(f"no socket at {tmp_path}/sock, port {random.randrange(9999)}")

@pytest.fixture
def untidy():
    yield
    raise RuntimeError("left open")

def test_setup(server): pass

def test_teardown(untidy): pass

@pytest.mark.parametrize("name", ["alpha", "beta", "gamma"])
def test_param(name):
    if name != "gamma" or "gamma" in BROKEN:
        raise ValueError(f"unknown {name} among {[random.random()] * random.randint(1, 5)}")

def test_assert():
    assert "earlier" not in BROKEN
    assert random.random() < 0

def test_subtests(subtests):
    for error in KeyError, IndexError, *[TypeError] * ("subtest" in BROKEN):
        with subtests.test():
            raise error("lost")

class TestUnit(unittest.TestCase):
    def test_sub(self):
        for n in range(3):
            with self.subTest(n=n):
                self.assertEqual(random.choice("abcdefgh") * n, "")

def test_cured():
    if "cured" not in BROKEN:
        pytest.fail("not yet")
"""

LAYERS = """
import os, torch, modtests

class Wide(torch.nn.Module):
    def forward(self, x):
        if os.environ.get("BROKEN"):
            raise ValueError("new")
        return x * (3 if x.shape[-1] > 40 else 2)

class Lacking(torch.nn.Module):
    def forward(self, x):
        return torch.cudnn_grid_sampler(x, x)

test_layers = modtests.suite(
    modtests.Case(Wide, inputs=[(2, modtests.Dim(4))], reference=lambda m, x: 2 * x),
    modtests.Case(Lacking, inputs=[(2, 4)]),
)
"""


def having(project, outcome):
    return sorted(id.partition("::")[2] for id, got in project.outcomes().items() if got == outcome)


def test_a_plain_suite_is_red_only_for_new_failures(project):
    suite, file = project.write("test_it.py", SUITE), project.path / FILE
    project.modtests("run", *QUICK, exit=1)
    assert "8 entries (8 added)" in project.modtests("baseline")
    file.write_text(file.read_text().replace("not looked into yet", "ticket 7"))
    accepted = file.read_bytes()

    suite.write_text("\n\n\n" + suite.read_text())
    output = project.modtests("run", "--seed", "5", "--shards", "2", *QUICK)
    assert "The baseline covers 8 failures" in output
    assert having(project, "passed") == ["test_param[gamma]"]
    assert "Nothing changes" in project.modtests("baseline")
    assert file.read_bytes() == accepted
    assert f"{FILE} covers 8 failures" in project.pytest("-n", "1")
    project.pytest("--runxfail", "-k", "test_assert", exit=1)
    project.modtests("rerun", "--test", "test_it.py::test_setup")

    broken = {"BROKEN": "gamma earlier subtest cured"}
    output = project.modtests("run", *QUICK, env=broken, exit=1)
    assert having(project, "failed") == ["test_assert", "test_param[gamma]", "test_subtests"]
    assert "test_it.py::test_cured on cpu no longer fails" in output
    assert "2 added, 2 dropped, 1 with more tests" in project.modtests("baseline")
    assert "test_cured" not in file.read_text()
    assert file.read_text().count("ticket 7") == 6
    project.pytest(env=broken)


def test_what_no_baseline_covers_is_said_and_stays_red(project):
    assert "Run `modtests run` first" in project.modtests("baseline", exit=2)
    project.write("test_broken.py", "import no_such_module")
    project.write(
        "test_it.py",
        """
        import os, time, pytest
        def test_crash(): os._exit(1)
        @pytest.mark.timeout(0.1)
        def test_hang(): time.sleep(600)
        def test_flaky():
            if not os.path.exists("ran"):
                open("ran", "w").close()
                raise OSError("busy")
        def test_known(): 1 / 0
        """,
    )
    project.modtests("run", "--retries", "1", "--workers", "1", exit=1)
    output = project.modtests("baseline", exit=1)
    assert re.search("Still red: 2 failures.*test_crash and .*test_hang", output)
    assert re.search("outside the tests: .*test_broken.py", output)
    assert "Not added: 1 flaky test" in output
    (entry,) = tomllib.loads((project.path / FILE).read_text())["failure"]
    assert entry["tests"] == ["test_it.py::test_known"]

    project.write(FILE, "[[failure]]\nerorr = 1")
    assert "Did you mean error" in project.modtests("baseline", exit=2)
    assert "Did you mean error" in project.modtests("run", exit=2)
    assert (project.path / FILE).read_text() == "[[failure]]\nerorr = 1"


def test_cells_stay_covered_under_another_seed_and_still_count_as_blocked(project):
    project.write("test_layers.py", LAYERS)
    chosen = ("--mt-check=forward", "--mt-check=sizes", "--mt-dtype=float32")
    run = ("run", *QUICK, *(each.replace("mt-", "") for each in chosen))
    assert "missing operator aten::cudnn_grid_sampler" in project.modtests(*run, exit=1)
    assert "2 entries" in project.modtests("baseline")
    output = project.modtests(*run, "--seed", "9")
    assert "aten::cudnn_grid_sampler: 4 cells of Lacking" in output
    assert not project.summary()["notes"]
    output = project.pytest("--mt-backend=cpu", *chosen, env={"BROKEN": "1"}, exit=1)
    assert "4 failed, " in output
    assert "4 xfailed" in output
