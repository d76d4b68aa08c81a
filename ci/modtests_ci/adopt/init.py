"""`modtests init`: write a noxfile, the workflows and a configuration table; overwrite nothing."""

import json
import os
import subprocess
import tomllib
from importlib import resources
from pathlib import Path

from modtests_ci.adopt.requirements import is_portable, session_arguments, to_url
from modtests_ci.errors import UsageError
from modtests_ci.project import read_project, table
from modtests_ci.source import checkout, source_url

WORKFLOW = ".github/workflows/modtests.yml"
CALLER = ".github/workflows/modtests-ci.yml"
COPIES = (
    WORKFLOW,
    *(f".github/actions/modtests-{stage}/action.yml" for stage in ("plan", "shard", "report")),
    ".github/actions/modtests.sh",
)
OUTPUTS = (".modtests/", ".nox/", "test-results/")


def init(root: Path, source: str | None = None) -> list[str]:
    """Returns what was done and what is left to do, line by line."""
    url = to_url(source or source_url(), root)
    project = read_project(root / "pyproject.toml")
    configured = "modtests" in table(project, "tool")
    files = {
        "noxfile.py": _template("noxfile.py.in")
        .replace("@ARGUMENTS@", session_arguments(root, project))
        .replace("@REQUIREMENT@", json.dumps(f"modtests @ {url}", ensure_ascii=False)),
        CALLER: _template("caller.yml").replace("@BRANCHES@", json.dumps(_default_branches(root))),
        **{name: _original(name) for name in COPIES},
    }
    try:
        lines = [_create(root, name, text) for name, text in files.items()]
        lines.append("kept     pyproject.toml" if configured else _add_table(root))
        lines.append(_ignore_outputs(root))
        noxfile = (root / "noxfile.py").read_bytes()
    except OSError as error:
        raise UsageError(
            f"Cannot write {error.filename}: {error.strerror}. "
            "Cure that and run `modtests init` again; it keeps what is there."
        ) from None
    if b"add_sessions" not in noxfile:
        lines += ["", "Add this to noxfile.py, whose sessions the workflow runs:", ""]
        lines += files["noxfile.py"].splitlines()
    if not is_portable(url):
        lines += ["", f"Only this machine has {url}."]
        lines.append("For CI and other people, put modtests' git URL in its place in noxfile.py.")
    return [*lines, "", "Next: pip install nox && nox -s cpu"]


def _create(root: Path, name: str, text: str) -> str:
    path = root / name
    if os.path.lexists(path):
        return f"kept     {name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)
    return f"wrote    {name}"


def _add_table(root: Path) -> str:
    path, text = root / "pyproject.toml", _template("table.toml")
    if not path.exists():
        return _create(root, path.name, text)
    before = path.read_bytes()
    try:
        tomllib.loads((before + _addition(before, text)).decode("utf-8-sig"))
    except tomllib.TOMLDecodeError:
        return "kept     pyproject.toml, whose inline `tool` table cannot be added to"
    _append(path, text)
    return "added    [tool.modtests] to pyproject.toml"


def _ignore_outputs(root: Path) -> str:
    """A run that is committed would turn up among the results of every run in CI."""
    path = root / ".gitignore"
    present = path.read_text("utf-8-sig", "replace").split() if path.exists() else []
    ignored = {pattern.strip("/") for pattern in present}
    lacking = [name for name in OUTPUTS if name.strip("/") not in ignored]
    if not lacking:
        return "kept     .gitignore"
    text = "".join(f"{name}\n" for name in lacking)
    if not path.exists():
        return _create(root, path.name, text)
    _append(path, text)
    return f"added    {' '.join(lacking)} to .gitignore"


def _append(path: Path, text: str) -> None:
    """The rest of the file stays as it is, byte for byte."""
    addition = _addition(path.read_bytes(), text)
    with path.open("ab") as file:
        file.write(addition)


def _addition(before: bytes, text: str) -> bytes:
    """`text` after an empty line, with the file's own line endings."""
    addition = (b"\n" if before.endswith(b"\n") else b"\n\n") + text.encode()
    return addition.replace(b"\n", b"\r\n") if b"\r\n" in before else addition


def _default_branches(root: Path) -> list[str]:
    ask = ["git", "symbolic-ref", "--short", "refs/remotes/origin/HEAD"]
    try:
        answer = subprocess.run(ask, cwd=root, capture_output=True, encoding="utf-8", check=True)
    except (OSError, subprocess.CalledProcessError):
        return ["main", "master"]
    return [answer.stdout.strip().removeprefix("origin/")]


def _original(name: str) -> str:
    """Its one source is the file that this repository runs, which the build puts in the wheel."""
    if root := checkout():
        return (root / name).read_text(encoding="utf-8")
    return _template(name.removeprefix(".github/").removeprefix("workflows/"))


def _template(name: str) -> str:
    return (resources.files("modtests_ci.adopt") / "templates" / name).read_text(encoding="utf-8")
