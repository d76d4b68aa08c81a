"""The pytest entry point. A suite that does not use modtests sees only unused options."""

import itertools
import os
from collections.abc import Generator

import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.baseline.entries import Baseline
from modtests_ci.baseline.file import find_baseline, read_baseline
from modtests_ci.config import find_project
from modtests_ci.errors import UsageError
from modtests_ci.plugin import filters, hookspecs, options
from modtests_ci.plugin.identity import AXES_MARK, axes_of, id_of, seed_generators, seed_of
from modtests_ci.plugin.xfail import KnownFailures
from modtests_ci.records.filters import FILTERED_AXES
from modtests_ci.seeds import derive_seed

DEVICES_MARK = "mt_devices"
EXCLUSIVE_MARK = "mt_exclusive"

RUNS_NO_TEST = pytest.StashKey[bool]()
"""Set in `config.stash` by a process that only directs workers, and must not touch a device."""


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_options(parser)


def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    early = early_config.known_args_namespace
    if early.mt_backend and not early.pyargs:
        early.file_or_dir = _without_values(early.file_or_dir, args, early.mt_backend)
    if early.mt_seed is not None:
        # For what files draw when they are imported. A conftest.py that seeds has the last word.
        seed_generators(early_config, derive_seed(early.mt_seed, "collection"))


def _without_values(paths: list[str], args: list[str], backends: list[str]) -> list[str]:
    """Until a conftest.py has added `--device`, pytest takes the `cuda` after it for a path.

    It would then look for that conftest.py there, and not in `testpaths`.
    """
    devices = {*backends, *BUILT_IN, "lazy"}
    values = {
        word
        for option, word in itertools.pairwise(args)
        if option.startswith("--") and "=" not in option
        if word in devices or not os.path.exists(word.partition("::")[0])  # noqa: PTH110
    }
    return [path for path in paths if path not in values]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    """pytest-randomly would draw a seed of its own, so that planner and workers disagree."""
    option = config.option
    if option.mt_seed is not None and getattr(option, "randomly_seed", None) == "default":
        option.randomly_seed = option.mt_seed


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{AXES_MARK}(module, check, device, dtype, mode): a test's place in the matrix"
    )
    config.addinivalue_line(
        "markers", f"{DEVICES_MARK}(count): the test needs this many devices, or is skipped"
    )
    config.addinivalue_line("markers", f"{EXCLUSIVE_MARK}: in a run, it has its device to itself")
    if config.option.mt_seed is not None:
        config.pluginmanager.register(_Seeding())
    path = find_project(config.invocation_params.dir)
    is_configured = path and b"tool.modtests" in path.read_bytes()
    entries, baseline = options.project(config).xfail if is_configured else (), _baseline(config)
    if entries or baseline:
        named = options.requested_backends(config)
        backend = named[0].name if named else "cpu"
        config.pluginmanager.register(KnownFailures(entries, baseline, backend))


def _baseline(config: pytest.Config) -> Baseline | None:
    """pytest's `--runxfail` shows what it covers."""
    try:
        entries = read_baseline(find_baseline(config.invocation_params.dir))
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    return Baseline(entries) if entries and not config.getoption("runxfail", False) else None


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    backends = options.requested_backends(config)
    if config.option.collectonly or config.stash.get(RUNS_NO_TEST, False):
        return
    for backend in backends:
        try:
            config.hook.pytest_modtests_require(backend=backend)
        except UsageError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector: pytest.Collector) -> pytest.CollectReport | None:
    """Does not import the files that killed or hung a collection, so that the others can run."""
    fatal = collector.config.option.mt_leave_out
    if (
        fatal
        and isinstance(collector, pytest.File | pytest.Directory)
        and id_of(collector) in fatal
    ):
        return pytest.CollectReport(collector.nodeid, "passed", None, [])
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    given = {axis: config.getoption(f"mt_{axis}") for axis in FILTERED_AXES}
    patterns = {axis: names for axis, names in given.items() if names}
    if not patterns:
        return
    try:
        kept = filters.select([axes_of(item) for item in items], patterns)
    except UsageError as error:
        if not session.testsfailed:
            raise pytest.UsageError(str(error)) from None
        kept = [False] * len(items)  # The name may well be in the file that failed to import.
    config.hook.pytest_deselected(items=[i for i, k in zip(items, kept, strict=True) if not k])
    items[:] = [item for item, keep in zip(items, kept, strict=True) if keep]


def pytest_runtest_setup(item: pytest.Item) -> None:
    needed = devices_needed(item)
    if needed < 2:
        return
    config = item.config
    named = options.requested_backends(config)
    name = axes_of(item).get("device") or (named[0].name if named else "cpu")
    backend = options.project(config).find_backend(name)
    count = config.hook.pytest_modtests_device_count(backend=backend) or 1
    if count < needed:
        pytest.skip(f"needs {needed} {backend.name} devices, and has {count}")


def devices_needed(item: pytest.Item) -> int:
    mark = item.get_closest_marker(DEVICES_MARK)
    return 1 if mark is None else int(mark.args[0] if mark.args else mark.kwargs.get("count", 2))


class _Seeding:
    """Seeds before the fixtures, so that a test's own fixture that seeds has the last word."""

    def __init__(self) -> None:
        self._seeds = [0]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._seeds = [seed_of(item)]
        seed_generators(item.config, self._seeds[0])

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        """A shared fixture draws the same whichever test comes first, and so does that test."""
        if isinstance(request.node, pytest.Item):
            return (yield)
        place = "" if request.scope == "session" else id_of(request.node)
        key = f"{place}:{request.fixturename}:{getattr(request, 'param_index', 0)}"
        self._seeds.append(derive_seed(request.config.option.mt_seed, key))
        seed_generators(request.config, self._seeds[-1])
        try:
            return (yield)
        finally:
            self._seeds.pop()
            seed_generators(request.config, self._seeds[-1])
