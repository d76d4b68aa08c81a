"""A project's lock file, and how its sessions then install what the tests need."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from modtests_ci.project import LOCKS, read_project, repository_root, table
from modtests_ci.wording import listed

_EXTRAS = {"cpu": "cpu", "sim": "cpu", "cuda": r"cu(da)?-?\d*|gpu", "rocm": r"rocm.*", "xpu": "xpu"}


def lock_of(root: Path, project: dict[str, Any]) -> Path | None:
    """Its own, or that of the uv workspace of which it is a member."""
    if own := next((root / name for name in LOCKS if (root / name).is_file()), None):
        return own
    name = canonicalize_name(str(table(project, "project").get("name")))
    above = (
        each / "uv.lock" for each in root.parents if each.is_relative_to(repository_root(root))
    )
    return next(
        (f for f in above if name in table(read_project(f), "manifest").get("members", ())), None
    )


def uses_uv(root: Path, project: dict[str, Any]) -> bool:
    lock = lock_of(root, project)
    return lock is not None and lock.name == "uv.lock"


def extras_by_backend(project: dict[str, Any]) -> dict[str, list[str]]:
    """A uv project picks its build of torch by an extra, such as `cpu` or `cu128`."""
    extras = table(project, "project", "optional-dependencies")
    fitting = {name: [e for e in extras if re.fullmatch(_EXTRAS[name], e)] for name in _EXTRAS}
    return {name: ["--extra", found[0]] for name, found in fitting.items() if found}


def private_groups(project: dict[str, Any]) -> dict[str, list[str]]:
    """Poetry's and PDM's own groups of requirements, which pip does not know."""
    poetry = table(project, "tool", "poetry")
    groups = {"dev": table(poetry, "dev-dependencies")}
    groups |= {
        name: table(poetry, "group", name, "dependencies") for name in table(poetry, "group")
    }
    found = {name: [*_on_an_index(group)] for name, group in groups.items()}
    for name, group in table(project, "tool", "pdm", "dev-dependencies").items():
        found[name] = [each for each in map(str, group) if not each.startswith("-")]
    return {name: group for name, group in found.items() if group}


def unpackaged(project: dict[str, Any]) -> list[str] | None:
    """The requirements of a Poetry project that cannot be installed itself; else `None`."""
    poetry = table(project, "tool", "poetry")
    if poetry.get("package-mode") is not False:
        return None
    standard = table(project, "project").get("dependencies", ())
    return [*map(str, standard), *_on_an_index(table(poetry, "dependencies"))]


def _on_an_index(group: dict[str, Any]) -> Iterator[str]:
    """By name alone, since pip does not read Poetry's versions."""
    for name, wanted in group.items():
        is_elsewhere = isinstance(wanted, dict) and wanted.keys() & {"path", "git", "url"}
        if name != "python" and not is_elsewhere:
            yield name


def describe_lock(lock: Path) -> str:
    document = read_project(lock)
    packages = document.get("package") or document.get("packages")
    versions = {
        str(each["version"]).partition("+")[0]
        for each in (packages if isinstance(packages, list) else ())
        if isinstance(each, dict) and each.get("name") == "torch" and "version" in each
    }
    found = lock.name + (f" with torch {listed(sorted(versions))}" if versions else "")
    if lock.name == "uv.lock":
        return f"{found}. The sessions install with `uv sync`"
    return f"{found}. The sessions install with pip, and take only torch's version from it"
