import json
import os

import pytest

from modtests_ci.revision import detect_revision, job_attempt


@pytest.fixture
def repository(project, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GITHUB_", "CI_", "BUILDKITE"))]:
        monkeypatch.delenv(name)
    project.write("layer.py", "size = 1\n")
    project.call("git", "init", "-b", "main")
    project.call("git", "add", ".")
    project.call("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-m", "1")
    return project


def test_each_state_of_the_tree_is_a_revision_of_its_own(repository):
    clean = detect_revision(repository.path)
    repository.write("layer.py", "size = 2\n")
    edited = detect_revision(repository.path)
    repository.write("néw layer.py", "size = 3\n")
    added = detect_revision(repository.path)
    repository.write("néw layer.py", "size = 4\n")
    changed = detect_revision(repository.path)
    assert (len(clean.commit), clean.changes, clean.on_default_branch) == (40, "", True)
    assert len({clean, edited, added, changed}) == 4
    assert detect_revision(repository.write("docs/a.txt", "").parent) == changed


def test_what_a_run_leaves_behind_changes_no_revision(repository):
    before = detect_revision(repository.path)
    repository.write("test-results/summary.json", "{}")
    assert detect_revision(repository.path) == before


def test_a_given_commit_names_the_code_whole(repository):
    repository.write("layer.py", "size = 2\n")
    revision = detect_revision(repository.path, "abc")
    assert (revision.commit, revision.changes) == ("abc", "")


@pytest.mark.parametrize(
    ("variables", "on_default"),
    [
        ({"GITHUB_REF_NAME": "trunk"}, True),
        ({"GITHUB_REF_NAME": "main"}, False),
        ({"GITHUB_REF_NAME": "7/merge", "GITHUB_HEAD_REF": "trunk"}, False),
    ],
)
def test_the_default_branch_is_githubs(repository, monkeypatch, variables, on_default):
    event = repository.write("event.json", json.dumps({"repository": {"default_branch": "trunk"}}))
    for name, value in {"GITHUB_EVENT_PATH": str(event), **variables}.items():
        monkeypatch.setenv(name, value)
    assert detect_revision(repository.path).on_default_branch is on_default


def test_a_branch_may_have_any_bytes_in_its_name(repository, monkeypatch):
    monkeypatch.setenv("GITHUB_REF_NAME", "caf\udce9")
    assert detect_revision(repository.path).branch == "caf\\udce9"


def test_job_attempts_count_from_one(repository, monkeypatch):
    assert job_attempt() == 1
    monkeypatch.setenv("BUILDKITE_RETRY_COUNT", "1")
    assert job_attempt() == 2
    monkeypatch.setenv("GITHUB_RUN_ATTEMPT", "3")
    assert job_attempt() == 3
