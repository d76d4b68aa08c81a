"""What the runner's tests share. Their suites leave traces in files, one word-list a line."""

import sys
import textwrap
import time

import psutil

from modtests_ci.records.journal import JOURNAL_FILE, read_journal

PRELUDE = """\
import ctypes, os, signal, subprocess, sys, time, unittest, warnings
from pathlib import Path
import pytest

HERE = Path(__file__).parent

def trace(*words):
    with (HERE / "trace").open("a") as file:
        print(*words, file=file)

def first_time(name):
    flag = HERE / f"{name}.flag"
    return not flag.exists() and not flag.touch()

def wait_for(name):
    while not (HERE / f"{name}.flag").exists():
        time.sleep(0.01)

IN_WORKER = "PYTEST_XDIST_WORKER" in os.environ
"""

FAKE_GPUS = """
[tool.modtests.backends.fake]
device = "cpu"
visible-devices = "FAKE_DEVICES"
"""


def suite(project, text, name="test_it.py"):
    project.write(name, PRELUDE + textwrap.dedent(text))


def traces(project):
    file = project.path / "trace"
    return [line.split() for line in file.read_text().splitlines()] if file.exists() else []


def results(project):
    """The summary's tests, by their names within the file."""
    return {test["id"].partition("::")[2]: test for test in project.summary()["tests"]}


def outcomes(project):
    return {name: test["outcome"] for name, test in results(project).items()}


def attempts(test):
    return [attempt["outcome"] for attempt in test["attempts"]]


def counts(project):
    return {name: n for name, n in project.summary()["counts"].items() if n and name != "total"}


def messages(project, kind):
    """All the summary's `errors` or `notes`, as one text."""
    return "\n".join(each["message"] for each in project.summary()[kind])


def journal(project, shard="cpu-1"):
    return read_journal(project.path / "test-results" / "shards" / shard / JOURNAL_FILE)


def log(project, shard="cpu-1"):
    return (project.path / "test-results" / "shards" / shard / "pytest.log").read_text()


def start(project, *args, **options):
    return project.start(sys.executable, "-m", "modtests", *args, **options)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
