"""The caller that `modtests init` writes, on a pull request."""

import json
import shlex
import shutil
import sys

import pytest

from tests.workflows import comments_api
from tests.workflows.hub import Hub

pytestmark = pytest.mark.skipif(shutil.which("act") is None, reason="act is not on PATH")

CALLER = "modtests-ci.yml"


@pytest.fixture
def hub(project, tmp_path):
    project.write("tests/test_it.py", "import os\ndef test_a():\n    assert not os.getenv('BREAK')")
    hub = Hub(project, tmp_path / "state")
    hub.adopt()
    (hub.state / "comments.json").write_text("[]")
    words = [
        sys.executable,
        comments_api.__file__,
        hub.state / "comments.json",
        shutil.which("act"),
    ]
    (hub.state / "bin/act").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    (hub.state / "bin/act").chmod(0o755)
    return hub


def comments(hub):
    return [each["body"] for each in json.loads((hub.state / "comments.json").read_text())]


def test_a_pull_request_has_one_comment_that_follows_its_runs(hub):
    assert hub.run(workflow=CALLER, event="pull_request").green
    [comment] = comments(hub)
    assert "modtests: passed, without cuda" in comment

    red = hub.run(workflow=CALLER, event="pull_request", id=2, BREAK="@octocat")
    assert "::error file=tests/test_it.py,line=3," in red.log
    # act starts no job after a called workflow has failed, so the comment's job runs alone.
    inputs = {"jobs": json.dumps({"tests": {"result": "failure"}})}
    job = {"uses": "./.github/workflows/modtests-comment.yml", "with": inputs}
    alone = {"on": "pull_request", "jobs": {"comment": job}}
    hub.project.write(f".github/workflows/{CALLER}", json.dumps(alone))
    assert hub.run(workflow=CALLER, event="pull_request", id=2).green
    [comment] = comments(hub)
    assert "modtests: failed" in comment
    assert "modtests rerun --test tests/test_it.py::test_a" in comment
