"""`modtests record`, on a small library and its tests."""

import shutil
from pathlib import Path

import pytest

from modtests.recording.file import is_unedited

TESTS = """
import copy
import pytest
import torch
from torch import nn
from mall import shop
from mall.other import Block, Viewing

@pytest.mark.parametrize("rows", [5, 2, 3])
def test_block(rows):
    shop.Block(4, act=lambda x: torch.relu(x) + 1)(torch.randn(rows, 4))
    Block()(torch.randn(rows, 4))

def test_edited():
    block = copy.deepcopy(shop.Block(6))
    block.gain, block.fc = 2.0, nn.Linear(6, 3)
    block(torch.randn(2, 6))

def test_tagger():
    shop.Tagger(shop.Config(20))(torch.randint(20, (2, 40)), torch.ones(2, 40))

def test_that_fails():
    shop.Residual(Viewing())(torch.randn(3, 4))
    assert False

def test_left_out():
    shop.Normed(4)(torch.randn(1000, 4))
    shop.Placed()(3, torch.device("cpu"))
"""

OTHER = """
from torch import nn

class Block(nn.Identity):
    pass

class Viewing(nn.Module):
    def forward(self, x):
        return x.view(-1).view(x.shape)
"""

RECORD = "record", "mall", "--to", "tests/test_modules.py", "--max-elements", "2000"


@pytest.fixture
def mall(project):
    """A namespace package, with a file that no test imports."""
    project.write("mall/other.py", OTHER)
    project.write("mall/attic.py", "from mall import shop\nclass Dusty(shop.Block): ...\n1 / 0")
    shutil.copy(Path(__file__).parents[1] / "recording/shop.py", project.path / "mall")
    project.write("tests/test_mall.py", TESTS)
    return project


def test_from_tests_to_a_green_run(mall):
    output = mall.modtests(*RECORD)
    text = (file := mall.path / "tests/test_modules.py").read_text()
    assert "Some tests failed" in output and "Wrote 7 cases for 6 classes" in output
    for line in (
        'Case(Block, inputs=[(2, 4)], name="other.Block"),',
        '{"act": lambda x: torch.relu(x) + 1},',
        "    module.gain = 2.0\n",
        "    module.fc = nn.Linear(6, 3)\n",
        ").experts[0]",
        "Case(Residual, (Case(Viewing),), inputs=[(3, 4)]),",
        "mall.shop.Placed: its input device is a device",
        "mall.shop.Normed: it is too large",
        "mall.attic: Dusty",
        "Idle",
    ):
        assert line in text

    mall.modtests(*RECORD, "--", "-n", "2")
    assert file.read_text().split("\n")[4:] == text.split("\n")[4:]

    run = "run", "--workers=1", "--retries=0", "--check=non_contiguous_tensors", "--", file
    mall.modtests(*run, exit=1)
    [group] = mall.summary()["groups"]
    assert "[Viewing-" in group["tests"][0] and "[Residual-" in group["tests"][-1]
    mall.modtests("baseline")
    mall.modtests(*run)


def test_an_edited_file_is_replaced_only_by_force(mall):
    file = mall.write("tests/test_modules.py", "raise ImportError('mine')")
    assert "add --force" in mall.modtests(*RECORD, exit=2)
    assert "mine" in file.read_text()
    assert "Some tests failed" not in mall.modtests(*RECORD, "--force", "--", "-k", "tagger")
    written = file.read_bytes()
    assert is_unedited(b"\xef\xbb\xbf" + written.replace(b"\n", b"\r\n"))
    assert not is_unedited(written + b"# A note of mine.\n")


@pytest.mark.parametrize(
    ("arguments", "exit", "says"),
    [
        (["mall.shoq"], 2, "Did you mean mall.shop"),
        (["src/mall"], 2, "no name to import"),
        (["mall", "--to", "cases.txt"], 2, "takes a Python file"),
        (["mall", "--", "--no-such-option"], 2, "pytest did not start"),
        (["mall", "--", "tests/test_more.py", "-k", "idle"], 3, "called no module of mall"),
        (["mall", "--", "tests/test_more.py"], 3, "did not finish"),
    ],
)
def test_nothing_is_written(mall, arguments, exit, says):
    mall.write("tests/test_more.py", "import os\ndef test_idle(): ...\ndef test_end(): os._exit(0)")
    output = mall.modtests("record", "--to", "cases.py", *arguments, exit=exit)
    assert says in output and "Traceback" not in output
    assert not list(mall.path.glob("cases.*"))
