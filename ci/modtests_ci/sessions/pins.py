"""Which torch a project asks for, in its requirements and its lock file."""

import ast
import codecs
import configparser
import contextlib
import re
import shlex
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from modtests_ci.errors import UsageError
from modtests_ci.project import LOCKS, read_project, table
from modtests_ci.sessions.releases import DEFAULT_TORCH, RELEASES

_BUILDS = {"cpu": "cpu", "cuda": "cu", "rocm": "rocm", "xpu": "xpu"}
_FILE_OPTION = r"(?:-[rc]|--requirement|--constraint)"


def project_torch(arguments: Sequence[str], wheels: str | None) -> str:
    """`arguments` are those of `pip install`. A locked build is kept if it is of kind `wheels`."""
    named = [*_torch_among([*_declared(), *_required(arguments, Path(), set())])]
    wanted = named or [*_torch_among(_required(["-r", "requirements.txt"], Path(), set()))]
    return choose(SpecifierSet(",".join(wanted)), _locked(), wheels)


def choose(allowed: SpecifierSet, locked: Sequence[Version], wheels: str | None) -> str:
    """The locked version, or else the allowed one that is nearest to the default."""
    kind = _BUILDS.get(wheels or "")
    builds = {each for each in locked if kind and (each.local or "").startswith(kind)}
    # Among several builds, as of a project with an extra for each, the cards decide.
    candidates = [*builds] if len(builds) == 1 else []
    candidates += sorted((Version(each.public) for each in locked), reverse=True)

    default = Version(DEFAULT_TORCH)
    others = [Version(f"2.{minor}.0") for minor in range(max(RELEASES)[1] + 1)]
    for each in allowed:
        with contextlib.suppress(ValueError):
            others.append(Version(each.version.removesuffix(".*")))
    candidates += sorted(others, key=lambda v: (v != default, abs(v.minor - default.minor), v))
    for version in candidates:
        if allowed.contains(version, prereleases=True):
            return f"{version}.0" if re.fullmatch(r"\d+\.\d+", str(version)) else str(version)
    raise UsageError(
        f"The project requires torch{allowed}, and no known release fits. Mend its requirements, "
        "or give the version in MODTESTS_TORCH or in add_sessions(torch=...)."
    )


def find_lock(names: Sequence[str] = LOCKS) -> Path | None:
    """A member of a uv workspace has its lock file further up in the repository."""
    for name in names:
        if Path(name).is_file():
            return Path(name)
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (lock := folder / "uv.lock").is_file():
            members = table(read_project(lock), "manifest").get("members", ())
            name = table(read_project(Path("pyproject.toml")), "project").get("name", "")
            return lock if canonicalize_name(name) in members else None
    return None


def only_for_torch(lock: Mapping[str, Any]) -> list[str]:
    """torch, and the packages of a uv.lock that nothing else needs: gigabytes, for CUDA."""
    packages = lock.get("package", ())
    needs: dict[str, set[str]] = {each["name"]: set() for each in packages}
    for each in packages:
        tables = (each.get("optional-dependencies", {}), each.get("dev-dependencies", {}))
        lists = [each.get("dependencies", ()), *(some for t in tables for some in t.values())]
        needs[each["name"]].update(entry["name"] for some in lists for entry in some)

    def reach(start: set[str]) -> set[str]:
        while more := {name for each in start for name in needs.get(each, ())} - start - {"torch"}:
            start |= more
        return start

    below = reach({"torch"})
    return sorted(below - reach(needs.keys() - below))


def requirements_text(path: Path) -> str:
    """Empty if it cannot be read, which pip then says. PowerShell saves `pip freeze` as UTF-16."""
    try:
        data = path.read_bytes()
    except (OSError, ValueError):
        return ""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if wide else "utf-8-sig", "replace")


def _locked() -> list[Version]:
    lock = find_lock()
    document = read_project(lock) if lock else {}
    try:
        return [
            Version(each["version"])
            for each in document.get("package") or document.get("packages") or ()
            if each["name"].casefold() == "torch" and "version" in each and _is_for_here(each)
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot read torch's version in {lock} ({error}). Write the lock file anew, or give "
            "the version in MODTESTS_TORCH or in add_sessions(torch=...)."
        ) from None


def _is_for_here(package: Mapping[str, Any]) -> bool:
    """Each tool has its own key, and Poetry's may hold a marker for each group."""
    found = package.get("resolution-markers") or package.get("markers") or package.get("marker")
    markers = found.values() if isinstance(found, dict) else found
    return not markers or any(map(_holds, [markers] if isinstance(markers, str) else markers))


def _holds(marker: str) -> bool:
    """Which extras and groups are installed is not known here, so each counts as chosen."""
    chosen = r"""extra\s*[=!]=\s*["'][^"']*["']|["'][^"']*["'] in (?:extras|dependency_groups)"""
    return Marker(re.sub(chosen, "os_name != ''", marker)).evaluate()


def _torch_among(requirements: Sequence[str] | Iterator[str]) -> Iterator[str]:
    for text in requirements:
        with contextlib.suppress(ValueError):  # A path or an option, or else pip's to refuse.
            each = Requirement(text)
            if each.name.casefold() == "torch" and (not each.marker or each.marker.evaluate()):
                wheel = re.search(r"/torch-(\d[^-]*)-", urllib.parse.unquote(each.url or ""))
                if specifier := f"=={wheel[1]}" if wheel else str(each.specifier):
                    yield specifier


def _required(arguments: Sequence[str], folder: Path, seen: set[Path]) -> Iterator[str]:
    for before, word in zip(["", *arguments], arguments, strict=False):
        joined = re.fullmatch(rf"{_FILE_OPTION}=?(.+)", word)
        if joined or re.fullmatch(_FILE_OPTION, before):
            yield from _in_file(folder / (joined[1] if joined else word), seen)
        elif extras := re.fullmatch(r"(?:-e\s*|--editable=)?\./?\[(.*)\]", word):
            yield from _of_extras(extras[1].split(","), set())
        else:
            yield word


def _in_file(path: Path, seen: set[Path]) -> Iterator[str]:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    for line in re.sub(r"\\\r?\n", " ", requirements_text(path)).splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if line.startswith(("-", ".")):
            with contextlib.suppress(ValueError):
                yield from _required(shlex.split(line.replace("\\", "/")), path.parent, seen)
        else:
            yield re.split(r"\s--", line)[0]


def _of_extras(names: Sequence[str], seen: set[str]) -> Iterator[str]:
    """One extra may name others, as in `my-package[cpu,test]`."""
    project = read_project(Path("pyproject.toml"))
    own = canonicalize_name(table(project, "project").get("name", ""))
    asked = {canonicalize_name(name.strip()) for name in names} - seen
    for name, requirements in table(project, "project", "optional-dependencies").items():
        for text in requirements if canonicalize_name(name) in asked else ():
            package, bracket, rest = text.partition("[")
            if bracket and canonicalize_name(package.strip()) == own:
                yield from _of_extras(rest.partition("]")[0].split(","), seen | asked)
            yield text


def _declared() -> Iterator[str]:
    """The project's own dependencies, as far as they are written out."""
    yield from table(read_project(Path("pyproject.toml")), "project").get("dependencies", ())
    with contextlib.suppress(configparser.Error):
        settings = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
        settings.read_string(requirements_text(Path("setup.cfg")))
        yield from settings.get("options", "install_requires").splitlines()
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(requirements_text(Path("setup.py")))):
            if isinstance(node, ast.keyword) and node.arg == "install_requires":
                items = getattr(node.value, "elts", ())
                yield from (str(each.value) for each in items if isinstance(each, ast.Constant))
