"""The report job's fetching of records, against the stand-in for `gh` that act uses too."""

import os
import shlex
import sys

import pytest

from modtests_ci.history import artifacts, store
from modtests_ci.history.run import UNTRUSTED
from modtests_ci.merge import merge
from tests.modtests_ci.merge.helpers import main, make_plan, write_run
from tests.workflows import standins

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="needs sh")]

ENVIRON = {
    "HISTORY_NAME": "name",
    "KEEP_HISTORY": "true",
    "DEFAULT_BRANCH": "main",
    "GITHUB_REPOSITORY": "owner/repository",
}


class GitHub:
    def __init__(self, home, capsys):
        self.home, self.capsys, self.history = home, capsys, home / "history.db"

    def upload(self, run, commit, **origin):
        """Each record says that it is of the default branch. Gives the artifact's folder."""
        standins.start_run(self.home, run, **origin)
        out, folder = self.home / commit, self.home / "artifacts" / str(run)
        results = {"test_it.py::test_a": "p"}
        write_run(out, make_plan({"cpu-1": list(results)}, revision=main(commit)), results)
        (record := folder / f"name+record-{commit}").mkdir(parents=True)
        merge([out], history=out / "own.db", record_in=record)
        (folder / "name+runs").mkdir(exist_ok=True)
        (folder / "name+runs" / commit).touch()
        standins.give_id(record)
        standins.give_id(folder / "name+runs")
        return record

    def fetch(self, **environ):
        """What it printed, and how many requests it made."""
        (self.home / "requests").write_text("")
        artifacts.main(self.history, self.home / "absent", ENVIRON | environ)
        return self.capsys.readouterr().out, (self.home / "requests").read_text().count("\n")

    def runs(self, variant=""):
        with store.reading(self.history) as opened:
            found = [each.revision for each in opened.headings("cpu", variant).values()]
        return {each.commit: each.on_default_branch for each in found}


@pytest.fixture
def github(tmp_path, monkeypatch, capsys):
    command = shlex.join([sys.executable, "-S", standins.__file__, "gh"])
    (tmp_path / "gh").write_text(f'#!/bin/sh\necho >> "$STORE/requests"\nexec {command} "$@"\n')
    (tmp_path / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("STORE", str(tmp_path))
    return GitHub(tmp_path, capsys)


def test_only_github_says_whose_a_record_is(github):
    github.upload(1, "ours")
    github.upload(2, "topic", branch="topic")
    github.upload(3, "forged", branch="main", fork=True)
    assert "Added 3 runs" in github.fetch()[0]
    assert github.runs() == {"ours": True, "topic": False}
    assert github.runs(UNTRUSTED) == {"forged": False}


def test_a_run_is_fetched_again_only_when_it_has_gained_a_record(github):
    github.upload(1, "first")
    assert [github.fetch()[1], github.fetch()[1]] == [3, 1]
    github.upload(1, "second")
    github.fetch()
    assert github.runs().keys() == {"first", "second"}


def test_what_a_job_has_no_room_for_is_left_to_the_next_and_forks_wait(github, monkeypatch):
    monkeypatch.setattr(artifacts, "PAGE", 2)
    monkeypatch.setattr(artifacts, "RUNS", 2)
    for run in (1, 2, 3):
        github.upload(run, f"c{run}", fork=run == 3)
    github.fetch()
    assert (github.runs().keys(), github.runs(UNTRUSTED)) == ({"c1", "c2"}, {})
    github.fetch()
    assert github.runs(UNTRUSTED).keys() == {"c3"}


def test_a_refusal_is_a_warning_and_loses_nothing(github, monkeypatch):
    github.upload(1, "ours")
    monkeypatch.setenv("REFUSE_REQUESTS", "*/zip")
    assert "::warning title=The history may lack runs::GitHub refused" in github.fetch()[0]
    monkeypatch.delenv("REFUSE_REQUESTS")
    assert "::warning" not in github.fetch()[0]
    assert github.runs() == {"ours": True}
    (github.home / "gh").unlink()
    assert "This runner has no `gh`" in github.fetch()[0]


def test_a_bad_record_costs_only_itself_and_a_forks_is_not_worth_a_warning(github):
    github.upload(1, "ours")
    for run, fork in [(2, False), (3, True)]:
        next(github.upload(run, f"c{run}", fork=fork).iterdir()).write_text("\n::error::rubbish")
    printed = github.fetch()[0]
    assert (printed.count("::warning"), "run-2-" in printed) == (1, True)
    assert (github.runs(), github.runs(UNTRUSTED)) == ({"ours": True}, {})
