"""A backend's own `args` and `env`."""

import shlex

import msgspec
import pytest

from modtests_ci.backends import declare
from modtests_ci.config import load_config
from modtests_ci.errors import UsageError
from modtests_ci.plugin.arguments import pytest_arguments
from modtests_ci.plugin.setups import as_planned, setup_of
from modtests_ci.records.plan import Plan, Selection

PROJECT = """
[tool.pytest.ini_options]
testpaths = ["pkg/tests"]
markers = ["gpu"]

[tool.modtests.backends.fake]
device = "cpu"
import = "vendor"
visible-devices = "FAKE_DEVICES"
args = ["--device", "fake", "-m", "gpu"]
env = { LEVEL = 3, FAKE_DEVICES = "4,5", PYTHONPATH = "stubs", HUB_TOKEN = "s3cr3t" }
"""


def cuda(**table):
    return declare({"cuda": table})["cuda"]


@pytest.fixture
def suite(project):
    project.write("pyproject.toml", PROJECT)
    project.write("stubs/vendor.py", "import os; assert os.environ['LEVEL'] == '3'")
    project.write("fake/kernel.c", "")  # pytest would take the option's value for this folder.
    project.write(
        "pkg/tests/conftest.py",
        """
        def pytest_addoption(parser): parser.addoption("--device", default="cpu")
        def pytest_generate_tests(metafunc):
            metafunc.parametrize("device", [metafunc.config.getoption("device")])
        """,
    )
    project.write(
        "pkg/tests/test_it.py",
        """
        import os, pytest

        SEEN = [os.environ.get(name) for name in ("LEVEL", "HUB_TOKEN")]

        @pytest.mark.gpu
        def test_kernel(device):
            assert SEEN == (["3", "s3" + "cr3t"] if device == "fake" else [None, None])
            assert os.environ.get("FAKE_DEVICES", "-")[0] in ("45" if device == "fake" else "-")
            assert device == "cpu" or "BREAK" not in os.environ

        def test_plain(device): pass
        """,
    )
    return project


def ran(project, out="test-results"):
    tests = project.summary(out)["tests"]
    return {(t["backend"], t["id"].partition("::")[2]): t["outcome"] for t in tests}


def test_they_go_to_their_backend_alone_and_a_plan_keeps_them_but_for_secrets(suite):
    suite.modtests("plan", "--backend=cpu", "--backend=fake", "--retries=0")
    suite.write("pyproject.toml", PROJECT.replace('"gpu"]\nenv', '"not gpu"]\nenv'))
    suite.modtests("shard", "cpu-1", "--workers=1")
    output = suite.modtests("shard", "fake-1", env={"LEVEL": "0"})
    assert "differ from the plan's, which are used: LEVEL=3" in output
    assert "select: -m gpu (on fake)" in suite.modtests("merge")
    assert ran(suite) == {
        ("cpu", "test_kernel[cpu]"): "passed",
        ("cpu", "test_plain[cpu]"): "passed",
        ("fake", "test_kernel[fake]"): "passed",
    }
    files = [each for each in (suite.path / "test-results").rglob("*") if each.is_file()]
    assert not any(b"s3cr3t" in each.read_bytes() for each in files)
    assert "s3cr3t" not in output


def test_every_replay_has_them_and_one_on_another_backend_has_that_ones(suite):
    suite.env["BREAK"] = "1"
    suite.modtests("run", "--backend=fake", "--retries=0", exit=1)
    (test,) = suite.summary()["tests"]
    _, *command = *shlex.split(test["command"]), "--from=test-results"
    suite.modtests(*command, "--out=again", exit=1)
    assert "'BREAK' not in" in suite.summary("again")["tests"][0]["attempts"][0]["message"]
    suite.modtests(*command, "--backend=cpu", "--out=moved")
    assert ran(suite, "moved") == {("cpu", "test_kernel[cpu]"): "passed"}
    del suite.env["BREAK"]
    assert "1 passed" in suite.modtests(*command, "--pdb")
    assert "not-reproduced" in suite.modtests("explain", test["id"], "--budget=0")


