"""When a map can be trusted, and the commands from end to end."""

import shutil

import pytest
from msgspec.structs import replace

from modtests_ci.impact.conditions import conditions_of
from tests.modtests_ci.impact.helpers import EVERYTHING, Repository

pytestmark = pytest.mark.slow

FILES = {
    "pytest.ini": "[pytest]\npythonpath = .",
    "lib/__init__.py": "",
    "lib/net.py": """
        import os

        def a(): return os.environ.get("NET_MODE", "a")
        def b(): return "b"
        def c(): return "c"
    """,
    "tests/test_net.py": """
        from lib import net

        def test_a(): assert net.a() == "a"
        def test_b(): assert net.b() == "b"
        def test_c(): assert net.c() == "c"
    """,
}
BREAK_B = "lib/net.py", '"b"', '"broken"'


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("mapped")).commit(FILES)
    assert "Mapped the code of 3 tests on cpu" in repository.map("--shards=2", "--workers=1")
    return repository


@pytest.fixture
def repository(mapped, tmp_path):
    copy = Repository(shutil.copytree(mapped.path, tmp_path / "copy"))
    copy.folder, copy.plan = copy.path, mapped.plan
    return copy


@pytest.fixture
def fresh(project):
    return Repository(project.path)


def names(repository):
    return {id.partition("::test_")[2]: outcome for id, outcome in repository.outcomes().items()}


def test_a_change_runs_its_tests_and_the_verdict_says_which_and_why(repository):
    repository.edit(*BREAK_B)
    output = repository.modtests("run", "--changed-since=main", "--retries=0", "--shards=3", exit=1)
    assert names(repository) == {"b": "failed"}
    assert "This verdict covers 1 of 3 tests on cpu, " in output
    assert "1 test: b changed in lib/net.py" in output
    summary = repository.summary()
    assert [shard["id"] for shard in summary["shards"]] == ["cpu-1"]
    assert summary["chosen"][0]["tests"] == ["tests/test_net.py::test_b"]
    assert summary["filters"] == ["--changed-since main"]
    assert not any(changes.get("gone") for changes in summary["changes"])

    repository.restore()
    assert repository.chosen() == {"b"}, "it failed when it last ran"


def test_a_change_that_reaches_nothing_passes_with_no_shard(repository):
    repository.write("README.md", "Words")
    assert "Chose 0 of 3 tests on cpu" in repository.modtests("plan", "--changed-since=main")
    assert repository.json("test-results/plan.json")["shards"] == []
    assert "reaches any of the 3 tests on cpu, so none was chosen" in repository.modtests("merge")


def test_a_lost_shard_of_the_chosen_tests_is_not_green(repository):
    repository.edit(*BREAK_B)
    repository.modtests("plan", "--changed-since=main")
    repository.modtests("merge", exit=3)
    assert names(repository) == {"b": "missing"}


def test_a_runner_with_other_packages_spares_no_test(repository, tmp_path):
    repository.edit("lib/net.py", '"c"', '"c" + ""')
    repository.modtests("plan", "--changed-since=main")
    (tmp_path / "site/torch-9.0.dist-info").mkdir(parents=True)
    repository.modtests("shard", "cpu-1", env={"PYTHONPATH": str(tmp_path / "site")})
    assert "its packages are not those that were mapped" in repository.modtests("merge")
    assert names(repository) == dict.fromkeys("abc", "passed")


def test_changes_count_from_the_map_and_from_the_reference(repository):
    repository.edit(*BREAK_B)
    repository.commit()
    assert repository.chosen("HEAD") == {"b"}, "the map is older than the reference"
    repository.git("checkout", "--quiet", "-b", "feature", "main~1")
    repository.edit("lib/net.py", '"c"', "3")
    repository.commit()
    assert repository.chosen("main") == {"c"}, "what main did after the fork is not this change"


