"""Tells which node of the map a piece of running code, or an opened file, stands for."""

import os
from collections import defaultdict
from collections.abc import Iterable
from io import FileIO  # These by name, since a test may mock `open` or those of `os.path`.
from os.path import isabs, islink, realpath
from types import CodeType
from typing import NamedTuple

from modtests_ci.adapters.telltales import COMPILING, DELEGATING
from modtests_ci.impact import nodes
from modtests_ci.impact.keepers import keepers
from modtests_ci.impact.syntax import parse


class Spot(NamedTuple):
    node: str
    holder: str = ""
    """The node that needs all that runs beneath this code: for a file's import, or a keeper."""


class Sight:
    def __init__(self, root: str, files: Iterable[str]) -> None:
        self._root = root
        self._namesakes: defaultdict[str, list[str]] = defaultdict(list)
        for path in files:
            self._namesakes[path.rpartition("/")[2]].append(path)
        self._paths: dict[str, str | None] = {}
        self._keepers: dict[str, set[str]] = {}
        self.spots: dict[str, dict[str, Spot | None]] = {}
        """By file name and qualified name. Code objects are slow to hash."""

    def spot(self, code: CodeType) -> Spot | None:
        file, name = code.co_filename, code.co_qualname
        try:
            return self.spots[file][name]
        except KeyError:
            pass
        try:
            return self.spots.setdefault(file, {}).setdefault(name, self._find(file, name))
        except Exception:  # As near the limit of recursion. It must not reach the test.
            return Spot(nodes.PROCESS)

    def path(self, file: str) -> str | None:
        """Within the repository, if it is a file of the project or an installed copy of one."""
        if not isabs(file):  # noqa: PTH117
            return self._locate(file)
        if file not in self._paths:
            self._paths[file] = self._locate(file)
        return self._paths[file]

    def inside(self, file: str) -> str | None:
        """Any file or folder, as a path within the repository."""
        real = realpath(file) + os.sep
        top = self._root.rstrip(os.sep) + os.sep
        return real[len(top) : -1].replace(os.sep, "/") if real.startswith(top) else None

    def _locate(self, file: str) -> str | None:
        parts = file.replace(os.sep, "/").split("/")
        if parts[-1] not in self._namesakes and not islink(file):  # noqa: PTH114
            return None
        inside = self.inside(file) or ""
        if inside in self._namesakes.get(inside.rpartition("/")[2], ()):
            return inside
        ending = "/" + "/".join(parts[-1 if parts[-2:][0].endswith("-packages") else -2 :])
        likely = [
            path for path in self._namesakes.get(parts[-1], ()) if f"/{path}".endswith(ending)
        ]
        same = [path for path in likely if _read(f"{self._root}/{path}") == _read(file)]
        return same[0] if len(same) == 1 else None

    def _find(self, file: str, name: str) -> Spot | None:
        if (path := self.path(file)) is None:
            file = file.replace(os.sep, "/")
            for node, table in (nodes.COMPILER, COMPILING), (nodes.PROCESS, DELEGATING):
                if any(file.endswith(end) and name.startswith(table[end]) for end in table):
                    return Spot(node)
            return None
        node = nodes.function(path, name)
        if name == nodes.IMPORT:
            return Spot(node, path)
        if path not in self._keepers:
            tree = parse(_read(f"{self._root}/{path}"))
            self._keepers[path] = set(keepers(tree)) if tree else set()
        if name in self._keepers[path]:
            return Spot(nodes.keeper(path, name), nodes.keeper(path, name))
        return Spot(node)


def _read(file: str) -> bytes:
    try:
        with FileIO(file) as stream:
            return stream.readall()
    except OSError:
        return b""
