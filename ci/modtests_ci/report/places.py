"""The file and line of the checkout at which a failure lies, whichever machine it happened on."""

import ast
import functools
import os
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from modtests_ci.project import installed_name, is_absolute, repository_root
from modtests_ci.records.finding import place_in
from modtests_ci.records.summary import Result

# A frame, as Python and as pytest write it. The latter's may have an E before it.
_FRAME = re.compile(
    r'^E? +File "(.+?)", line (\d{1,9})|^(\S.{0,500}?\.py):(\d{1,9}):(?: in \S+| [\w.]*)?\r?$',
    re.MULTILINE,
)
_OUTPUT = re.compile(r"^-{3,} Captured ", re.MULTILINE)
_STANDARD_LIBRARY = re.compile(r"/lib/python\d\.\d+t?/|/Lib/")
_NO_SOURCES = ("site-packages", "dist-packages", "node_modules", "build", "__pycache__")


class Place(NamedTuple):
    file: str
    """From the root of the repository."""
    line: int


class Checkout:
    def __init__(self, project: Path) -> None:
        """`project` is the folder that the tests were started in, which may lie below the root."""
        self._root = repository_root(project)
        self.folder = project.relative_to(self._root).as_posix()

    def place_of(self, test: Result) -> Place | None:
        """Where the error starts, if that is the project's code. Else its module, or the test."""
        attempt = test.last_failure
        lines = [line for lead in attempt.failures[:1] for line in (lead.line, lead.defined)]
        named = (self._place(*place) for place in map(place_in, lines) if place)
        found = next(filter(None, named), None) or self.place_in(attempt.message)
        return found or self._definition(test.id)

    def place_in(self, traceback: str) -> Place | None:
        """The innermost frame that is the project's."""
        return next(filter(None, (self._place(*frame) for frame in _frames(traceback))), None)

    def _place(self, path: str, line: str) -> Place | None:
        file = self._find(path)
        return Place(file, max(1, int(line))) if file else None

    def _find(self, path: str) -> str | None:
        path = path.replace("\\", "/")
        if installed := installed_name(path):
            return self._source_of(installed)
        if is_absolute(path):
            if _STANDARD_LIBRARY.search(path):
                return None
            # Another machine's checkout lies elsewhere.
            files = self._files.get(posixpath.basename(path), ())
            return max((each for each in files if path.endswith(f"/{each}")), key=len, default=None)
        here = posixpath.normpath(posixpath.join(self.folder, path))
        if not here.startswith("../") and os.path.isfile(self._root / here):  # noqa: PTH113
            return here
        return self._source_of(path)

    def _source_of(self, name: str) -> str | None:
        """`name` starts where an import would, as the path of an installed copy does."""
        found = [
            file
            for file in self._files.get(posixpath.basename(name), ())
            if f"/{file}".endswith(f"/{name}")
            and f"{file.removesuffix(name)}__init__.py" not in self._files.get("__init__.py", ())
        ]
        near = [file for file in found if file.startswith(f"{self.folder}/")] or found
        return near[0] if len(near) == 1 else None

    @functools.cached_property
    def _files(self) -> dict[str, set[str]]:
        """By their last names."""
        files = defaultdict(set)
        for parent, children, names in os.walk(self._root):
            children[:] = [each for each in children if each[0] != "." and each not in _NO_SOURCES]
            for name in (name for name in names if name.endswith(".py")):
                files[name].add(Path(parent, name).relative_to(self._root).as_posix())
        return dict(files)

    def _definition(self, test: str) -> Place | None:
        """As far as the file shows it: a test may be inherited, or made as the file is imported."""
        path, *names = test.partition("[")[0].split("::")
        if not (file := self._find(path)):
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                scope: ast.AST = ast.parse((self._root / file).read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            return Place(file, 1)
        for name in names:
            scope = next((each for each in ast.walk(scope) if _defines(each, name)), scope)
        return Place(file, getattr(scope, "lineno", 1))


def _frames(traceback: str) -> Iterator[tuple[str, str]]:
    """Innermost first, which is how faulthandler lists them already."""
    text = _OUTPUT.split(traceback, maxsplit=1)[0].rpartition("Current thread 0x")[2]
    frames = [(each[1] or each[3], each[2] or each[4]) for each in _FRAME.finditer(text)]
    return iter(frames) if "(most recent call first)" in text else reversed(frames)


def _defines(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    is_named = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
    return is_named and getattr(node, "name", "") == name
