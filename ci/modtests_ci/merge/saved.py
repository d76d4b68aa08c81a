"""The summary of an earlier run, from whatever is left of it."""

import contextlib
from pathlib import Path

from msgspec.structs import replace

from modtests_ci.config import Config
from modtests_ci.errors import UsageError
from modtests_ci.merge.inputs.extents import extent_of
from modtests_ci.merge.pipeline import merge
from modtests_ci.records.changes import Extent, Setting
from modtests_ci.records.formats import NewerFormat, decode
from modtests_ci.records.plan import PLAN_FILE, Plan, read_plan
from modtests_ci.records.summary import SUMMARY_FILE, Summary
from modtests_ci.text import clip
from modtests_ci.wording import listed


def read_saved(path: Path, config: Config) -> tuple[Summary, list[str]]:
    """With what had to be done without. Nothing is written, and no history is consulted.

    A CI's report has no journals, its shards have no summary, and a download may add a folder.
    """
    is_summary = path.suffix.casefold() == ".json" and path.name != PLAN_FILE and not path.is_dir()
    file, caveats = path if is_summary else path / SUMMARY_FILE, []
    if file.is_file():
        try:
            return _read_summary(file), []
        except UsageError as error:
            if is_summary or isinstance(error, NewerFormat):
                raise
            caveats.append(f"{error} The results beside it were read instead.")
    summary = merge([path], config=config)
    if summary.settings:
        return summary, caveats
    if caveats and (junit := path / "junit.xml").is_file():
        return read_saved(junit, config)[0], caveats
    nested = [] if caveats else sorted(path.glob(f"**/{SUMMARY_FILE}"))
    if len(nested) == 1:
        return read_saved(nested[0].parent, config)
    if nested:
        folders = listed([str(each.parent) for each in nested])
        raise UsageError(f"{path} holds several reports. Name one of {folders}.")
    cause = f"{file} is damaged." if caveats else summary.errors[0].message.partition("\n")[0]
    raise UsageError(f"{path} holds no results. {clip(cause, 500)}")


def _read_summary(file: Path) -> Summary:
    try:
        summary = decode(file.read_bytes(), Summary, file)
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Copy it again.") from None
    if summary.settings:
        return summary
    plan = None
    with contextlib.suppress(UsageError):
        plan = read_plan(file.with_name(PLAN_FILE))
    targets = dict.fromkeys((test.backend, test.variant) for test in summary.tests)
    return replace(summary, settings=tuple(_setting(summary, plan, *each) for each in targets))


def _setting(summary: Summary, plan: Plan | None, backend: str, variant: str) -> Setting:
    """For a summary of the first release, which has none."""
    shards = [each for each in summary.shards if (each.backend, each.variant) == (backend, variant)]
    machines = [each.environment for each in shards]
    torch = ", ".join(sorted({each.torch for each in machines} - {""}))
    devices = tuple(sorted({name for each in machines for name in each.devices}))
    if plan and shards and plan.variant == variant:
        extent = extent_of(plan, backend, alone=bool(summary.scope))
    else:
        lost = any(not error.shard for error in summary.errors)
        extent = Extent("" if shards else "junit", partial=bool(summary.scope), lost=lost)
    return Setting(backend, variant, summary.revision, torch, devices, extent)