def test_a_map_of_a_dirty_tree_and_a_failed_run(fresh):
    fresh.commit(FILES).edit(*BREAK_B)
    fresh.edit("lib/net.py", 'return "c"', 'return b() and "c"')
    fresh.write("tests/test_crash.py", "import os\ndef test_crash(): os._exit(1)")
    fresh.map("--retries=0", "--workers=1", exit=1)
    assert fresh.chosen() == {"b", "c", "crash"}
    fresh.commit()
    assert fresh.chosen() == {"b", "crash"}
    fresh.edit("lib/net.py", '"broken"', '"b"')
    assert fresh.chosen() == {"b", "c", "crash"}


def test_the_map_of_a_part_adds_to_that_of_the_whole(repository):
    whole = repository.plan
    repository.edit("lib/net.py", '"c"', '"c" + ""')
    repository.commit()
    repository.map("--changed-since=HEAD~1")
    assert names(repository) == {"c": "passed"}
    repository.plan = whole
    assert (repository.chosen("HEAD"), repository.chosen("HEAD~1")) == (set(), {"c"})


def test_a_shard_without_its_traces_leaves_its_tests_unmapped(repository):
    (repository.path / ".modtests/history.db").unlink()
    assert "no map" in repository.affected().everything
    (repository.path / "test-results/shards/cpu-2/code-map.bin").write_bytes(b"cut off")
    assert "No readable code-map.bin came from cpu-2" in repository.modtests("merge")
    assert set(repository.affected().reasons) == set(repository.plan.shard("cpu-2").tests)


def test_what_git_cannot_find_runs_everything(repository, tmp_path):
    assert repository.affected("mian").everything == "git knows no commit mian"
    repository.commit()
    clone = tmp_path / "shallow"
    repository.git("clone", "--quiet", "--depth=1", repository.path.as_uri(), clone)
    shutil.copytree(repository.path / ".modtests", clone / ".modtests")
    repository.folder = clone
    assert "no commit HEAD~1 in this shallow clone" in repository.affected("HEAD~1").everything
    assert "not know the map's commit" in repository.affected("HEAD").everything
    shutil.rmtree(clone / ".git")
    assert "no git repository" in repository.affected().everything
    (clone / ".modtests/history.db").write_bytes(b"damaged")
    assert "no map can be read" in repository.affected().everything


@pytest.mark.parametrize(
    ("arguments", "options", "environ", "packages", "why"),
    [
        (["-q", "-k", "a", "--tb=short"], {}, {"UNRELATED": "1"}, {}, ""),
        (["-ka", "--tb", "short", "--color", "no", "-r", "f", "--ff"], {}, {}, {}, ""),
        (["--tb", "short", "tests/unit"], {}, {}, {}, "pytest's arguments were none"),
        ([], {}, {"TRITON_INTERPRET": "1"}, {}, "the environment differs in TRITON_INTERPRET"),
        (["--device=cuda"], {}, {}, {}, "pytest's arguments were none"),
        ([], {"--seed": 1}, {}, {}, "--seed was 0"),
        ([], {}, {"NET_MODE": "b"}, {}, "the environment differs in NET_MODE"),
        ([], {}, {"TORCH_LOGS": "all"}, {}, "the environment differs in TORCH_LOGS"),
        ([], {}, {}, {"torch": "9.0"}, "torch has gone from"),
        ([], {}, {}, {"Python": "4.0"}, "Python has gone from"),
    ],
)
def test_other_conditions_run_everything(mapped, arguments, options, environ, packages, why):
    then = mapped.plan.conditions["cpu"]
    now = conditions_of(arguments, then.options | options, environ, then.packages | packages)
    everything = mapped.affected(conditions=replace(now, variables=then.variables | now.variables))
    assert why in everything.everything
    assert bool(why) == bool(everything.everything)


def test_a_plan_does_not_give_away_the_environment():
    conditions = repr(conditions_of([], {}, {"DEPLOY_TOKEN": "hunter2"}, {}))
    assert "DEPLOY" not in conditions and "hunter2" not in conditions


