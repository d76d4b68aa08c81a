"""`modtests init`: write a noxfile, the workflows and a configuration table; lose no edit."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from modtests_ci.adopt import copies
from modtests_ci.adopt.copies import CALLER, COPIES, RECEIPT, WORKFLOW, Receipt, template, text_of
from modtests_ci.adopt.proposal import backend_tables, propose
from modtests_ci.adopt.requirements import is_portable, session_arguments, to_url
from modtests_ci.errors import UsageError
from modtests_ci.project import read_project, repository_root, table
from modtests_ci.saving import save
from modtests_ci.source import source_url
from modtests_ci.wording import listed

__all__ = ["CALLER", "COPIES", "WORKFLOW", "init", "update"]

OUTPUTS = (".modtests/", ".nox/", "test-results/")

_CURE = "Cure that and run `modtests init` again; it keeps what is there."
_CALLERS_NEED = ("merge_group", "concurrency", "--require-device", "modtests-comment.yml")
_REQUIREMENT = re.compile(rb'(?<=")modtests @ [^"\r\n]+')


def init(root: Path, source: str | None = None) -> list[str]:
    """Returns what was done and what is left to do, line by line."""
    url = to_url(source or source_url(), root)
    project, repository = read_project(root / "pyproject.toml"), repository_root(root)
    configured = "modtests" in table(project, "tool")
    proposal = propose(root, repository, project)
    noxfile = (
        template("noxfile.py.in")
        .replace("@ARGUMENTS@", session_arguments(root, project))
        .replace("@REQUIREMENT@", json.dumps(f"modtests @ {url}", ensure_ascii=False))
    )
    settings = f"{template('table.toml')}\n{backend_tables(proposal.arguments)}"
    with _clear_errors():
        receipt = copies.read_receipt(repository)
        lines = [_create(root, "noxfile.py", noxfile)]
        if receipt.caller is None or not os.path.lexists(repository / CALLER):
            receipt.caller = proposal.caller
        files = {
            CALLER: copies.spell_caller(receipt.caller),
            **copies.originals(),
        }
        lines += _copy(repository, files, receipt, refresh=False)
        lines.append("kept     pyproject.toml" if configured else _add_table(root, settings))
        lines.append(_ignore_outputs(root))
        has_sessions = b"add_sessions" in (root / "noxfile.py").read_bytes()
    lines += ["", *(f"Found {each}." for each in proposal.found)]
    theirs, ours = (
        c.inputs.get("working-directory", ".") for c in (receipt.caller, proposal.caller)
    )
    if theirs != ours:
        lines += ["", f"{CALLER} is for the project in {theirs}."]
        lines.append(f"For this one, add a job like its `tests`, with working-directory: {ours}")
    backends = table(project, "tool", "modtests", "backends")
    if (
        configured
        and proposal.arguments
        and not any("args" in table(backends, b) for b in backends)
    ):
        lines += ["", "This would fit pyproject.toml:", ""]
        lines += backend_tables(proposal.arguments).splitlines()
    if not has_sessions:
        lines += ["", "Add this to noxfile.py, whose sessions the workflow runs:", ""]
        lines += noxfile.splitlines()
    if not is_portable(url):
        lines += ["", f"Only this machine has {url}."]
        lines.append("For CI and other people, put modtests' git URL in its place in noxfile.py.")
    return [*lines, "", "Next: pip install nox && nox -s cpu"]


def update(root: Path, source: str | None = None) -> list[str]:
    """Refresh the files under .github that nobody has edited."""
    url, repository = source and to_url(source, root), repository_root(root)
    if not any(os.path.lexists(repository / name) for name in COPIES):
        raise UsageError(f"There is no {repository / WORKFLOW} to update. Run `modtests init`.")
    with _clear_errors():
        receipt, files = copies.read_receipt(repository), copies.originals()
        if (repository / CALLER).is_file():  # A project may have replaced it with its own.
            receipt.caller = copies.first_caller(text_of(repository / CALLER)) or receipt.caller
            files = {
                CALLER: copies.spell_caller(receipt.caller or copies.Caller(("main",))),
                **files,
            }
        lines = _copy(repository, files, receipt, refresh=True)
        return [*lines, *_follow_source(root / "noxfile.py", url)]


@contextlib.contextmanager
def _clear_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename}: {error.strerror}. {_CURE}") from None


def _copy(root: Path, files: dict[str, str], receipt: Receipt, *, refresh: bool) -> list[str]:
    lines, edited = [], False
    try:
        for name, text in files.items():
            path = root / name
            found = text_of(path) if path.is_file() else ""
            if not os.path.lexists(path) or copies.digest(found) == copies.digest(text):
                lines.append(_create(root, name, text) + ", which is up to date" * bool(found))
            elif not copies.is_unedited(name, found, receipt):
                lines.append(f"kept     {name}, which has been edited{_lacking(name, found)}")
                edited = True
                continue
            elif refresh:
                _replace(path, text)
                lines.append(f"updated  {name}")
            else:
                lines.append(f"kept     {name}, which `modtests init --update` would refresh")
                continue
            receipt.digests[name] = copies.digest(text)
    finally:
        if lines:
            _replace(root / RECEIPT, copies.spell_receipt(receipt))
    if edited and refresh:
        lines += ["", "An edited file is left alone. To renew it, commit and delete it, run"]
        lines.append("`modtests init`, and put back your edits, which `git diff` then shows.")
    return lines


def _lacking(name: str, text: str) -> str:
    words = [word for word in _CALLERS_NEED if name == CALLER and word not in text]
    return f". A new one has {listed(words)}" if words else ""


def _replace(path: Path, text: str) -> None:
    """With the line endings that it had."""
    has_crlf = path.exists() and b"\r\n" in path.read_bytes()
    save([text.replace("\n", "\r\n" if has_crlf else "\n").encode()], path.resolve(), _CURE)


def _follow_source(noxfile: Path, url: str | None) -> list[str]:
    """The workflows run the sessions of the modtests that the noxfile installs."""
    text = noxfile.read_bytes() if noxfile.is_file() else b""
    if not (found := _REQUIREMENT.search(text)):
        return ["", "The workflows need this version of modtests. See that CI installs it."]
    if url:
        wanted = json.dumps(f"modtests @ {url}", ensure_ascii=False)[1:-1].encode()
        if found[0] == wanted:
            return []
        save([text.replace(found[0], wanted)], noxfile.resolve(), _CURE)
        return ["", f"noxfile.py now installs {url}. Run nox once with `--script-mode fresh`."]
    pinned = found[0].decode(errors="replace").removeprefix("modtests @ ")
    with contextlib.suppress(UsageError):
        if pinned == to_url(source_url(), noxfile.parent):
            return []
    return [
        "",
        f"noxfile.py installs {pinned}, and the workflows need this version of modtests.",
        "If that is an older one, run `modtests init --update --source URL` with this one's URL.",
    ]


def _create(root: Path, name: str, text: str) -> str:
    path = root / name
    if os.path.lexists(path):
        return f"kept     {name}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write(text)
    return f"wrote    {name}"


def _add_table(root: Path, text: str) -> str:
    path = root / "pyproject.toml"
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
