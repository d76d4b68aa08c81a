"""plan.json: every test of a run, and the shard that owes its result."""

import zlib
from pathlib import Path

import msgspec
from msgspec import Struct

from modtests_ci.errors import UsageError, suggest
from modtests_ci.records.formats import decode

PLAN_FILE = "plan.json"
AXES = ("module", "check", "device", "dtype", "mode")


FAILURE_BUDGET = 40
"""When more tests than this have failed, retries stop and a failure no longer retires a worker."""

Axes = dict[str, str]

_SMALL, _LISTED = 500, 4


class Revision(Struct, frozen=True):
    """Which code ran."""

    commit: str = ""
    """Empty when unknown."""
    changes: str = ""
    """A digest of what is not committed; empty for a clean tree."""
    branch: str = ""
    on_default_branch: bool = False


class Selection(Struct, frozen=True):
    """Which tests pytest is asked for."""

    pytest_args: tuple[str, ...] = ()
    builtin: bool = False
    modules: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    slow: bool = False
    left_out: tuple[str, ...] = ()
    """Files whose import killed or hung the planner. Each is one of `Plan.errors`."""


class Setup(Struct, frozen=True, omit_defaults=True):
    """What a backend's table said when the plan was made."""

    device: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str | None] = {}
    """`None` stands for a value that may be a secret."""


class Shard(Struct, frozen=True):
    id: str
    backend: str
    tests: tuple[str, ...]
    """In the order of collection. May be empty."""
    seconds: float
    """The expected time from its first test to its last, on the planned workers."""
    estimates: tuple[float, ...] = ()
    """The expected seconds of each test; empty without history."""
    axes: dict[str, Axes] = {}
    """By test id, for the tests that have any."""
    unlisted: int = 0
    """How many tests it has, if this copy of the plan does not list them."""
    small: bool = False
    """Whether all its tests need so little of a device that several workers may share one."""
    reasons: tuple[int, ...] = ()
    """Why each test was chosen, as an index into `Choice.reasons`."""


class Choice(Struct, frozen=True):
    """What `--changed-since` made of one backend's tests. It has no shard if none was chosen."""

    ref: str
    tests: int
    """How many there were to choose from."""
    is_part: bool = False
    share: float | None = None
    """The chosen tests' part of the expected time, if the history has durations."""
    everything: str = ""
    """Why all were chosen, if for one reason."""
    reasons: tuple[str, ...] = ()
    spared: tuple[str, ...] = ()
    """Those left out. A shard's copy of the plan does not list them."""
    runners: tuple[str, ...] = ()
    """As `MapHeading.runners`. A shard with other packages than those spares no test."""
    used_device: bool = True
    """Whether a chosen test used the backend's device when it was mapped."""


class Conditions(Struct, frozen=True):
    """What decides how tests behave, beside the repository's files, as the planner finds it."""

    arguments: tuple[str, ...]
    options: dict[str, str]
    packages: dict[str, str]
    variables: dict[str, str]
    """A short digest of each value, most of them under a digest of the name."""
    watched: list[str] = []
    """In a map: the names that count, be they set or not."""


class PlanError(Struct, frozen=True):
    """A failure during collection. It fails the run; the tests that were found still run."""

    backend: str
    message: str
    file: str | None = None
    """What cannot be collected, if it is one file, folder or class."""


class Plan(Struct, frozen=True):
    format: int
    id: str
    """A digest of what is planned: equal on all machines that plan the same."""
    shards: tuple[Shard, ...]
    selection: Selection = Selection()
    seed: int = 0
    variant: str = ""
    retries: int = 2
    timeout: float = 300.0
    revision: Revision = Revision()
    errors: tuple[PlanError, ...] = ()
    preload: tuple[str, ...] = ()
    """Modules that the suite imports, and that workers may inherit from a common parent."""
    filters: tuple[str, ...] = ()
    """What kept tests out, as in `-k conv`, whether it was typed or configured."""
    backend_filters: dict[str, tuple[str, ...]] = {}
    """The same for each backend. The first release recorded neither, whatever it left out."""
    untested_backends: tuple[str, ...] = ()
    """Those that the project configures, and this plan does not have."""
    maxfail: int = 0
    """A shard stops after so many tests have failed for good; never for 0."""
    durations: int | None = None
    """pytest's `--durations`: how many of the slowest tests to list; all for 0."""
    failure_budget: int = FAILURE_BUDGET
    """For each shard; none for 0."""
    require_device: bool = False
    """A backend on whose device no test was seen to work makes the run incomplete."""
    setups: dict[str, Setup] = {}
    """By backend."""
    choices: dict[str, Choice] = {}
    """By backend, under `--changed-since`."""
    conditions: dict[str, Conditions] = {}
    """By backend, under `--map-code`."""
    own_maxfail: dict[str, int] = {}
    """In place of `maxfail`, for a backend whose `args` set one. Its failures count apart."""

    @property
    def origin(self) -> str:
        """The id of the plan that a chain of reruns began with."""
        return self.id.partition("+")[0]

    def shard(self, id: str) -> Shard:
        for shard in self.shards:
            if shard.id == id.casefold():
                return shard
        ids = [shard.id for shard in self.shards]
        raise UsageError(f"The plan has no shard {id!r}. {suggest(id, ids)}")

    def setup(self, backend: str) -> Setup:
        return self.setups.get(backend, Setup())

    def maxfail_of(self, backend: str) -> int:
        return self.own_maxfail.get(backend, self.maxfail)

    def spares(self, backend: str) -> bool:
        """Whether `--changed-since` has left out some of its tests."""
        return backend in self.choices and self.choices[backend].is_part

    def copy_for(self, id: str) -> "Plan":
        """What that shard's folder carries. Of a large plan it lists only the next few shards'
        tests beside its own, which is enough to name those of a shard that is lost."""
        choices = {name: msgspec.structs.replace(c, spared=()) for name, c in self.choices.items()}
        if sum(len(shard.tests) for shard in self.shards) <= _SMALL:
            return msgspec.structs.replace(self, choices=choices)
        own = self.shards.index(self.shard(id))
        shards = (
            shard
            if (place - own) % len(self.shards) < _LISTED
            else Shard(shard.id, shard.backend, (), shard.seconds, unlisted=len(shard.tests))
            for place, shard in enumerate(self.shards)
        )
        return msgspec.structs.replace(self, shards=tuple(shards), choices=choices)

    def adopter(self, test: str, backend: str) -> Shard:
        """The one shard that runs a test which the runners collect and the planner did not."""
        shards = [shard for shard in self.shards if shard.backend == backend]
        return shards[zlib.crc32(test.encode()) % len(shards)]


def is_cell(axes: Axes) -> bool:
    """Whether the test has a place among the modules and dtypes."""
    return "module" in axes and "dtype" in axes


def read_plan(path: Path) -> Plan:
    try:
        return decode(path.read_bytes(), Plan, path)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path}: {error.strerror}. `modtests plan` writes it; "
            "--out names its folder."
        ) from None


def write_plan(plan: Plan, path: Path) -> None:
    path.write_bytes(msgspec.json.encode(plan))
