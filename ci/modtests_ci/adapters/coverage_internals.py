"""What a worker and the controller need of pytest-cov and coverage.py."""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import pytest

from modtests_ci.project import installed_name, repository_root
from modtests_ci.records.coverage import Coverage, Measured


def _measuring(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)


def save_coverage(config: pytest.Config) -> None:
    """Puts what is measured so far out of a crash's reach. `save` would also walk the sources."""
    if controller := _measuring(config):
        controller.cov._collector.flush_data()


def take_threshold(config: pytest.Config) -> float:
    """`--cov-fail-under` or its like in a file, which pytest-cov then does not apply."""
    if not _measuring(config):
        return 0.0
    options = config.pluginmanager.getplugin("_cov").options
    threshold, options.cov_fail_under = options.cov_fail_under, None
    return float(threshold or 0)


def read_coverage(config: pytest.Config, threshold: float, scratch: Path) -> Coverage | None:
    """Once pytest-cov has combined the workers' data."""
    if not (controller := _measuring(config)):
        return None
    from coverage.exceptions import CoverageException

    report, measured, files = scratch / "coverage.json", {}, {}
    with contextlib.suppress(CoverageException):  # There is no data, as pytest-cov has said.
        controller.cov.json_report(outfile=str(report), ignore_errors=True)
        measured = json.loads(report.read_bytes())["files"]
    project = config.invocation_params.dir
    root = repository_root(project)
    for name, file in measured.items():
        size = file["summary"]["num_statements"] + file["summary"].get("num_branches", 0)
        path = Path(project, name)
        portable = installed_name(path.as_posix()) or _relative(path, project, root)
        items = _items(file, "missing"), _items(file, "executed")
        files[name if portable in files else portable] = Measured(size, *items, _digest(path))
    return Coverage(threshold, config.pluginmanager.getplugin("_cov").options.cov_precision, files)


def _relative(path: Path, project: Path, root: Path) -> str:
    return (Path(os.path.relpath(path, project)) if path.is_relative_to(root) else path).as_posix()


def _items(file: dict[str, Any], which: str) -> tuple[str, ...]:
    lines = sorted({*file[f"{which}_lines"]} - {0, *file["excluded_lines"]})
    branches = [f"{start}>{end}" for start, end in file.get(f"{which}_branches", ())]
    return (*map(str, lines), *branches)


def _digest(path: Path) -> str:
    """git may give a runner other line endings."""
    text = path.read_bytes() if path.is_file() else b""
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()[:12]
