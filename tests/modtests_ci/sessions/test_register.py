import json
import sys

import pytest

BUILT_IN = ["cpu", "cuda", "rocm", "mps", "xpu", "sim"]


def test_one_session_a_backend_and_only_cpu_by_default(nox):
    nox.project.write("pyproject.toml", '[tool.modtests.backends.npu]\ndevice = "npu"')
    listed = [line.split()[:2] for line in nox("--list").splitlines() if " -> " in line]
    assert [name for _, name in listed] == [*BUILT_IN, "npu", "plan", "shard", "merge", "rerun"]
    assert [name for mark, name in listed if mark == "*"] == ["cpu"]


@pytest.mark.parametrize(
    ("arguments", "toml", "message"),
    [
        ("", "[tool.modtests", "Save it as valid TOML"),
        ("", "[tool.modtests.backends]\nnpu = 3", "tool.modtests.backends.npu must be a table"),
        ("", '[tool.modtests.backends.merge]\ndevice = "x"', "has the name of a session"),
        ("install='-e .'", "", "write ['-e', '.']"),
        ("install_for={'cudaa': ['x']}", "", "Did you mean cuda?"),
        ("groups=['tets']", "[dependency-groups]\ntest = []", "Did you mean test?"),
        ("uv=True, install=['-e', '.']", "", "`uv sync`, which has no -e"),
        ("torch='latest'", "", "'latest' is not a torch version"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(nox, arguments, toml, message):
    nox.configure(arguments)
    nox.project.write("pyproject.toml", toml)
    output = nox("--no-venv", exit=1)
    assert message in output
    assert "Traceback" not in output


def test_the_sessions_import_only_nox_and_the_standard_library(project):
    code = """if True:
        import json, sys, nox, nox.project
        before = set(sys.modules)
        import modtests_ci.sessions
        new = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(json.dumps(sorted(new - sys.stdlib_module_names - {"nox", "packaging"})))
    """
    assert json.loads(project.call(sys.executable, "-c", code)) == ["modtests_ci"]
