"""The output folder: where each file lies, and which files are ours to delete."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from modtests_ci.claims import claim
from modtests_ci.namesakes import bears_mark, set_aside
from modtests_ci.records import formats
from modtests_ci.records.code_map import TRACES_FILE
from modtests_ci.records.journal import JOURNAL_FILE
from modtests_ci.records.plan import PLAN_FILE, Plan, write_plan
from modtests_ci.report.files import delete_reports
from modtests_ci.run.shard import LOG_FILE

SHARD_JUNIT = "junit.xml"

_SHARD_FILES = (PLAN_FILE, JOURNAL_FILE, SHARD_JUNIT, LOG_FILE, TRACES_FILE)
_JOURNAL_MARK = b'{"event":"started"'


@dataclass(frozen=True, slots=True)
class RunFolder:
    path: Path

    @property
    def plan(self) -> Path:
        return self.path / PLAN_FILE

    def shard(self, id: str) -> Path:
        return self.path / "shards" / id

    def records(self) -> list[Path]:
        """The plan and the journals, without whatever else may lie here."""
        journals = (folder / JOURNAL_FILE for folder in self._shard_folders())
        return [path for path in (self.plan, *journals) if path.exists()]

    @contextlib.contextmanager
    def take_over(self, shard: str | None = None) -> Iterator[None]:
        """Claims the folder or one shard, and deletes the reports: their verdict is an older run's.

        Its plan and journals stay until `begin`, so a run that cannot start loses nothing.
        """
        with claim(self.path, shard):
            with contextlib.suppress(FileNotFoundError):  # Another shard is deleting them too.
                delete_reports(self.path)
            for folder in [self.shard(shard)] if shard else self._shard_folders():
                _delete(folder, (SHARD_JUNIT,))
            yield

    def begin(self, plan: Plan, say: Callable[[str], None]) -> None:
        """Delete what an older run left, and nothing else."""
        self.path.mkdir(parents=True, exist_ok=True)
        set_aside(self.plan, formats.MARK, say)
        self.plan.unlink(missing_ok=True)
        delete_reports(self.path)
        for folder in self._shard_folders():
            _delete(folder, _SHARD_FILES)
            with contextlib.suppress(OSError):
                folder.rmdir()
        write_plan(plan, self.plan)

    def begin_shard(self, plan: Plan, id: str) -> None:
        """An empty folder but for the plan, by which it can never pass for a whole run."""
        folder = self.shard(id)
        folder.mkdir(parents=True, exist_ok=True)
        _delete(folder, _SHARD_FILES)
        write_plan(plan.copy_for(id), folder / PLAN_FILE)

    def _shard_folders(self) -> list[Path]:
        """Other programs have shards too, and results.jsonl is a common name."""
        return [
            folder
            for folder in sorted(self.path.glob("shards/*"))
            if bears_mark(folder / PLAN_FILE, formats.MARK)
            or bears_mark(folder / JOURNAL_FILE, _JOURNAL_MARK)
        ]


def _delete(folder: Path, names: tuple[str, ...]) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
