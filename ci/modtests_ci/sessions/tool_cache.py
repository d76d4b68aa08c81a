"""The folder that outlasts a job on a self-hosted runner, whose workspace each checkout cleans."""

import contextlib
import os
import platform
import shutil
import time
from pathlib import Path

UNUSED_DAYS = 30


def tool_cache() -> Path | None:
    """None on GitHub's own runners, which last one job, and where it cannot be written."""
    root = os.environ.get("RUNNER_TOOL_CACHE")
    if not root or os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted":
        return None
    # Containers share it with their host, and may have another C library and another user.
    user = str(os.getuid()) if hasattr(os, "getuid") else ""
    parts = ("modtests", platform.machine(), "".join(platform.libc_ver()), user)
    folder = Path(root, "-".join(filter(None, parts))).absolute()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def drop_unused_builds(folder: Path) -> None:
    """Each takes gigabytes, and nobody looks at a runner's disk. A use renews a build's time."""
    for build in folder.glob("torch-*"):
        with contextlib.suppress(OSError):
            if time.time() - build.stat().st_mtime > UNUSED_DAYS * 86_400:
                # Renamed first, so that half of one is never taken for a whole one.
                shutil.rmtree(build.rename(folder / f"torch-dropped-{os.getpid()}"))
