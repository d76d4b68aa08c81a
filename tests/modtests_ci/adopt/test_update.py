import codecs
import shutil
from pathlib import Path

import pytest

from modtests_ci.adopt import copies
from modtests_ci.adopt.copies import CALLER, RECEIPT, WORKFLOW
from modtests_ci.adopt.init import init, update
from modtests_ci.errors import UsageError
from tests.modtests_ci.adopt.test_init import URL, files


@pytest.fixture
def released(tmp_path):
    """With the workflows that the first release wrote."""
    shutil.copytree(Path(__file__).with_name("released"), tmp_path / ".github/workflows")
    return tmp_path


@pytest.mark.parametrize(("start", "end"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_the_first_releases_copies_are_refreshed(released, start, end):
    for path in (released / WORKFLOW, released / CALLER):
        path.write_bytes(start + path.read_text().encode().replace(b"\n", end))
    assert f"kept     {WORKFLOW}, which `modtests init --update` would refresh" in init(
        released, URL
    )
    assert update(released, URL)[:2] == [f"updated  {CALLER}", f"updated  {WORKFLOW}"]
    for name, text in copies.originals().items():
        assert (released / name).read_text() == text
    caller = (released / CALLER).read_bytes()
    assert b'["trunk"]' + end + b"  pull_request:" + end + b"  merge_group:" in caller
    before = files(released)
    assert all(line.endswith("up to date") for line in update(released, URL))
    assert files(released) == before


def test_an_edited_copy_is_left_alone(released):
    for path in (released / WORKFLOW, released / CALLER):
        path.write_text(path.read_text().replace("cpu", "npu"))
    before = files(released)
    said = "\n".join(update(released))
    assert before.items() <= files(released).items()
    assert f"{WORKFLOW}, which has been edited" in said and "To renew it" in said
    assert "A new one has merge_group, concurrency" in said


def test_a_later_version_refreshes_what_this_one_wrote(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / "ml").mkdir()
    init(tmp_path / "ml", URL)
    edited = tmp_path / ".github/actions/modtests.sh"
    edited.write_text(mine := edited.read_text() + "# mine\n")
    template, original = copies.template, copies._original
    monkeypatch.setattr(copies, "template", lambda name: "# later\n" + template(name))
    monkeypatch.setattr(copies, "_original", lambda name: "# later\n" + original(name))
    update(tmp_path)
    stale = [path for path, text in files(tmp_path / ".github").items() if b"# later" not in text]
    assert (sorted(stale), edited.read_text()) == ([edited, tmp_path / RECEIPT], mine)
    assert "working-directory: ml" in (tmp_path / CALLER).read_text()


def test_what_a_project_has_deleted_of_its_own_stays_away(released):
    (released / CALLER).unlink()
    update(released)
    assert not (released / CALLER).exists() and not (released / "noxfile.py").exists()


def test_the_noxfile_follows_only_a_source_that_is_given(tmp_path):
    init(tmp_path, URL)
    before = (tmp_path / "noxfile.py").read_text()
    assert f"noxfile.py installs {URL}, and" in "".join(update(tmp_path))
    assert (tmp_path / "noxfile.py").read_text() == before
    update(tmp_path, URL.replace("v1", "v2"))
    assert (tmp_path / "noxfile.py").read_text() == before.replace("@v1", "@v2")


def test_nothing_to_update_and_a_damaged_receipt_are_named(tmp_path):
    with pytest.raises(UsageError, match="Run `modtests init`"):
        update(tmp_path)
    init(tmp_path, URL)
    (tmp_path / RECEIPT).write_text("<<<<<<< HEAD")
    with pytest.raises(UsageError, match=r"modtests-init\.json is damaged"):
        update(tmp_path)
