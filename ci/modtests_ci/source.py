"""Where this copy of modtests came from, so that other environments can install the same one."""

import importlib.metadata
import json
from pathlib import Path

from modtests_ci.errors import UsageError


def checkout() -> Path | None:
    """The repository that this file lies in; None when it is installed from a package."""
    parent = Path(__file__).resolve().parents[1]
    in_checkout = parent.name == "ci" and (parent.parent / "pyproject.toml").is_file()
    return parent.parent if in_checkout else None


def source_url() -> str:
    """A URL for `modtests @ URL`. The bare name would fetch whatever an index holds under it."""
    if root := checkout():
        return root.as_uri()
    recorded = importlib.metadata.distribution("modtests").read_text("direct_url.json")
    if recorded is None:
        raise UsageError(
            "This modtests does not record where it was installed from. "
            "Install it from a path or a git URL, as in `pip install path/to/modtests`."
        )
    origin = json.loads(recorded)
    url: str = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return url


def fingerprint() -> str:
    """Text that changes when an environment that installed `source_url` is out of date."""
    if root := checkout():
        return (root / "pyproject.toml").read_text(encoding="utf-8")
    return importlib.metadata.distribution("modtests").read_text("RECORD") or ""
