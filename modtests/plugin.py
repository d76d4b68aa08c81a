"""The torch side of the pytest plugin. It imports torch only for a test that needs a device."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Callable, Generator
from pathlib import Path

import pytest

from modtests.devices.presence import INSTALL_TORCH, DeviceAbsent, count_devices, has_torch, load
from modtests_ci.backends import BUILT_IN, Backend
from modtests_ci.plugin.hookspecs import Meter
from modtests_ci.plugin.identity import SMALL, axes_of
from modtests_ci.plugin.options import requested_backends

pytest_plugins = ["modtests.devices.hooks"]

SUITES = Path(__file__).with_name("suites")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("modtests").addoption(
        "--mt-builtin",
        action="store_true",
        help="Run the built-in suites, which cover torch.nn. They count as a path given to "
        "pytest, so your own tests run too only if you name their path.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_KeptSimulation(config))
    if config.option.mt_builtin:
        _add_suites(config)
    if _is_told_of_sim(config):
        _simulate(config.add_cleanup)


def _is_told_of_sim(config: pytest.Config) -> bool:
    """Whether a suite may choose the simulated device by itself, at any time from its import on."""
    is_named = any(re.search(r"(^|=)lazy(:\d)?$", word) for word in config.invocation_params.args)
    backends = requested_backends(config) if config.option.mt_backend else []
    return any(each.device == "sim" and (is_named or each.args or each.env) for each in backends)


def _simulate(at_the_end: Callable[[Callable[[], None]], object]) -> None:
    with contextlib.suppress(DeviceAbsent):  # Whatever needs the device will say so itself.
        load(BUILT_IN["sim"])
        from modtests.devices.sim import simulate

        simulation = contextlib.ExitStack()
        simulation.enter_context(simulate())
        at_the_end(simulation.close)


def _add_suites(config: pytest.Config) -> None:
    if not has_torch():
        raise pytest.UsageError(f"The built-in suites need torch. {INSTALL_TORCH}")
    # As with any path argument, `testpaths` and the current folder then no longer apply.
    given = config.args if config.args_source is config.ArgsSource.ARGS else []
    config.args = list(dict.fromkeys([*given, str(SUITES)]))
    config.args_source = config.ArgsSource.ARGS
    config.addinivalue_line("python_files", "modtests/suites/test_*.py")
    # oneDNN keeps a kernel for each of the last 1,024 shapes: 300 MB, and the sizes never recur.
    for cache in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(cache, "64")


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    """torch and the built-in cells last for the whole run: do not search them for garbage.

    Those searches would take a third of the time to collect.
    """
    if not (session.config.option.mt_builtin and gc.isenabled()):
        return (yield)
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_pycollect_makeitem(
    collector: pytest.Module | pytest.Class, name: str, obj: object
) -> list[pytest.Item] | None:
    collect = sys.modules.get("modtests.collect")  # Only a file that has a suite imports it.
    if collect and isinstance(obj, collect.Suite) and collector.funcnamefilter(name):
        items: list[pytest.Item] = obj.items(collector, name)
        return items
    return None


def pytest_itemcollected(item: pytest.Item) -> None:
    """Cells are small, except that under `--mt-slow` a huge tensor takes all the free memory."""
    collect = sys.modules.get("modtests.collect")
    if (collect and isinstance(item, collect.CellItem)) or item.path.parent == SUITES:
        item.stash[SMALL] = not item.config.option.mt_slow


class _KeptSimulation:
    """Keeps one simulation open from one sim cell to the next, and for no other test.

    Setting it up takes longer than most cells, and a failure's report and the debugger can show
    a simulated tensor only while it lasts.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._open: contextlib.ExitStack | None = None
        config.add_cleanup(self._close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if axes_of(item).get("device") != "sim":
            self._close()
        elif self._open is None and "torch" in sys.modules:
            self._open = contextlib.ExitStack()
            _simulate(self._open.callback)

    def _close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None


def pytest_modtests_require(backend: Backend) -> None:
    count_devices(backend)


def pytest_modtests_device_count(backend: Backend) -> int:
    try:
        return count_devices(backend)
    except DeviceAbsent as absence:  # A cuda cell under plain pytest, on a machine without a GPU.
        pytest.skip(str(absence))


def pytest_modtests_meter(backend: Backend) -> Meter | None:
    if backend.device == "cpu":
        return None
    try:
        from modtests.devices.meters import meter_for
    except (ImportError, AttributeError):  # A suite of the user's own may be on an older torch.
        return None
    return meter_for(backend)


def pytest_modtests_seed(seed: int) -> None:
    """`torch.manual_seed` formats a stack trace for each kind of accelerator that is not in use.

    That takes as long as most cells do, so only the kind that this build has is seeded.
    """
    if not (torch := sys.modules.get("torch")):
        return
    torch.default_generator.manual_seed(seed)
    if simulated := sys.modules.get("modtests.devices.sim.generators"):
        simulated.manual_seed_all(seed)
    try:
        kind = getattr(torch.accelerator.current_accelerator(), "type", None)
    except (AttributeError, RuntimeError):  # A suite of the user's own may be on an older torch.
        kind = "unknown"
    if kind == "cuda":
        torch.cuda.manual_seed_all(seed)
    elif kind:
        torch.manual_seed(seed)


def pytest_modtests_synchronize(backend: Backend) -> None:
    runtime = getattr(sys.modules.get("torch"), backend.device, None)
    if synchronize := getattr(runtime, "synchronize", None):
        synchronize()


def pytest_modtests_avoid_native_threads() -> None:
    """Autograd has a thread for each accelerator, in which it calls hooks and `backward`."""
    if autograd := sys.modules.get("torch.autograd"):
        autograd.set_multithreading_enabled(False)
