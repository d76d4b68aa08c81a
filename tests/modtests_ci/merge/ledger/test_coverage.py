import shutil

import pytest

from modtests_ci.merge import merge
from modtests_ci.records.coverage import Coverage, Measured
from modtests_ci.records.journal import Finished, encode
from modtests_ci.records.plan import Choice
from modtests_ci.report import write_reports
from tests.modtests_ci.merge.helpers import make_plan, write_run


def half(line, digest="d"):
    """Of a file with the lines 1 and 2."""
    return Measured(2, (str(3 - line),), (str(line),), digest)


def merged(folder, *shards, threshold=100, **fields):
    plan = make_plan({f"cpu-{n + 1}": [f"t{n}"] for n in range(len(shards))}, **fields)
    write_run(folder, plan)
    for files, journal in zip(shards, sorted(folder.rglob("results.jsonl")), strict=True):
        end = (
            b"" if files is None else encode(Finished(1.0, coverage=Coverage(threshold, 0, files)))
        )
        journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-1]) + end)
    return merge([folder])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("src/net/a.py", "net/a.py"),
        ("net/a.py", "/opt/x/net/a.py"),
        ("C:/runner/a.py", "/gpu/a.py"),
    ],
)
def test_a_file_is_one_under_the_paths_of_different_runners(tmp_path, one, other):
    summary = merged(tmp_path, {other: half(1)}, {one: half(2)})
    [total] = summary.coverage
    assert (summary.verdict, total.percent, list(total.files)) == ("passed", 100, [one])


@pytest.mark.parametrize(
    "shards",
    [
        [{"src/a.py": half(1)}, {"a.py": half(2, "other text")}],
        [{"x/a.py": half(1)}, {"y/a.py": half(2)}],
        [{"x/a.py": half(1), "a.py": half(2)}, {}],
    ],
)
def test_different_files_of_one_name_do_not_cover_each_other(tmp_path, shards):
    summary = merged(tmp_path, *shards)
    assert (summary.verdict, summary.coverage[0].percent) == ("failed", 50)


def test_a_failure_names_the_backend_that_was_left_out(tmp_path):
    summary = merged(tmp_path, {"a.py": half(1)}, {}, untested_backends=("cuda",))
    assert "a.py: 1 of 2 missed\nThis run left out cuda" in summary.errors[0].message


def test_a_part_is_shown_as_one_and_is_not_judged(tmp_path):
    summary = merged(tmp_path, {"a.py": half(1)}, None)
    write_reports(summary, tmp_path)
    assert summary.verdict == "incomplete"
    assert "50% of 1 file, from only a part" in (tmp_path / "summary.md").read_text("utf-8")


def test_the_tests_that_a_change_chose_are_not_judged(tmp_path):
    summary = merged(tmp_path, {"a.py": half(1)}, choices={"cpu": Choice("main", 9, is_part=True)})
    assert (summary.verdict, summary.coverage[0].is_whole) == ("passed", False)


def test_an_older_runs_file_does_not_outlive_it(tmp_path):
    write_reports(merged(tmp_path / "old", {"a.py": half(1)}), tmp_path)
    assert (tmp_path / "coverage.lcov").exists()
    write_reports(merge([]), tmp_path)
    assert not (tmp_path / "coverage.lcov").exists()


@pytest.mark.parametrize(("threshold", "status"), [(89, 0), (90, 1)])
def test_shards_of_two_machines_add_up_to_what_plain_pytest_measures(
    project, tmp_path, threshold, status
):
    """One machine has the source, and the other an installed copy with other line endings."""
    body = "def {}(x):\n    'Text.'\n    if x:\n        x = 2\n    return x\n"
    source = project.write("src/net/__init__.py", "".join(map(body.format, "abc")))
    project.write(
        "test_it.py",
        "import net\ndef test_a(): net.a(0), net.b(1)\ndef test_b(): net.a(1), net.c(1)",
    )
    options = ("--cov=net", "--cov-branch", f"--cov-fail-under={threshold}")
    project.env = {"PYTHONPATH": "src"}
    project.modtests("plan", "--shards=2", "--", *options)
    other = shutil.copytree(project.path, tmp_path / "gpu", ignore=shutil.ignore_patterns("src"))
    (installed := tmp_path / "site-packages/net").mkdir(parents=True)
    (installed / "__init__.py").write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    project.modtests("shard", "cpu-1", "--workers=1")
    project.modtests(
        "shard", "cpu-2", "--workers=1", cwd=other, env={"PYTHONPATH": str(installed.parent)}
    )
    output = project.modtests("merge", "test-results", other / "test-results", exit=status)
    assert "Coverage: 89% of 1 file." in output
    project.pytest(*options, "--cov-report=lcov:plain.lcov", exit=status)

    def facts(name):
        lines = (project.path / name).read_text().splitlines()
        return [line for line in lines if line.startswith(("SF", "DA", "L", "BRF", "BRH"))]

    assert facts("test-results/coverage.lcov") == facts("plain.lcov")