def test_an_installed_copy_of_a_project_in_a_subfolder(fresh):
    files = {f"sub/{name.replace('lib/', 'src/lib/')}": text for name, text in FILES.items()}
    fresh.commit(files | {"sub/src/lib/built.py": "def f(): return 1", "other/x.c": ""})
    site = fresh.path / "sub/.venv/lib/site-packages"
    shutil.copytree(fresh.path / "sub/src", site)
    fresh.write("sub/.venv/pyvenv.cfg", "")
    fresh.map("--workers=1", folder="sub", env={"PYTHONPATH": str(site)})
    fresh.edit("sub/src/lib/net.py", *BREAK_B[1:])
    fresh.write("sub/tests/test_new.py", "def test_new(): pass")
    assert fresh.chosen(added=["tests/test_new.py::test_new"]) == {"b", "new"}
    fresh.edit("sub/src/lib/built.py", "1", "2")
    assert fresh.chosen(added=["tests/test_new.py::test_new"]) == EVERYTHING


def test_a_test_that_only_the_runner_collects_gets_a_shard(fresh):
    only_there = """
        import os
        from lib import net

        if "PYTEST_XDIST_WORKER" in os.environ:
            def test_there(): assert net.d()
    """
    net = FILES["lib/net.py"] + "    def d(): return 'd'\n"
    fresh.commit(FILES | {"tests/test_there.py": only_there, "lib/net.py": net}).map("--workers=1")
    fresh.edit("lib/net.py", "'d'", "''")
    fresh.modtests("run", "--changed-since=HEAD", "--retries=0", exit=1)
    assert names(fresh) == {"there": "failed"}


TORCH = {
    "pytest.ini": "[pytest]\npythonpath = .",
    "layers.py": """
        import torch

        def halve(x):
            return x / 2

        def slope(x):
            return x * 2

        def scripted(x):
            return x + 3

        def inlined(x):
            return x + 4

        def outer(x):
            return inlined(x)

        class Half(torch.nn.Module):
            def forward(self, x):
                return halve(x)

        class Twice(torch.nn.Module):
            def forward(self, x):
                return x + x

        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2.0

            @staticmethod
            def backward(ctx, grad):
                return slope(grad)
    """,
    "apart.py": "def plain():\n    return 1",
    "test_plain.py": "import apart\ndef test_plain(): assert apart.plain()",
    "test_layers.py": """
        import modtests, pytest, torch, layers

        only = ["forward", "grad"]
        test_cells = modtests.suite(
            *(modtests.Case(each, inputs=[(2, 3)], only=only, dtypes=[torch.float32])
              for each in (layers.Half, layers.Twice))
        )

        @pytest.mark.parametrize("n", [1, 2])
        def test_compile(n):
            torch.compile(layers.outer, backend="eager", fullgraph=True)(torch.ones(1))
        def test_script_1(): torch.jit.script(layers.scripted)
        def test_script_2(): torch.jit.script(layers.scripted)
        def test_backward():
            import torch._lazy.ts_backend
            torch._lazy.ts_backend.init()  # Like a GPU, it has a thread of autograd's.
            layers.Double.apply(torch.ones(1, device="lazy", requires_grad=True)).sum().backward()
    """,
}


def test_cells_scripts_and_the_device(fresh):
    pytest.importorskip("torch")
    fresh.commit(TORCH).map("--backend=sim", "--workers=1")
    scripts = {"script_1", "script_2", "compile[1]", "compile[2]"}
    cells = {id.partition("::test_")[2] for id in fresh.outcomes() if "[Half-" in id}
    for old, expected, used in [
        ("/ 2", cells, True),
        ("* 2\n", {"backward"}, False),
        ("+ 3", set(), False),
        ("+ 4", set(), False),
    ]:
        fresh.edit("layers.py", old, "- 1\n")
        assert (fresh.chosen(), fresh.affected().used_device) == (expected | scripts, used)
        fresh.restore()
    assert len(cells) >= 2

    fresh.edit("apart.py", "1", "2")
    fresh.modtests("run", "--backend=sim", "--changed-since=HEAD", "--require-device")
    assert names(fresh) == {"plain": "passed"}


@pytest.mark.parametrize("ref", ["", "--output=x"])
def test_what_is_no_reference_is_refused(project, ref):
    assert "as in origin/main" in project.modtests("plan", f"--changed-since={ref}", exit=2)
