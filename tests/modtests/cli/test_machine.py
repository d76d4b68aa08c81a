"""A machine with GPUs, rehearsed on torch's lazy device under a runtime that is made up."""

import pytest

from modtests_ci.records.journal import Device, Environment
from modtests_ci.rerun.recorded import differences
from modtests_ci.run.resources import WORKER_MEMORY, usable_cores, usable_memory

VENDOR = """
    import os, types
    import torch, torch._lazy.ts_backend

    __version__ = "4.5"
    torch._lazy.ts_backend.init()
    seen = os.environ["CARDS"].split(",")
    torch.lazy = types.SimpleNamespace(
        is_available=lambda: True,
        device_count=lambda: len(seen),
        get_device_name=lambda index: "Card <X>",
        mem_get_info=lambda index: (5 * 2**30, 8 * 2**30),
        get_device_properties=lambda index: types.SimpleNamespace(
            architecture="x1", uuid="uuid-" + seen[index], driver_version="1.2.3"
        ),
    )

    def step():
        if seen == ["bad"]:
            raise RuntimeError("no kernel image is available")
        torch._lazy.mark_step()
"""

TABLE = """
    [tool.modtests.backends.npu]
    device = "lazy"
    import = "vendor"
    step = "vendor:step"
    visible-devices = "CARDS"
"""

CELLS = """
    import modtests, torch
    test_cells = modtests.suite(modtests.Case(torch.nn.ReLU, inputs=[(2, 3)]))
"""


def test_cells_share_the_good_card_and_the_reports_name_both(project):
    project.write("vendor.py", VENDOR)
    project.write("pyproject.toml", TABLE)
    project.write("test_cells.py", CELLS)
    env = {"CARDS": "bad,good", "PYTHONPATH": str(project.path)}
    output = project.modtests("run", "--backend=npu", "--check=forward", env=env)

    assert "npu ran on Card <X>, x1, driver 1.2.3, vendor 4.5 (uuid-good)." in output
    summary = project.summary()
    [shard], [note] = summary["shards"], summary["notes"]
    assert shard["workers"] == max(1, min(2, usable_cores(), usable_memory() // WORKER_MEMORY))
    assert {a["device"] for test in summary["tests"] for a in test["attempts"]} == {"good"}
    assert "device bad (Card <X>, x1, uuid-bad) is left out: a first kernel" in note["message"]
    assert shard["environment"]["libraries"] == {"vendor": "4.5"}
    assert shard["environment"]["accelerators"] == [
        {
            "name": "Card <X>",
            "id": "good",
            "architecture": "x1",
            "uuid": "uuid-good",
            "driver": "1.2.3",
        }
    ]
    for name in ("summary.md", "report.html"):
        text = (project.path / "test-results" / name).read_text(encoding="utf-8").replace("\\", "")
        assert [
            fact for fact in ("x1", "uuid-good", "1.2.3", "vendor 4.5") if fact not in text
        ] == []


def test_doctor_names_each_device_and_what_is_wrong_with_it(project):
    project.write(
        "vendor.py",
        "import os\n__version__, step = 4.5, int\nassert 'b' not in os.environ['CARDS']",
    )
    project.write("pyproject.toml", TABLE.replace('"lazy"', '"cpu"'))
    output = project.modtests("doctor", env={"CARDS": "a,b", "COLUMNS": "400"})
    assert "present  device a (" in output
    assert "device b does not work: importing vendor raised AssertionError" in output
    assert "vendor 4.5" in output


@pytest.mark.parametrize(
    ("args", "small"),
    [
        (["--builtin", "--module=Dropout", "--", "test_cells.py"], True),
        (["--", "test_cells.py", "test_own.py"], False),
        (["--", "test_cells.py", "--mt-slow"], False),
    ],
)
def test_only_cells_without_huge_tensors_are_small(project, args, small):
    project.write("test_cells.py", CELLS)
    project.write(
        "test_own.py",
        """
        import modtests

        @modtests.matrix(module="ReLU", check="forward")
        def test_that_looks_like_a_cell(device): pass
        """,
    )
    project.modtests("plan", "--backend=cuda", *args)
    [shard] = project.json("test-results/plan.json")["shards"]
    assert shard["small"] is small


def test_a_rerun_says_which_driver_and_library_differ():
    def machine(uuid, driver, **libraries):
        card = Device("H100", "0", "sm_90", uuid, driver)
        return Environment(devices=("H100",), accelerators=(card,), libraries=libraries)

    recorded = machine("GPU-a", "580", cuda="13.0", cudnn="9.19")
    assert differences(recorded, machine("GPU-b", "595", cuda="13.0", cudnn="9.20")) == [
        "The driver differs: recorded 580, here 595.",
        "The cudnn version differs: recorded 9.19, here 9.20.",
    ]
    assert differences(recorded, Environment(devices=("CPU",))) == [
        "The device differs: recorded H100, here CPU."
    ]