def test_an_option_that_pytest_does_not_know_is_traced_to_its_table(suite):
    (suite.path / "pkg/tests/conftest.py").unlink()
    output = suite.modtests("plan", "--backend=fake", exit=2)
    assert "[tool.modtests.backends.fake] adds --device fake -m gpu" in output


def test_a_backends_exitfirst_stops_it_alone_and_counts_no_failure_of_another(project):
    project.write("pyproject.toml", '[tool.modtests.backends.fake]\ndevice = "cpu"\nargs = ["-x"]')
    project.write("test_it.py", "def test_a(): assert 0\ndef test_b(): assert 0")
    both = ("--backend=cpu", "--backend=fake", "--retries=0", "--workers=1")
    project.modtests("run", *both, exit=1)
    assert ran(project) == {
        ("cpu", "test_a"): "failed",
        ("cpu", "test_b"): "failed",
        ("fake", "test_a"): "failed",
        ("fake", "test_b"): "missing",
    }
    assert "2 failed" in project.modtests("shard", "fake-1", "--resume", "--maxfail=0", exit=1)


@pytest.mark.parametrize(
    ("own", "given", "last"),
    [
        (["-m", "gpu"], ["-m", "not slow", "tests"], ["-m", "(gpu) and (not slow)", "tests"]),
        (["-ka or b"], ["-m", "c", "-k=d"], ["-m", "c", "-k=(a or b) and (d)"]),
        (["-m", "gpu"], ["-m", ""], ["-m", ""]),
        (["--device", "cuda"], ["-m"], ["-m"]),
    ],
)
def test_the_filters_of_a_run_narrow_those_of_a_backend(own, given, last):
    assert pytest_arguments(Selection(tuple(given)), "cuda", own, 0)[-len(last) :] == last


def test_what_may_be_a_secret_is_taken_from_the_table_or_the_environment(monkeypatch):
    secrets = dict.fromkeys(["HF_TOKEN", "apikey", "DB_PASSWORD", "GH_PAT", "MY_SECRET_1"], "hush")
    secrets["INDEX"] = "https://me:hush@example.invalid/simple"
    plain = {"TOKENIZERS_PARALLELISM": "false", "PYTHONPATH": "a", "URL": "http://a/b@c"}
    backend = cuda(env=secrets | plain)
    plan = Plan(1, "id", (), setups={"cuda": setup_of(backend)})
    assert b"hush" not in msgspec.json.encode(plan)
    assert plan.setup("cuda").env == dict.fromkeys(secrets) | plain
    assert as_planned(cuda(env=secrets), plan) == backend
    for name in secrets:
        monkeypatch.setenv(name, secrets[name])
    assert as_planned(cuda(), plan) == backend
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(UsageError, match="sets HF_TOKEN for cuda"):
        as_planned(cuda(), plan)


def test_args_may_be_one_string_and_numbers_need_no_quotes():
    assert cuda(args="-m 'a or b'").args == ("-m", "a or b")
    assert cuda(args=["--gpus", 2]).args == ("--gpus", "2")


@pytest.mark.parametrize(
    ("line", "cure"),
    [
        ("args = 3", "Give a list of words"),
        ('args = [["-m"]]', "Give a list of words"),
        ('args = "-m \'gpu"', "Cannot split"),
        ('args = ["--mt-backend=cpu"]', "a run sets it"),
        ('env = ["A=1"]', "must be a table"),
        ("env = { A = true }", 'as in A = "1"'),
        ("env = { A = 3.10 }", 'as in A = "1"'),
        ('env = { A = "\\u0000" }', "needs text for A"),
        ('env = { "A=B" = "1" }', "which is no name"),
    ],
)
def test_a_wrong_table_is_refused_with_the_cure(tmp_path, line, cure):
    (tmp_path / "pyproject.toml").write_text(f"[tool.modtests.backends.cuda]\n{line}")
    with pytest.raises(UsageError, match=cure):
        load_config(tmp_path)
