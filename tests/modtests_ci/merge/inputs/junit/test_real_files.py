"""Files of many producers, which lie outside the repository, against their expected counts."""

import csv
from pathlib import Path

import pytest

from modtests_ci.merge import merge

FOLDER = Path(__file__).parents[5].parent / "shared" / "junit"
TABLE = FOLDER / "expected.tsv"
ROWS = list(
    csv.DictReader(TABLE.read_text("utf-8").splitlines(), delimiter="\t") if TABLE.exists() else ()
)

pytestmark = pytest.mark.skipif(not ROWS, reason="needs the JUnit samples in ../shared/junit")


@pytest.mark.parametrize("row", ROWS, ids=[row["file"] for row in ROWS])
def test_counts_and_colour(row):
    summary = merge([FOLDER / row["file"]])
    counts = summary.counts
    found = {
        "passed": counts.passed,
        "failed": counts.failed,
        "skipped": counts.skipped + counts.xfailed,
        "flaky": counts.flaky,
        "green": "yes" if summary.verdict == "passed" else "no",
    }
    settled = [key for key in found if row[key] != "-"]
    assert {key: str(found[key]) for key in settled} == {key: row[key] for key in settled}


def test_the_whole_folder_names_its_bad_files_and_reports_the_rest():
    summary = merge([FOLDER])
    named = " ".join(error.message for error in summary.errors)
    assert "pytest--truncated.xml" in named
    assert "surefire--truncated-cdata.xml" in named
    assert len({test.id for test in summary.tests}) == summary.counts.total > 500
