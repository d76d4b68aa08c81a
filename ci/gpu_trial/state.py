"""trial.json: what a folder's trial is of, and how far it has come. trial.md says the same."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

from gpu_trial.parts import PARTS, Conclusion, has_plan
from modtests_ci.errors import UsageError
from modtests_ci.records.summary import Verdict
from modtests_ci.saving import save

_CURE = "Name another folder with --out."
_STATE_FILE = "trial.json"


class State(Struct):
    backend: str
    plan_options: tuple[str, ...]
    code: str
    commit: str
    """What its runs call that code: the commit, if it had no edits when the trial began."""
    parts: dict[str, Conclusion] = {}

    def verdict_of(self, part: str) -> Verdict:
        return self.parts[part].verdict if part in self.parts else "incomplete"

    def text(self) -> str:
        lines = [f"# Trial on {self.backend}"]
        for name in PARTS:
            part = self.parts.get(name, Conclusion("incomplete", ("It has not begun.",)))
            lines += ["", f"## {name}: {part.verdict}", "", *(f"- {line}" for line in part.lines)]
        return "\n".join([*lines, ""])

    def write(self, folder: Path) -> None:
        save([msgspec.json.encode(self)], folder / _STATE_FILE, _CURE)
        save([self.text().encode()], folder / "trial.md", _CURE)


def digest_of_code() -> str:
    """The same on every machine, with git or without."""
    files = (*Path("modtests").rglob("*.py"), *Path("ci").rglob("*.py"), Path("pyproject.toml"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(files)))).hexdigest()[:12]


def take_up(folder: Path, wanted: State) -> State:
    """The folder's own state, if its trial is the one that is wanted. It never mixes two."""
    try:
        if not folder.exists() or not any(folder.iterdir()):
            return wanted
        found = msgspec.json.decode((folder / _STATE_FILE).read_bytes(), type=State)
    except (OSError, msgspec.DecodeError):
        raise UsageError(f"{folder} is neither empty nor a trial's folder. {_CURE}") from None
    if not has_plan(folder / "matrix"):
        found.plan_options = wanted.plan_options
        found.parts.pop("matrix", None)
    for name, other in {"backend": "backend", "plan_options": "plan", "code": "code"}.items():
        if getattr(found, name) != getattr(wanted, name):
            told = f"{getattr(found, name)!r}, not {getattr(wanted, name)!r}"
            raise UsageError(f"{folder} holds a trial whose {other} is {told}. {_CURE}")
    return found
