"""The files of a repository, as git and the disk have them."""

import functools
import hashlib
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from modtests_ci.namesakes import bears_mark
from modtests_ci.records.code_map import UNKNOWN, Edit, Tree
from modtests_ci.records.formats import MARK
from modtests_ci.records.plan import PLAN_FILE
from modtests_ci.records.summary import SUMMARY_FILE
from modtests_ci.revision import git, git_text
from modtests_ci.text import escaped

_LITTER = re.compile(
    r"(^|/)(__pycache__|\.modtests|\.hypothesis|\.nox|\.tox|\.\w+_cache|[^/]+\.egg-info"
    r"|build/(lib|bdist|temp)[^/]*)/"
    r"|(^|/)(\.coverage(\.[^/]+)?|coverage\.(xml|json|lcov)|\.running-[^/]+|\.DS_Store)$"
)


@dataclass(frozen=True)
class Checkout:
    root: Path
    ours: tuple[Path, ...] = ()
    """The results folder and the history, which are no part of the project."""

    @classmethod
    def around(cls, folder: Path, ours: Iterable[Path] = ()) -> "Checkout | None":
        """`None` without git, outside a repository, and before its first commit."""
        root = folder / git_text(folder, "rev-parse", "--show-cdup")
        found = cls(root.resolve(), tuple(each.resolve() for each in ours))
        return found if found.commit("HEAD") else None

    def commit(self, ref: str) -> str:
        """Empty if this clone lacks it."""
        name = f"{ref}^{{commit}}"
        return git_text(self.root, "rev-parse", "--verify", "--quiet", "--end-of-options", name)

    def fork_point(self, commit: str) -> str:
        """Where this branch left that commit's, or the commit itself if the clone cannot tell."""
        return git_text(self.root, "merge-base", commit, "HEAD") or commit

    def is_shallow(self) -> bool:
        return git_text(self.root, "rev-parse", "--is-shallow-repository") == "true"

    def files(self) -> list[str]:
        return [*(self._listed("ls-files", "-z") or ()), *self._untracked()]

    def tree(self) -> Tree:
        commit = self.commit("HEAD")
        paths = self.differing(Tree(commit))
        if paths is None:
            return Tree("")
        return Tree(commit, {escaped(path): self._edit(path) for path in paths})

    def differing(self, tree: Tree) -> set[str] | None:
        """The files that are not as in `tree`. `None` if git cannot compare with its commit."""
        options = "-z", "--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none"
        tracked = self._listed("diff", *options, "--end-of-options", tree.commit, "--")
        if tracked is None:
            return None
        same = {
            path
            for path, edit in tree.edits.items()
            if edit.digest != UNKNOWN and edit.digest == self._edit(path).digest
        }
        paths = {*tracked, *self._untracked(), *tree.edits} - same
        return {path for path in paths if self.root / path not in self.ours}

    def now(self, path: str) -> bytes | None:
        try:
            return (self.root / path).read_bytes()
        except OSError:
            return None

    def then(self, tree: Tree, paths: Collection[str]) -> dict[str, bytes | None]:
        """What they held in `tree`: `None` if absent, and a null byte, which is no Python, if that
        is unknown."""
        asked = [path for path in paths if path not in tree.edits and path.isprintable()]
        names = b"".join(os.fsencode(f"{tree.commit}:{path}\n") for path in asked)
        answers, at = git(self.root, "cat-file", "--batch", input=names) or b"", 0
        found: dict[str, bytes | None] = dict.fromkeys(paths, b"\0")
        for path in asked if answers else ():
            end = answers.index(b"\n", at) + 1
            size = answers[at:end].split()[-1]
            found[path] = answers[end : end + int(size)] if size.isdigit() else None
            at = end + int(size) + 1 if size.isdigit() else end
        for path in tree.edits.keys() & paths:
            edit = tree.edits[path]
            if not edit.digest or edit.source is not None:
                found[path] = edit.source
        return found

    def _edit(self, path: str) -> Edit:
        file = self.root / path
        try:
            if file.is_symlink():
                return Edit(hashlib.sha256(os.fsencode(file.readlink())).hexdigest())
            if path.endswith(".py"):
                source = file.read_bytes()
                return Edit(hashlib.sha256(source).hexdigest(), source)
            with file.open("rb") as stream:
                return Edit(hashlib.file_digest(stream, "sha256").hexdigest())
        except (FileNotFoundError, NotADirectoryError):
            return Edit("")
        except OSError:  # As for a submodule.
            return Edit(UNKNOWN)

    def _untracked(self) -> list[str]:
        """Without what runs and installs leave behind."""

        @functools.cache
        def is_litter(folder: PurePosixPath) -> bool:
            if not folder.name:
                return False
            place = self.root / folder
            is_results = (bears_mark(place / n, MARK) for n in (PLAN_FILE, SUMMARY_FILE))
            is_other = place in self.ours or os.path.lexists(place / "pyvenv.cfg")
            return is_litter(folder.parent) or is_other or any(is_results)

        return [
            path
            for path in self._listed("ls-files", "-z", "--others", "--exclude-standard") or ()
            if not _LITTER.search(path) and not is_litter(PurePosixPath(path).parent)
        ]

    def _listed(self, *command: str) -> list[str] | None:
        output = git(self.root, *command)
        return None if output is None else os.fsdecode(output).split("\0")[:-1]


def common_tree(trees: Collection[Tree]) -> Tree:
    """Of several machines, or moments. What they disagree on counts as changed ever after."""
    commits = {tree.commit for tree in trees}
    paths = {path for tree in trees for path in tree.edits}
    agreed = {}
    for path in sorted(paths):
        edit, *others = {tree.edits.get(path) for tree in trees}
        agreed[path] = Edit(UNKNOWN) if others or edit is None else edit
    return Tree(commits.pop() if len(commits) == 1 else "", agreed)
