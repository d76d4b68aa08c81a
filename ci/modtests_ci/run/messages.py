"""What the processes of a shard tell each other."""

from msgspec import Struct

from modtests_ci.records.journal import AttemptOutcome
from modtests_ci.records.plan import Axes

CONTROLLER = "controller"


class _Message(Struct, frozen=True, tag=True, array_like=True, gc=False):
    pass


# Between the supervisor and a launcher.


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


class Brief(_Message, frozen=True):
    """The answer to a pytest process's greeting."""

    arguments: list[str]
    workers: int
    timeout: float
    describe: bool
    """Whether `Found` is to hold more than ids."""
    replaying: bool
    resuming: bool


class Run(_Message, frozen=True):
    test: str
    following: str | None
    """The likely next test, whose fixtures stay set up. `None`: there will be none."""
    seed: int
    retire_on_failure: bool
    mass_failure: bool


class Stop(_Message, frozen=True):
    pass


class Lost(_Message, frozen=True):
    """For the controller's plugins: a test that took its worker with it."""

    test: str
    message: str


# From a pytest process to the supervisor.


class Listening(_Message, frozen=True):
    """The controller is ready for workers."""

    address: str
    ignored_options: list[str]


class Busy(_Message, frozen=True):
    """Starts a new deadline, for work that belongs to no test."""

    doing: str | None
    """As in `importing tests/test_net.py`. `None`: on to the test that was given."""
    file: str | None = None
    """The file to leave out of later collections, should this work be fatal."""


class Found(_Message, frozen=True):
    """A worker's collection. It now waits for its first test."""

    tests: list[str]
    axes: dict[str, Axes]
    groups: dict[str, str]
    devices_needed: dict[str, int]
    skipped_files: dict[str, str]
    """With the reason."""
    capture_files: list[str]
    """Opened now, they still hold a test's output after it has killed the worker."""


class Failing(_Message, frozen=True):
    """The test has failed. Sent at once, in case the process does not survive the teardown."""

    headline: str


class Result(_Message, frozen=True):
    attempts: list[tuple[AttemptOutcome, str]]
    """None for a test that this worker did not collect; several under pytest-rerunfailures."""
    retiring: bool = False


class Trouble(_Message, frozen=True):
    """A failure outside the tests."""

    message: str
    fatal: bool = False
    """No further test is to start."""


class Refused(_Message, frozen=True):
    """pytest's usage error."""

    message: str


class Ended(_Message, frozen=True):
    """pytest has returned. A process that exits without saying so has crashed."""

    failed_by_hook: bool
    """A plugin or a session hook turned the exit status into a failure."""


Message = (
    Start
    | Kill
    | Exited
    | Brief
    | Run
    | Stop
    | Lost
    | Listening
    | Busy
    | Found
    | Failing
    | Result
    | Trouble
    | Refused
    | Ended
)
