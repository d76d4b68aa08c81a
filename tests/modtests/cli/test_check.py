"""`modtests check`. All but one test call it in this process, to import torch once."""

import signal
import sys

import pytest

from modtests.cli import main

LAYERS = """
    import modtests
    from torch import nn

    class Block(nn.Linear):
        def flat(self, x):
            return self(x.view(-1, 4))

        def centred(self, x):
            return self(x - x.mean())

        def rounded(self, x):
            return x + (x.round() - x).detach()

    class Tagger(nn.Embedding):
        def __init__(self, words, width, *, act, scale):
            assert (words, width, act, scale) == (7, 4, "relu", -0.5)
            super().__init__(words, width)

        def forward(self, ids, *, mask):
            return super().forward(ids) * (~mask)[..., None]

    block = modtests.Case(Block, (4, 2), inputs=[(3, 4)])
    built = Block(4, 2)

    def make(width):
        return Block(width, 2)

    def power(x, exponent=2):
        return x**exponent
"""
BLOCK = "--args 4 2 --input 2x3x4"


@pytest.fixture
def check(project, monkeypatch, capfd):
    project.write("my_layers.py", LAYERS)
    monkeypatch.chdir(project.path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(line, exit=0):
        monkeypatch.setattr(sys, "argv", ["modtests", "check", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        output = "".join(capfd.readouterr())
        assert stop.value.code == exit and "Traceback" not in output, output
        return output

    yield run
    for name in [name for name in sys.modules if name.startswith(("my_", "_checked"))]:
        del sys.modules[name]


def test_a_failure_prints_the_table_and_the_finding_and_exits_1(project):
    project.write("my_pkg/layers.py", LAYERS)
    line = f"check my_pkg.layers:Block {BLOCK} --method flat"
    output = project.modtests(*line.split(), exit=1)
    assert "non_contiguous_tensors FAILED FAILED FAILED FAILED" in " ".join(output.split())
    assert "layers.py:7: return self(x.view(-1, 4))" in output
    assert output.endswith("Failed (failures: 1, advisories: 0).\n")


@pytest.mark.parametrize(
    "line",
    [
        f"my_layers:Block {BLOCK}",
        f"my_layers.py:Block {BLOCK}",
        f"{BLOCK} ./my_layers.py:Block",
        "my_layers:block",
        "torch.nn:Linear --args 4,2,bias=False --input 3×4",
        "my_layers:Tagger --args 7 4 act=relu scale=-0.5 --input 2x3:ids7 mask=2x3:mask",
    ],
)
def test_targets_arguments_and_inputs(check, line):
    output = check(f"{line} --check save_load --dtype FLOAT32 --backend cpu")
    assert output.split()[-8:-5] == ["float32", "save_load", "ok"]


def test_a_file_in_a_package_may_import_its_neighbours(check, project):
    project.write("src/my_pkg/__init__.py", "")
    project.write("src/my_pkg/base.py", LAYERS)
    project.write("src/my_pkg/top.py", "from .base import Block")
    assert "Passed" in check(f"src/my_pkg/top.py:Block {BLOCK} --check copies")


@pytest.mark.parametrize("name", ["my-layers.PY", "random.py"])
def test_a_file_of_any_name_saved_with_a_bom_and_crlf(check, project, name):
    text = (project.path / "my_layers.py").read_text().replace("\n", "\r\n")
    (project.path / name).write_bytes(text.encode("utf-8-sig"))
    output = check(f"{name}:Block {BLOCK} --check copies")
    assert "Passed" in output and "SKIPPED" not in output


def test_an_advisory_fails_only_a_strict_run(check):
    line = f"my_layers:Block {BLOCK} --method centred --check batch_*"
    assert "ADVISORY batch_independence" in check(line)
    assert "FAILED batch_independence" in check(f"{line} --strict", exit=1)


def test_skips_alone_are_incomplete(check):
    output = check(f"my_layers:Block {BLOCK} --method rounded --check grad", exit=3)
    assert "Nothing was checked" in output


@pytest.mark.parametrize(
    ("line", "says"),
    [
        (f"Block {BLOCK}", "Write my_pkg.layers:Block"),
        (f"my_absent:Block {BLOCK}", "No module named 'my_absent'"),
        (f"absent.py:Block {BLOCK}", "There is no file absent.py"),
        (f"my_broken.py:Block {BLOCK}", "SystemExit"),
        (f"my_layers:Blok {BLOCK}", "Did you mean"),
        (f"my_layers:nn {BLOCK}", "Case.of takes a module, a function"),
        ("my_layers:Block --args 4 2", "--input 2x5x8"),
        ("my_layers:Block --args 4 2 --input 3*4", "Cannot read the input '3*4'"),
        ("my_layers:Block --args 4 2 --input 3x4:ids", "before :ids100"),
        ("my_layers:Block --args nn.ReLU() --input 3x4", "takes Python literals"),
        (f"my_layers:block {BLOCK}", "is a Case"),
        (f"my_layers:Block {BLOCK} --check gard", "Did you mean grad"),
        (f"my_layers:Block {BLOCK} --backend cpuu", "Did you mean cpu"),
    ],
)
def test_bad_input_exits_2_with_the_cure(check, project, line, says):
    project.write("my_broken.py", "raise SystemExit(0)")
    assert says in check(line, exit=2)


@pytest.mark.parametrize(
    ("line", "code", "says"),
    [
        ("my_layers:make --args 4", 0, "make on cpu"),
        ("my_layers:make --args wide", 1, "make('wide') on (3, 4)"),
        ("my_layers:built", 0, "Block on cpu"),
        ("my_layers:built --args 4", 2, "Drop --args"),
        ("my_layers:power", 0, "power on cpu"),
        ("my_layers:power --args 0.5", 1, "power on (3, 4), 0.5"),
        ("my_layers:power --args exponent=3", 0, "power on cpu"),
        ("torch:softmax --args 1", 0, "softmax on cpu"),
        ("tests.modtests.checks.kernels:Cube", 0, "Cube on cpu"),
        ("tests.modtests.checks.kernels:doubled", 0, "doubled on cpu"),
    ],
)
def test_a_target_is_a_factory_only_if_it_builds_a_module(check, line, code, says):
    assert says in check(f"{line} --input 3x4 --check forward", exit=code)


def test_a_table_of_a_backend_does_not_choose_that_backend(check, project):
    project.write("pyproject.toml", "[tool.modtests.backends.cuda]\nshards = 2\n")
    assert "on cpu and sim" in check("my_layers:block --check forward --dtype float32")
