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
    site, arguments = Path(python.site_packages), [*_modtests(), *packages]
    # Path.is_file would raise for an argument that is no possible file name.
    files = filter(os.path.isfile, (*PROJECT_FILES, *packages))
    contents = [Path(file).read_bytes().hex() for file in files]
    stamp = (
        site / f"modtests-{digest(source.fingerprint(), *borrowed, *arguments, *contents)}.stamp"
    )
    if stamp.exists():
        return
    links = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in borrowed)
    (site / "modtests-borrowed.pth").write_text(links, encoding="ascii")
    pip = (python.path, "-m", "pip")
    for old in site.glob("modtests-*.stamp"):
        # pip keeps an installed version, even when the source now holds other code.
        if session.run_install(*pip, "uninstall", "--yes", "modtests", silent=True) is not None:
            old.unlink()
    # Under `nox -R` nothing is run, and the answer is None.
    if session.run_install(*pip, "install", *arguments, env=env, silent=True) is not None:
        stamp.touch()


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


def _modtests() -> list[str]:
    """The source that the noxfile's script block names, or else the one that this code has."""
    noxfile = Path("noxfile.py")
    if noxfile.is_file() and b"# /// script" in noxfile.read_bytes():
        for requirement in nox.project.load_toml(noxfile).get("dependencies", ()):
            if re.match(r"modtests\s*@", requirement):
                return [requirement]
    root = source.checkout()
    return ["-e", str(root)] if root else [f"modtests @ {source.source_url()}"]
