"""Which code is under test, from the CI's variables or from git."""

import hashlib
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from modtests_ci.records.plan import Revision
from modtests_ci.text import writable

_COMMIT = ("GITHUB_SHA", "CI_COMMIT_SHA", "BUILDKITE_COMMIT")
_BRANCH = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH")
_DEFAULT_BRANCH = ("CI_DEFAULT_BRANCH", "BUILDKITE_PIPELINE_DEFAULT_BRANCH")
_PULL_REQUEST = ("GITHUB_HEAD_REF", "CI_MERGE_REQUEST_IID", "BUILDKITE_PULL_REQUEST_BASE_BRANCH")


def detect_revision(folder: Path, commit: str | None = None) -> Revision:
    """A given `commit` names the code whole, so uncommitted changes are not looked for."""
    env = os.environ
    head = git_text(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    branch = _first(env, _BRANCH) or git_text(folder, "branch", "--show-current")
    default = _first(env, _DEFAULT_BRANCH) or _github_default_branch(env) or default_branch(folder)
    if default:
        on_default = branch == default
    else:
        # Outside git and CI there is one line of commits, which is then the default one.
        on_default = branch in ("main", "master") or not (branch or head)
    return Revision(
        commit=commit or head or _first(env, _COMMIT),
        changes=_changes(folder) if head and not commit else "",
        branch=writable(branch),
        on_default_branch=on_default and not _first(env, _PULL_REQUEST),
    )


def is_same_code(then: Revision, now: Revision, since: float, folder: Path) -> bool:
    """Where git cannot tell, a Python file that was written after `since` is an edit."""
    if then.commit or now.commit:
        return (then.commit, then.changes) == (now.commit, now.changes)
    for parent, children, files in os.walk(folder):
        children[:] = [name for name in children if name[0] != "." and name != "site-packages"]
        paths = (Path(parent, name) for name in files if name.endswith(".py"))
        if any(path.lstat().st_mtime > since for path in paths):
            return False
    return True


def job_attempt() -> int:
    """How often the CI has started this job, from 1."""
    for name, first in (
        ("GITHUB_RUN_ATTEMPT", 1),
        ("BUILDKITE_RETRY_COUNT", 0),
        ("SLURM_RESTART_COUNT", 0),
    ):
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name]) - first + 1
    return 1


def _changes(folder: Path) -> str:
    """A digest of the edits to tracked files and of the untracked Python files.

    Other untracked files are left out: each run leaves some, and would be a revision of its own.
    """
    folder /= git_text(folder, "rev-parse", "--show-cdup")  # git names files from where it runs.
    edits = git_text(folder, "diff", "--no-ext-diff", "--no-color", "--binary", "HEAD")
    listed = git_text(folder, "ls-files", "-z", "--others", "--exclude-standard", ":/*.py")
    new = [name for name in listed.split("\0") if (folder / name).is_file()]
    if not edits and not new:
        return ""
    digest = hashlib.sha256(os.fsencode(edits + listed))
    for name in new:
        digest.update((folder / name).read_bytes())
    return digest.hexdigest()[:12]


def _github_default_branch(env: Mapping[str, str]) -> str:
    try:
        event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
        return str(event["repository"]["default_branch"])
    except (KeyError, OSError, TypeError, ValueError):
        # A scheduled run's event may lack the repository, and is always on the default branch.
        return env.get("GITHUB_REF_NAME", "") if env.get("GITHUB_EVENT_NAME") == "schedule" else ""


def _first(env: Mapping[str, str], names: tuple[str, ...]) -> str:
    return next((env[name] for name in names if env.get(name)), "")


def default_branch(folder: Path) -> str:
    """As the clone knows it; empty if it does not."""
    return git_text(folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").partition("/")[2]


def git_text(folder: Path, *args: str) -> str:
    """Empty if it fails."""
    return os.fsdecode(git(folder, *args) or b"").rstrip("\r\n")


def git(folder: Path, *args: str, input: bytes = b"") -> bytes | None:
    """Its output. `None` if it fails, as without git or outside a repository."""
    try:
        done = subprocess.run(["git", *args], cwd=folder, input=input, capture_output=True)
    except (OSError, ValueError):
        return None
    return None if done.returncode else done.stdout
