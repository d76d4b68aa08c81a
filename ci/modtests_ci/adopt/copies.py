"""The files under .github that `modtests init` writes, and whether one has been edited since."""

import hashlib
import json
import re
import textwrap
from importlib import resources
from pathlib import Path

import msgspec
from msgspec import Struct

from modtests_ci.errors import UsageError
from modtests_ci.source import checkout

WORKFLOW = ".github/workflows/modtests.yml"
CALLER = ".github/workflows/modtests-ci.yml"
COMMENT = ".github/workflows/modtests-comment.yml"
RECEIPT = ".github/modtests-init.json"
COPIES = (
    WORKFLOW,
    *(f".github/actions/modtests-{stage}/action.yml" for stage in ("plan", "shard", "report")),
    ".github/actions/modtests.sh",
)
"""Those that this repository runs itself."""

# The first release left no receipt.
_FIRST_WORKFLOW, _FIRST_CALLER = "af9a7e4bbcb49214", "f8edb7a3b8ac762b"
_BRANCHES = re.compile(r'(?<=branches: )\["[^"\\\n]*"(, "[^"\\\n]*")*\]')
_PLAIN = re.compile(r"(?!(true|false|null)$)[a-z-][\w /.-]*\w", re.IGNORECASE | re.ASCII)


class Caller(Struct, frozen=True):
    """What differs between the calling workflows of two projects."""

    branches: tuple[str, ...]
    inputs: dict[str, str | int] = {}
    """Beside or in place of the usual ones."""


class Receipt(Struct):
    digests: dict[str, str] = {}
    """Of each file as it was written."""
    caller: Caller | None = None


def read_receipt(root: Path) -> Receipt:
    path = root / RECEIPT
    try:
        return msgspec.json.decode(text_of(path), type=Receipt) if path.exists() else Receipt()
    except msgspec.DecodeError as error:
        raise UsageError(
            f"{path} is damaged ({error}). Restore it from git, or delete it: "
            "each copy that is out of date then counts as edited."
        ) from None


def spell_receipt(receipt: Receipt) -> str:
    return msgspec.json.format(msgspec.json.encode(receipt, order="sorted")).decode() + "\n"


def text_of(path: Path) -> str:
    """An editor or git may have added a byte order mark, or changed the line endings."""
    return path.read_text("utf-8-sig", "replace")


def digest(text: str) -> str:
    return hashlib.sha256(text.rstrip("\n").encode() + b"\n").hexdigest()[:16]


def is_unedited(name: str, text: str, receipt: Receipt) -> bool:
    found = digest(text)
    return found in (receipt.digests.get(name), _FIRST_WORKFLOW) or bool(first_caller(text))


def first_caller(text: str) -> Caller | None:
    """If `text` is what the first release wrote."""
    branches = _BRANCHES.search(text)
    if branches and digest(text.replace(branches[0], "@BRANCHES@")) == _FIRST_CALLER:
        return Caller(tuple(json.loads(branches[0], strict=False)))
    return None


def spell_caller(caller: Caller) -> str:
    usual = {"backends": "cpu cuda", "target-minutes": 10, "args": "--require-device"}
    inputs = (f"      {name}: {_yaml(value)}" for name, value in (usual | caller.inputs).items())
    text = template("caller.yml").replace("@BRANCHES@", json.dumps(caller.branches))
    return text.replace("@INPUTS@", "\n".join(inputs))


def _yaml(value: object) -> str:
    """A folder's name must not become one of GitHub's expressions either."""
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=False).replace("${{", "${{ '${{' }}")


def originals() -> dict[str, str]:
    """The files that are the same for every project."""
    script = (resources.files(__package__) / "post_comment.py").read_text(encoding="utf-8")
    comment = template("modtests-comment.yml").replace(
        "@SCRIPT@\n", textwrap.indent(script, " " * 10)
    )
    return {name: _original(name) for name in COPIES} | {COMMENT: comment}


def _original(name: str) -> str:
    """Its one source is the file that this repository runs, which the build puts in the wheel."""
    if root := checkout():
        return (root / name).read_text(encoding="utf-8")
    return template(name.removeprefix(".github/").removeprefix("workflows/"))


def template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")
