"""What a worker and the controller need of pytest-cov and coverage.py."""

import json
from pathlib import Path
from typing import Any

import pytest

from modtests_ci.records.journal import Coverage


def _measuring(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)


def save_coverage(config: pytest.Config) -> None:
    """Puts what is measured so far out of a crash's reach. `save` would also walk the sources."""
    if controller := _measuring(config):
        controller.cov._collector.flush_data()


def take_threshold(config: pytest.Config) -> float | None:
    """`--cov-fail-under` or its like in a file, which pytest-cov then does not apply."""
    if not _measuring(config):
        return None
    options = config.pluginmanager.getplugin("_cov").options
    threshold, options.cov_fail_under = options.cov_fail_under, None
    return float(threshold) if threshold else None


def read_coverage(config: pytest.Config, threshold: float, scratch: Path) -> Coverage:
    """Once pytest-cov has combined the workers' data."""
    from coverage.exceptions import NoDataError

    report, files = scratch / "coverage.json", {}
    try:
        _measuring(config).cov.json_report(outfile=str(report), ignore_errors=True)
        measured = json.loads(report.read_bytes())["files"]
    except NoDataError:
        measured = {}
    for name, file in measured.items():
        size = file["summary"]["num_statements"] + file["summary"].get("num_branches", 0)
        branches = [f"{start}>{end}" for start, end in file.get("missing_branches", ())]
        files[Path(name).as_posix()] = size, (*map(str, file["missing_lines"]), *branches)
    return Coverage(threshold, config.pluginmanager.getplugin("_cov").options.cov_precision, files)
