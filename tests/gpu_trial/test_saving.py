"""A trial's folder is never mixed with another's, and what it holds survives a kill."""

import sys
import zipfile

import psutil
import pytest
from msgspec.structs import replace

from gpu_trial.parts import Conclusion
from gpu_trial.state import State, take_up
from modtests_ci.errors import UsageError

WANTED = State("sim", ("--slow",), "code", "commit")

DRIVER = """
import sys
from pathlib import Path
from gpu_trial import packing
from gpu_trial.commands import Commands, Stopped

packing.SECONDS_BETWEEN = 0.01
Path("out").mkdir()
with packing.packed(Path("out"), Path("out/all.zip")):
    commands = Commands(Path("out/log"), eval(sys.argv[1]))
    for _ in range(2):
        try:
            commands.run(sys.executable, "-uc", "import time; print('be' + 'gun'); time.sleep(600)")
        except Stopped:
            commands.say("stopped")
"""


def test_a_folder_goes_on_with_its_own_trial(tmp_path):
    assert take_up(tmp_path, WANTED) == take_up(tmp_path / "new", WANTED) == WANTED
    begun = replace(WANTED, parts={"faults": Conclusion("failed", ("Why.",))})
    begun.write(tmp_path)
    assert take_up(tmp_path, replace(WANTED, commit="without git")) == begun
    assert "## faults: failed\n\n- Why." in (tmp_path / "trial.md").read_text()


@pytest.mark.parametrize("other", [{"backend": "cuda"}, {"code": "new"}])
def test_it_refuses_another(tmp_path, other):
    WANTED.write(tmp_path)
    with pytest.raises(UsageError, match=r"holds a trial whose .* Name another folder"):
        take_up(tmp_path, replace(WANTED, **other))


def test_the_options_of_the_plan_bind_once_it_has_tests(project):
    WANTED.write(project.path)
    other = replace(WANTED, plan_options=())
    project.modtests("plan", "--out", "matrix", exit=3)
    assert take_up(project.path, other) == other
    project.write("test_it.py", "def test_it(): pass")
    project.modtests("plan", "--out", "matrix")
    with pytest.raises(UsageError, match="holds a trial whose plan is"):
        take_up(project.path, other)


@pytest.mark.parametrize("name", ["notes.txt", "trial.json"])
def test_a_folder_with_other_files_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="neither empty nor a trial's"):
        take_up(tmp_path, WANTED)


def packed_log(project):
    with zipfile.ZipFile(project.path / "out/all.zip") as file:
        assert "all.zip" not in file.namelist()
        return file.read("log").decode() if file.namelist() else ""


def test_when_the_time_is_up_the_command_stops_and_no_other_starts(project):
    project.call(sys.executable, "-c", DRIVER, 1)
    log = packed_log(project)
    assert (log.count("$ "), log.count("stopped")) == (1, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a child end with its parent")
def test_a_kill_leaves_a_whole_archive_and_no_process(project):
    with project.start(sys.executable, "-c", DRIVER, None) as driver:
        try:
            assert "begun\n" in driver.stdout
            while "begun" not in packed_log(project):
                assert driver.poll() is None
            (child,) = psutil.Process(driver.pid).children()
        finally:
            driver.kill()
    _, alive = psutil.wait_procs([child], timeout=20)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert "begun" in packed_log(project)
