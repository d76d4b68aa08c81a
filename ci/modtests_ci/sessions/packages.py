"""Installing modtests and other packages with pip, only when something has changed."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import nox

from modtests_ci import source
from modtests_ci.sessions.interpreter import Python
from modtests_ci.sessions.pins import requirements_text

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


def install(
    session: nox.Session,
    python: Python,
    packages: Sequence[str],
    *,
    borrowed: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> None:
    """`borrowed` are other site-packages folders, which `python` and its pip then see as well."""
    site, arguments = Path(python.site_packages), [*modtests_requirement(), *packages]
    # Path.is_file would raise for an argument that is no possible file name.
    files = filter(os.path.isfile, (*PROJECT_FILES, *packages))
    contents = [Path(file).read_bytes().hex() for file in files]
    state = digest(source.fingerprint(), *borrowed, *arguments, *contents)
    stamp = site / f"modtests-{state}.stamp"
    if stamp.exists():
        return
    borrow(python, borrowed)
    uninstall = (python.path, "-m", "pip", "uninstall", "--yes", "modtests")
    for old in site.glob("modtests-*.stamp"):
        # pip keeps an installed version, even when the source now holds other code.
        if session.run_install(*uninstall, silent=True) is not None:
            old.unlink()
    # One file with hashes makes pip demand them of all else in its command, which a folder lacks.
    for at in reversed(range(1, len(arguments))):
        is_file = arguments[at - 1 : at] in (["-r"], ["--requirement"])
        if is_file and re.search(r"^[^#\n]*--hash", requirements_text(Path(arguments[at])), re.M):
            indexes = [each for each in packages if each.startswith("--extra-index-url=")]
            pip_install(session, python.path, ["-r", arguments[at], *indexes], env or {})
            del arguments[at - 1 : at + 1]
    if pip_install(session, python.path, arguments, env or {}):
        stamp.touch()


def borrow(python: Python, folders: Sequence[str]) -> None:
    links = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in folders)
    Path(python.site_packages, "modtests-borrowed.pth").write_text(links, encoding="ascii")


def pip_install(
    session: nox.Session,
    python: str,
    arguments: Sequence[str],
    env: Mapping[str, str],
    *,
    silent: bool = True,
) -> bool:
    """False under `nox -R`, where nothing is run."""
    # Compiling all of torch takes longer than unpacking it, and Python compiles what it imports.
    lazily = [] if os.environ.get("PYTHONDONTWRITEBYTECODE") else ["--no-compile"]
    command = (python, "-m", "pip", "install", *lazily, *arguments)
    return session.run_install(*command, env=env, silent=silent) is not None


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def modtests_requirement() -> list[str]:
    """The source that the noxfile's script block names, or else the one that this code has."""
    noxfile = Path("noxfile.py")
    if noxfile.is_file() and b"# /// script" in noxfile.read_bytes():
        for requirement in nox.project.load_toml(noxfile).get("dependencies", ()):
            if re.match(r"modtests\s*@", requirement):
                return [requirement]
    root = source.checkout()
    return ["-e", str(root)] if root else [f"modtests @ {source.source_url()}"]
