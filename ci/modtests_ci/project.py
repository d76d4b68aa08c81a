"""A project's pyproject.toml and paths. Standard library only: a noxfile needs it at once."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from modtests_ci.errors import UsageError

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")


def read_project(path: Path) -> dict[str, Any]:
    """The whole document; an absent file is an empty one."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Save it as valid TOML in UTF-8.") from None


def table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The table under `keys`, or an empty one."""
    for depth, key in enumerate(keys, start=1):
        document = document.get(key, {})
        if not isinstance(document, dict):
            name = ".".join(keys[:depth])
            raise UsageError(f"In pyproject.toml, {name} must be a table, written [{name}].")
    return document


def repository_root(folder: Path) -> Path:
    """In a container without git, GitHub's checkout leaves no .git to go by."""
    above = (folder, *folder.parents)
    workspace = os.environ.get("GITHUB_WORKSPACE")
    known = [each for each in above if workspace and each == Path(workspace).resolve()]
    return next(
        (each for each in (*known, *above) if (each / ".git").exists()), (*known, folder)[0]
    )


def installed_name(path: str) -> str:
    """What follows site-packages in a path with forward slashes; empty for any other."""
    match = re.search(r".*\b(?:site|dist)-packages/(.+)", path)
    return match[1] if match else ""


def is_absolute(path: str) -> bool:
    """Of a path with forward slashes, which may be another system's."""
    return re.match(r"/|[a-zA-Z]:/", path) is not None
