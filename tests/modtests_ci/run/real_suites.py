"""Suites that other people wrote come to the same outcomes in three shards as under plain pytest.

It takes minutes, so it runs only by name: `nox -s tests -- tests/modtests_ci/run/real_suites.py`.
"""

import importlib
import sys
from collections import Counter
from pathlib import Path

import pytest

WITNESS = """
import json, os
from pathlib import Path
import pytest

outcomes = {}

@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    file = item.path.relative_to(os.environ["SITE"]).as_posix()
    test = f"{file}::{item.nodeid.partition('::')[2]}"
    expected = report.skipped and hasattr(report, "wasxfail")
    if outcomes.get(test, "passed") == "passed" or report.failed:
        outcomes[test] = "xfailed" if expected else report.outcome
    return report

def pytest_sessionfinish():
    Path("plain.json").write_text(json.dumps(outcomes))
"""


def finish(project, *command, env=None):
    """The exit status. These take longer than `project.call` waits."""
    with project.start(sys.executable, "-m", *command, env=env) as process:
        print(process.communicate()[0][-2000:])
    return process.returncode


@pytest.mark.parametrize("package", ["numpy.linalg", "networkx"])
def test_each_outcome_is_plain_pytests(project, package):
    site = Path(importlib.import_module(package.partition(".")[0]).__file__).parents[1]
    project.write("witness.py", WITNESS)
    env = {"SITE": str(site), "PYTHONHASHSEED": "0"}
    plain = finish(project, "pytest", "-q", "-p", "witness", "--pyargs", package, env=env)
    sharded = finish(project, "modtests", "run", "--shards", 3, "--", "--pyargs", package)
    expected = project.json("plain.json")
    print(f"{package}: {dict(Counter(expected.values()))}")
    assert "passed" in expected.values()
    assert project.outcomes() == expected
    assert sharded == plain
