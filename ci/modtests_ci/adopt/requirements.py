"""What a repository's sessions must install: modtests from its source, and the project itself."""

import ast
import json
import re
import urllib.parse
import urllib.request
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

from modtests_ci.adopt import locks
from modtests_ci.adopt.reading import ini_section, parsed, source_of
from modtests_ci.errors import UsageError
from modtests_ci.project import table
from modtests_ci.wording import listed

TEST_NAMES = ("test", "tests", "testing", "dev")
TEST_REQUIREMENTS = (
    *("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "{}_requirements.txt"),
    *("requirements/{}.txt", "requirements/_{}.txt", "{}/requirements.txt"),
)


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
    extra, groups = _extra(root, project), _group(project)
    if locks.uses_uv(root, project):
        first = f"uv=True, install={json.dumps(['--extra', *extra] if extra else [])}"
        rest = {"groups": groups, "install_for": locks.extras_by_backend(project)}
    else:
        first, rest = f"install={json.dumps(_for_pip(root, project, extra))}", {"groups": groups}
    return ", ".join([first, *(f"{key}={json.dumps(v)}" for key, v in rest.items() if v)])


def describe_needs(root: Path, project: dict[str, Any]) -> str:
    """Where the tests' own requirements were found, so that a miss is seen before CI fails."""
    groups, files = _group(project), []
    if not locks.uses_uv(root, project):
        groups, files = groups + _for_tests(locks.private_groups(project)), _file(root)
    places = [
        *(f"the extra {name}" for name in _extra(root, project)),
        *(f"the group {name}" for name in groups),
        *files,
    ]
    if places:
        return f"the tests' requirements in {listed(places)}"
    return "no requirements for the tests. If they have any, name them in noxfile.py"


def _for_pip(root: Path, project: dict[str, Any], extra: list[str]) -> list[str]:
    install = locks.unpackaged(project)
    if install is None:
        is_package = project.keys() & {"project", "build-system"} or (root / "setup.py").is_file()
        install = ["-e", f".[{extra[0]}]" if extra else "."] if is_package else []
    for name in ["requirements.txt", *_file(root)]:
        if (root / name).is_file():
            install += ["-r", name]
    groups = locks.private_groups(project)
    return install + [each for name in _for_tests(groups) for each in groups[name]]


def _extra(root: Path, project: dict[str, Any]) -> list[str]:
    names = {
        *table(project, "project", "optional-dependencies"),
        *table(project, "tool", "setuptools", "dynamic", "optional-dependencies"),
        *table(project, "tool", "poetry", "extras"),
        *_extras_of_setuptools(root),
    }
    return _for_tests(names)


def _extras_of_setuptools(root: Path) -> Iterator[str]:
    """In setup.py, the keys that are written out: in the call, or in the variable that it names."""
    yield from ini_section(root / "setup.cfg", "options.extras_require")
    nodes = [*ast.walk(parsed(source_of(root / "setup.py")))]
    given = [n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "extras_require"]
    variables = {each.id for each in given if isinstance(each, ast.Name)}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if name in variables:
                given.append(value)
            case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Store()) if name in variables:
                yield str(key)
    for value in given:
        match value:
            case ast.Dict(keys):
                yield from (str(key.value) for key in keys if isinstance(key, ast.Constant))
            case ast.Call(ast.Name("dict"), keywords=keywords):
                yield from (str(each.arg) for each in keywords)


def _group(project: dict[str, Any]) -> list[str]:
    return _for_tests(table(project, "dependency-groups"))


def _file(root: Path) -> list[str]:
    names = (pattern.format(name) for name in TEST_NAMES for pattern in TEST_REQUIREMENTS)
    return [name for name in names if (root / name).is_file()][:1]


def _for_tests(names: Container[str]) -> list[str]:
    """The best of them, if any."""
    return [name for name in TEST_NAMES if name in names][:1]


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
