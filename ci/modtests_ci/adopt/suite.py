"""A project's tests, as far as their files show them. Nothing is imported or run."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modtests_ci.adopt.reading import ini_section, source_of
from modtests_ci.project import read_project, table

# In pytest's order.
_SETTINGS = (
    *((name, "pytest") for name in ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")),
    *(("pyproject.toml", "tool.pytest"), ("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")),
)
_NOT_SEARCHED = ("*.egg", ".*", "build", "dist", "node_modules", "venv")
_NOT_THE_SUITE = re.compile(
    r"(benchmark|demo|doc|example|script)s?|extern(al)?|(third|3rd)[-_]?party|vendor(ed)?"
)


@dataclass(frozen=True, slots=True)
class Suite:
    testpaths: Sequence[str]
    """As configured."""
    addopts: Sequence[str]
    folders: Sequence[str]
    """Without `testpaths`: the names at the top under which the project's own tests lie."""
    strays: Sequence[str]
    """The same for test files that seem to be another project's, or no tests."""
    tests: dict[str, str]
    """The text of each test file."""
    conftests: Sequence[str]


def read_suite(root: Path) -> Suite:
    settings = _settings(root)
    testpaths = _words(settings.get("testpaths"))
    patterns = _words(settings.get("python_files")) or ["test_*.py", "*_test.py"]
    skipped = _words(settings.get("norecursedirs")) or _NOT_SEARCHED
    files = list(_python_files(root, skipped))
    tests = [file for file in files if any(file.match(each) for each in patterns if each)]
    strays = {} if testpaths else {f.parts[0]: None for f in tests if _is_stray(root, f.parts[0])}
    if testpaths:
        tests = [file for file in tests if any(_lies_in(file, path) for path in testpaths)]
    tests = [file for file in tests if file.parts[0] not in strays]
    conftests = (f for f in files if f.name == "conftest.py" and f.parts[0] not in strays)
    return Suite(
        testpaths,
        _words(settings.get("addopts")),
        sorted({file.parts[0] for file in tests}),
        sorted(strays),
        {file.as_posix(): source_of(root / file) for file in tests},
        [source_of(root / file) for file in conftests],
    )


def _settings(root: Path) -> dict[str, Any]:
    for name, section in _SETTINGS:
        if name.endswith(".toml"):
            found = table(read_project(root / name), *section.split("."))
            found = found | table(found, "ini_options")
        else:
            found = ini_section(root / name, section)
        if found or ("pytest" in name and (root / name).is_file()):
            return found
    return {}


def _words(value: object) -> list[str]:
    try:
        return [*map(str, value)] if isinstance(value, list) else shlex.split(str(value or ""))
    except ValueError:
        return []


def _python_files(root: Path, skipped: Sequence[str]) -> Iterator[Path]:
    for parent, children, names in os.walk(root):
        if parent != str(root) and ("pyvenv.cfg" in names or "conda-meta" in children):
            children.clear()
            continue
        children[:] = sorted(c for c in children if not any(fnmatch.fnmatch(c, s) for s in skipped))
        yield from (Path(parent, n).relative_to(root) for n in sorted(names) if n.endswith(".py"))


def _lies_in(file: Path, pattern: str) -> bool:
    return any(fnmatch.fnmatch(str(each), str(Path(pattern))) for each in (file, *file.parents))


def _is_stray(root: Path, name: str) -> bool:
    is_submodule = os.path.lexists(root / name / ".git")
    return is_submodule or bool(_NOT_THE_SUITE.fullmatch(name.casefold()))
