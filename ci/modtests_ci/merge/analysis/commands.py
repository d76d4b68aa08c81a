"""The command that reproduces a test."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from modtests_ci.merge.inputs.uploads import PlannedRun, Upload
from modtests_ci.records.outcome import TROUBLED
from modtests_ci.records.summary import Result
from modtests_ci.text import short_id, writable


def with_commands(
    results: Sequence[Result], planned_runs: Sequence[PlannedRun], out: Path
) -> list[Result]:
    """`out` is where `modtests rerun` looks when it is not told."""
    uploads = {
        (planned.plan.variant, shard): upload
        for planned in planned_runs
        for shard, upload in planned.newest.items()
    }
    troubled = {result.id for result in results if result.outcome in TROUBLED}
    backends = Counter((each.id, each.variant) for each in results if each.id in troubled)
    several_variants = len({planned.plan.variant for planned in planned_runs}) > 1

    def completed(result: Result) -> Result:
        upload = uploads.get((result.variant, result.shard))
        if upload is None:
            return result
        words = ["modtests", "rerun", "--test", short_id(result.id), *_source(upload, out)]
        if backends[result.id, result.variant] > 1:
            words += ["--shard", result.shard]
        if several_variants:
            words += ["--variant", result.variant]
        return msgspec.structs.replace(result, command=shlex.join(words))

    return [completed(result) if result.outcome in TROUBLED else result for result in results]


def _source(upload: Upload, out: Path) -> list[str]:
    folder = upload.file.under or upload.file.path.parent
    if folder.is_absolute() and folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    return [] if folder == out else ["--from", writable(folder.as_posix())]
