"""What a repository's sessions must install: modtests from its source, and the project itself."""

import json
import re
import urllib.parse
import urllib.request
from collections.abc import Container
from pathlib import Path
from typing import Any

from modtests_ci.adopt import locks
from modtests_ci.errors import UsageError
from modtests_ci.project import table

TEST_NAMES = ("test", "tests", "testing", "dev")
TEST_REQUIREMENTS = ("requirements-{}.txt", "requirements_{}.txt", "requirements/{}.txt")


def to_url(source: str, root: Path) -> str:
    """A path or git URL, in any usual spelling, as the URL of `modtests @ URL`."""
    if source.startswith("file:"):
        return _path_url(urllib.request.url2pathname(urllib.parse.urlsplit(source).path), root)
    if scp := re.fullmatch(r"(\w+@[\w.-]+):(.+)", source):
        source = f"ssh://{scp[1]}/{scp[2]}"
    if "://" not in source:
        return _path_url(source, root)
    if re.search(r"://[^/@]*:(?!\$\{)[^/@]*@", source):
        raise UsageError(
            "The source holds a password, which would be committed with noxfile.py. "
            "Leave it to git's credential helper, or write ${TOKEN} for pip to fill in."
        )
    if not re.fullmatch(r"[\w+]+://[^\s\x00-\x1f]+", source):
        raise UsageError(f"{source!r} is not a URL that pip takes. Write a space as %20.")
    is_archive = urllib.parse.urlsplit(source).path.endswith((".whl", ".tar.gz", ".zip"))
    return source if is_archive or re.match(r"\w+\+", source) else f"git+{source}"


def is_portable(url: str) -> bool:
    return not url.startswith(("file:/", "git+file:"))


def session_arguments(root: Path, project: dict[str, Any]) -> str:
    """The arguments of `add_sessions` that install the repository and what its tests need."""
    extra = _for_tests(table(project, "project", "optional-dependencies"))[:1]
    groups = _for_tests(table(project, "dependency-groups"))[:1]
    if locks.uses_uv(root, project):
        first = f"uv=True, install={json.dumps(['--extra', *extra] if extra else [])}"
        rest = {"groups": groups, "install_for": locks.extras_by_backend(project)}
    else:
        first, rest = f"install={json.dumps(_for_pip(root, project, extra))}", {"groups": groups}
    return ", ".join([first, *(f"{key}={json.dumps(v)}" for key, v in rest.items() if v)])


def _for_pip(root: Path, project: dict[str, Any], extra: list[str]) -> list[str]:
    install = locks.unpackaged(project)
    if install is None:
        is_package = project.keys() & {"project", "build-system"} or (root / "setup.py").is_file()
        install = ["-e", f".[{extra[0]}]" if extra else "."] if is_package else []
    names = (pattern.format(name) for name in TEST_NAMES for pattern in TEST_REQUIREMENTS)
    for_tests = [name for name in names if (root / name).is_file()]
    for name in ["requirements.txt", *for_tests[:1]]:
        if (root / name).is_file():
            install += ["-r", name]
    groups = locks.private_groups(project)
    return install + [each for name in _for_tests(groups)[:1] for each in groups[name]]


def _for_tests(names: Container[str]) -> list[str]:
    return [name for name in TEST_NAMES if name in names]


def _path_url(source: str, root: Path) -> str:
    """Relative for a copy inside the repository, which every clone then has."""
    root = root.resolve()
    path = (root / Path(source).expanduser()).resolve()
    if not (path.is_file() or (path / "pyproject.toml").is_file()):
        raise UsageError(
            f"There is no modtests at {path}. Give --source its git URL, "
            "or the path of its checkout, wheel or sdist."
        )
    if path != root and path.is_relative_to(root):
        return f"file:{urllib.parse.quote(path.relative_to(root).as_posix())}"
    return path.as_uri()
