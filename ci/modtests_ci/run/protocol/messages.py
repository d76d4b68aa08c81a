"""What the processes of a shard tell each other."""

from collections import Counter

from msgspec import Struct

from modtests_ci.records.coverage import Coverage
from modtests_ci.records.journal import Attempt
from modtests_ci.records.plan import Axes

CONTROLLER = "controller"

LONGEST_MESSAGE = 50_000
"""Characters. The middle of a longer one is left out."""

OUT_OF_MEMORY = "out-of-memory"
"""The `Finding.cause` of a worker that the system has killed."""

SETTINGS_VARIABLE = "MODTESTS_SETTINGS"
"""Holds the first message for a process that is started as a new interpreter."""


class _Message(Struct, frozen=True, tag=True, array_like=True, gc=False):
    pass


# Between the supervisor and a fork server.


class ServerSettings(_Message, frozen=True):
    address: str
    scratch: str
    cold: bool
    preload: tuple[str, ...]
    name: str = ""


class Start(_Message, frozen=True):
    name: str
    address: str
    """Where the process reports first: the controller to the supervisor, a worker to xdist."""
    stack_file: str


class Kill(_Message, frozen=True):
    """End a process, if it still lives, and whatever it started. Its stack is written first."""

    name: str


class Exited(_Message, frozen=True):
    name: str
    status: int


# From the supervisor to a pytest process.


class Settings(_Message, frozen=True):
    """The answer to a pytest process's greeting."""

    arguments: list[str]
    workers: int
    timeout: float
    describe: bool
    """Whether `Found` is to hold more than ids."""
    replaying: bool
    append_coverage: bool
    one_of_many: bool
    """Whether the run has other shards, with which this one shares a coverage threshold."""
    map_folder: str = ""
    """Under `--map-code`, where to record what each test runs."""


class Assignment(_Message, frozen=True):
    test: str
    following: str | None
    """The likely next test, whose fixtures stay set up. `None`: there will be none."""
    seed: int
    mass_failure: bool


class Stop(_Message, frozen=True):
    last_failed: tuple[str, ...] | None = None
    """For the controller: the node ids that pytest's `--lf` is to pick from now on."""


class Lost(_Message, frozen=True):
    """For the controller's plugins: a test that took its worker with it."""

    test: str
    message: str


# From a pytest process to the supervisor, or to the planner.


class Listening(_Message, frozen=True):
    """The controller is ready for workers."""

    address: str
    ignored_options: list[str]
    last_failed: list[str]
    """What pytest's cache holds for `--lf`."""


ENDING = "ending its session"


class Busy(_Message, frozen=True):
    """Starts a new deadline, for work that belongs to no test."""

    doing: str | None
    """As in `importing tests/test_net.py`. `None`: on to the test that was given."""
    file: str | None = None
    """The file to leave out of later collections, should this work be fatal."""
    so_far: list[Attempt] | None = None
    """What the test that was given has come to, if it has begun; nothing before its teardown."""


class Test(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    id: str
    axes: Axes = {}
    group: str | None = None
    devices: int = 1
    small: bool = False
    exclusive: bool = False


class Found(_Message, frozen=True):
    """A collection. A worker now waits for its first test."""

    tests: list[Test]
    skipped_files: dict[str, str]
    """With the reason."""
    capture_files: tuple[str, ...] = ()
    """Opened now, they still hold a test's output after it has killed the worker."""
    preload: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    maxfail: int = 0
    durations: int | None = None
    """These two from the planner: pytest's own options, wherever they were given."""
    last_failed_only: bool = False
    """From a worker: `--lf` chose the plan's tests, so the others that it has are not to run."""

    def repeats(self) -> list[str]:
        """The error, if tests share an id."""
        return [
            f"There are {times} tests with the id {test}, and only one of them can be run and "
            "counted. Give each its own name, or name each path once."
            for test, times in Counter(test.id for test in self.tests).most_common(1)
            if times > 1
        ]


class Failing(_Message, frozen=True):
    """The test has failed. Sent at once, in case the process does not survive the teardown."""

    headline: str


class Executed(_Message, frozen=True):
    attempts: list[Attempt]
    """None for a test that this worker did not collect; several under pytest-rerunfailures."""
    lost: bool = False
    """The worker is dead, or beyond use."""
    setup_seconds: float = 0.0
    """After a failure: what a fresh worker would spend on class, module and session fixtures."""
    nodeid: str = ""


class SessionError(_Message, frozen=True):
    """A failure outside the tests."""

    message: str
    fatal: bool = False
    """No further test is to start."""
    file: str | None = None
    """What cannot be collected, if that is the failure."""


class Refused(_Message, frozen=True):
    """pytest's usage error."""

    message: str
    no_device: bool = False
    """It came as the session started, which is when a worker looks for its device."""


class Ended(_Message, frozen=True):
    """pytest has returned. A process that exits without saying so has crashed."""

    failed_by_hook: bool
    """A plugin or a session hook turned the exit status into a failure."""
    coverage: Coverage | None = None


Message = (
    Start
    | Kill
    | Exited
    | Settings
    | Assignment
    | Stop
    | Lost
    | Listening
    | Busy
    | Found
    | Failing
    | Executed
    | SessionError
    | Refused
    | Ended
)
