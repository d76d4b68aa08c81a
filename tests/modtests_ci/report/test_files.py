import errno
import json
import os
import subprocess
import sys

import pytest

from modtests_ci.errors import UsageError
from modtests_ci.records.formats import decode
from modtests_ci.records.summary import Error, Summary
from modtests_ci.report import REPORT_FILES, files, write_junit, write_reports
from tests.modtests_ci.report.helpers import matrix_summary, result, summary_of


@pytest.mark.parametrize("summary", [summary_of(), matrix_summary(25)], ids=["empty", "matrix"])
def test_the_folder_gets_the_four_files_and_the_json_is_the_record(summary, tmp_path):
    out = tmp_path / "new" / "folder"
    write_reports(summary, out)
    assert {path.name for path in out.iterdir()} == set(REPORT_FILES)
    assert set(REPORT_FILES) == {"junit.xml", "summary.md", "summary.json", "report.html"}
    assert decode((out / "summary.json").read_bytes(), Summary, out) == summary


def test_a_file_name_that_is_not_utf8_spoils_no_output(tmp_path):
    name = b"caf\xe9.xml".decode(errors="surrogateescape")
    write_reports(summary_of(result(name, "failed"), errors=(Error("", name),)), tmp_path)
    for each in REPORT_FILES:
        assert "caf" in (tmp_path / each).read_text(encoding="utf-8")
    assert (
        json.loads((tmp_path / "summary.json").read_bytes())["errors"][0]["message"] == "caf?.xml"
    )


def test_a_full_disk_leaves_the_old_file_whole_and_nothing_beside_it(tmp_path, monkeypatch):
    def fill_the_disk(summary):
        yield b"<testsuites>"
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "junit.xml"
    path.write_text("old")
    monkeypatch.setattr(files, "render_junit", fill_the_disk)
    with pytest.raises(UsageError, match=r"junit\.xml: No space left.*--out"):
        write_junit(summary_of(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_file_in_the_place_of_the_folder_is_a_usage_error(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(UsageError, match=r"Cannot write .*summary\.json"):
        write_reports(summary_of(), tmp_path / "out")


def test_a_read_only_folder_is_a_usage_error(tmp_path):
    tmp_path.chmod(0o555)
    if os.access(tmp_path, os.W_OK):
        pytest.skip("this user may write anywhere")
    with pytest.raises(UsageError, match="Permission denied"):
        write_reports(summary_of(), tmp_path)


def test_importing_the_package_loads_neither_rich_nor_jinja2():
    code = "import sys, modtests_ci.report; print({'rich', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
