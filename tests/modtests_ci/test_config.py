import datetime

import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.config import Config, Xfail, load_config
from modtests_ci.errors import UsageError

SAMPLE = """\
[tool.modtests]
retries = 0
timeout = 60
fail-on-flaky = true

[[tool.modtests.quarantine]]
test = "tests/test_net.py::test_sync[*]"
reason = "races, très souvent"
until = 2027-03-01

[tool.modtests.backends.npu]
device = "npu"
import = "torch_npu"
runner = ["self-hosted", "npu"]

[tool.modtests.backends.cuda]
runner = "gpu"
shards = 4
"""
ENTRY = '[[tool.modtests.quarantine]]\nreason = "r"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "some" / "folder")

    return load


def test_everything_is_optional(load, tmp_path):
    assert load_config(tmp_path) == load("") == load("[tool.ruff]") == Config()
    assert Config().all_backends == BUILT_IN


def test_values_arrive_typed(load):
    config = load(SAMPLE)
    assert (config.retries, config.timeout, config.fail_on_flaky) == (0, 60.0, True)
    assert config.quarantine[0].until == datetime.date(2027, 3, 1)


def test_a_table_declares_a_backend_or_adjusts_a_built_in_one(load):
    npu, cuda = map(load(SAMPLE).find_backend, ["NPU", "cuda"])
    assert (npu.device, npu.imports, npu.runner) == ("npu", "torch_npu", ("self-hosted", "npu"))
    assert (cuda.runner, cuda.shards, cuda.visible_devices) == (("gpu",), 4, "CUDA_VISIBLE_DEVICES")
    with pytest.raises(UsageError, match="Did you mean npu"):
        load(SAMPLE).find_backend("npuu")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.rstrip(),
        SAMPLE.replace("2027-03-01", '"2027-03-01"'),
    ],
    ids=["BOM", "CRLF", "no last newline", "quoted date"],
)
def test_the_file_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved) == load(SAMPLE)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_cure(load, encoding):
    with pytest.raises(UsageError, match="in UTF-8"):
        load(SAMPLE, encoding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.modtests]\nretrys = 1", "Did you mean retries"),
        ("[tool.modtests]\nfail_on_flaky = true", "Did you mean fail-on-flaky"),
        ("[tool.modtests]\nshards = 0", r">= 1 - at `\$.shards`"),
        ("[tool.modtests]\nretries = '2'", "Expected `int"),
        ("[tool.modtests]\ntimeout = nan", r"\$.timeout"),
        ("[tool.modtests]\nretries = ", r"pyproject.toml: .* valid TOML"),
        ("[tool.Modtests]\nretries = 1", r"Write \[tool.modtests\]"),
        ("tool = 1", "tool must be a table"),
        ("[[tool.modtests]]", "tool.modtests must be a table"),
        ("a = " + "[" * 5000, "valid TOML"),
        (ENTRY + 'test = "t"', "missing required field `until`"),
        (ENTRY + "until = 2027-03-01", "must select by test, backend"),
        (ENTRY + 'test = "t"\nuntil = "01/03/2027"', "as in until = 2027-03-01"),
        (ENTRY + 'modul = "m"\nuntil = 2027-03-01', "Did you mean module"),
        ("[tool.modtests.backends.npu]", "needs a torch device type"),
        ('[tool.modtests.backends.my-npu]\ndevice = "npu"', "lower-case letters, digits and _"),
        ('[tool.modtests.backends.cuda]\nrunners = "a"', "Did you mean runner"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_refused_with_its_cure(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("selectors", "selected"),
    [
        ({"test": "t.py::test[*]"}, True),
        ({"test": "t.py::test[ab]"}, False),
        ({"test": "T.py::*"}, False),
        ({"module": "conv*", "backend": "CUDA"}, True),
        ({"module": "Conv"}, False),
        ({"module": "Conv2d", "backend": "cpu"}, False),
        ({"dtype": "*"}, False),
    ],
)
def test_an_entry_selects_when_all_that_it_gives_matches(selectors, selected):
    entry = Xfail(reason="r", **selectors)
    assert entry.selects("t.py::test[a]", "cuda", {"module": "Conv2d"}) is selected
