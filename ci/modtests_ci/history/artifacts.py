"""Brings a history up to date from the records that other runs left as GitHub's artifacts.

The API finds artifacts only by their whole name, and one workflow run may hold several records.
So each record has a name of its own, and its run also uploads a flag, which has the same name in
every run and is replaced whenever the run gains a record.

The report action runs this as `python -m modtests_ci.history.artifacts HISTORY OWN_RECORDS`.
"""

import datetime
import io
import os
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from modtests_ci.errors import UsageError
from modtests_ci.history import exchange, store
from modtests_ci.text import inert, one_line
from modtests_ci.wording import plural

PAGE = 100
PAGES, RUNS = 5, 100
"""For a job whose history is saved. A run takes two of the token's 1,000 requests an hour."""
RUNS_IN_PASSING = 10
"""For any other job, which would fetch the same runs anew each time."""
RECORDS_OF_A_RUN, MAX_BYTES = 20, 2**26
SECONDS = 300


class Origin(Struct, frozen=True):
    """GitHub says this of the run, and nothing that ran in it can."""

    id: int
    repository_id: int
    head_repository_id: int | None = None
    head_branch: str | None = None

    @property
    def is_fork(self) -> bool:
        return self.head_repository_id != self.repository_id


class Artifact(Struct, frozen=True):
    id: int
    name: str
    size_in_bytes: int
    expired: bool
    workflow_run: Origin | None = None


class _Listing(Struct):
    artifacts: list[Artifact]


def catch_up(history: Path, environ: Mapping[str, str], today: datetime.date) -> Iterator[str]:
    """Yields what went wrong. A run that could not be fetched is left for the next job."""
    name, is_saved = environ["HISTORY_NAME"], environ["KEEP_HISTORY"] == "true"
    api = f"repos/{environ['GITHUB_REPOSITORY']}/actions"
    flags = [*_listed(f"{api}/artifacts", PAGES if is_saved else 1, f"name={name}+runs")]
    with store.reading(history) as opened:
        known = {id for (id,) in opened.database.execute("SELECT flag FROM fetched")}
    new = [(f.id, f.workflow_run) for f in flags if f.workflow_run and f.id not in known]
    # Forks come last, so that no number of them can starve the repository's own runs.
    new.sort(key=lambda each: (each[1].is_fork, -each[0]))
    deadline, added = time.monotonic() + SECONDS, 0
    for flag, run in new[: RUNS if is_saved else RUNS_IN_PASSING]:
        if time.monotonic() > deadline:
            break
        with tempfile.TemporaryDirectory(prefix=f"run-{run.id}-") as folder:
            found = _listed(f"{api}/runs/{run.id}/artifacts", 1 if run.is_fork else 10 * PAGES)
            records = [each for each in found if each.name.startswith(f"{name}+record-")]
            for each in records[:RECORDS_OF_A_RUN]:
                if not _download(api, each, Path(folder)) and not run.is_fork:
                    yield f"A record of run {run.id} is damaged or too large, and was left out."
            is_default = run.head_branch == environ["DEFAULT_BRANCH"]
            branch = None if is_default and not run.is_fork else run.head_branch or ""
            files = sorted(Path(folder).iterdir())
            done = exchange.absorb(history, files, today, branch=branch, untrusted=run.is_fork)
        added += done.added
        yield from () if run.is_fork else done.faults
        with store.writing(history) as opened:
            opened.database.execute("REPLACE INTO fetched VALUES (?)", (flag,))
            opened.database.execute(
                "DELETE FROM fetched WHERE flag NOT IN "
                "(SELECT flag FROM fetched ORDER BY flag DESC LIMIT ?)",
                (2 * PAGES * PAGE,),
            )
    print(f"Added {plural(added, 'run')} to the history from other jobs' records.")


def _listed(path: str, pages: int, *fields: str) -> Iterator[Artifact]:
    for page in range(1, pages + 1):
        query = [f"--raw-field={each}" for each in (*fields, f"per_page={PAGE}", f"page={page}")]
        try:
            found = msgspec.json.decode(_ask(path, *query), type=_Listing).artifacts
        except msgspec.DecodeError as error:
            raise UsageError(f"GitHub's list of artifacts cannot be read: {error}.") from None
        yield from (each for each in found if not each.expired)
        if len(found) < PAGE:
            return


def _download(api: str, artifact: Artifact, folder: Path) -> bool:
    """No name or size in the archive is believed."""
    if artifact.size_in_bytes > MAX_BYTES:
        return False
    try:
        with zipfile.ZipFile(io.BytesIO(_ask(f"{api}/artifacts/{artifact.id}/zip"))) as archive:
            files = [each for each in archive.infolist() if not each.is_dir()]
            room = MAX_BYTES
            for number, each in enumerate(files[:RECORDS_OF_A_RUN]):
                with archive.open(each) as opened:
                    room -= (folder / f"{artifact.id}-{number}").write_bytes(opened.read(room))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
        return False
    return True


def _ask(path: str, *options: str) -> bytes:
    command = ["gh", "api", path, "--method=GET", *options]
    try:
        return subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    except subprocess.CalledProcessError as error:
        said = error.stderr.decode(errors="replace").strip()
        raise UsageError(f"GitHub refused {path}: {said}. The job needs `actions: read`.") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"GitHub did not answer for {path}.") from None
    except OSError:
        raise UsageError("This runner has no `gh`. Install GitHub's command line on it.") from None


def main(history: Path, own: Path, environ: Mapping[str, str]) -> None:
    """No fault here fails the report, whose verdict does not rest on the history."""
    today, faults = datetime.date.today(), []
    try:
        if own.is_dir():  # Of this run's earlier attempts.
            faults += exchange.absorb(history, [own], today).faults
        for fault in catch_up(history, environ, today):
            faults.append(fault)
    except UsageError as error:
        faults.append(f"{error} A later job fetches the records that this one could not.")
    for fault in faults[-5:]:
        text = inert(one_line(fault)).replace("%", "%25")
        print(f"::warning title=The history may lack runs::{text}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), os.environ)
