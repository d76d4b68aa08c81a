"""The command that reproduces a test."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from modtests_ci.merge.findings import writable
from modtests_ci.merge.outcomes import TROUBLED
from modtests_ci.merge.uploads import Lane, Upload
from modtests_ci.records.summary import Result


def with_commands(results: Sequence[Result], lanes: Iterable[Lane], out: Path) -> list[Result]:
    """`out` is where `modtests rerun` looks when it is not told."""
    uploads = {
        (lane.plan.variant, shard): upload
        for lane in lanes
        for shard, upload in lane.newest.items()
    }
    troubled = {result.id for result in results if result.outcome in TROUBLED}
    namesakes = defaultdict(list)
    for result in results:
        if result.id in troubled:
            namesakes[result.id].append(result)

    def completed(result: Result) -> Result:
        upload = uploads.get((result.variant, result.shard))
        if upload is None:
            return result
        command = _command(result, upload, namesakes[result.id], out)
        return msgspec.structs.replace(result, command=command)

    return [completed(result) if result.outcome in TROUBLED else result for result in results]


def _command(result: Result, upload: Upload, namesakes: Sequence[Result], out: Path) -> str:
    # Variants share their shard ids, so only the folder tells them apart.
    one_variant = all(other.variant == result.variant for other in namesakes)
    folder = (one_variant and upload.found.under) or upload.found.path.parent
    words = ["modtests", "rerun", "--test", result.id]
    if folder.is_absolute() and folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())
    if folder != out:
        words += ["--from", writable(folder.as_posix())]
    if len(namesakes) > 1:
        words += ["--shard", result.shard]
    return shlex.join(words)
