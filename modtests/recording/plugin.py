"""The pytest side of `modtests record`, which loads it with `-p`. Each process leaves one file."""

import contextlib
import os
import sys
from collections.abc import Generator
from pathlib import Path

import msgspec
import pytest

from modtests.recording.entries import SETTINGS_VARIABLE, Recording, Settings
from modtests_ci.saving import save


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Not earlier: a conftest.py may have to set variables before torch is imported."""
    plugins = session.config.pluginmanager
    if not plugins.has_plugin("dsession"):  # xdist's controller runs no test.
        settings = msgspec.json.decode(os.environ[SETTINGS_VARIABLE], type=Settings)
        plugins.register(_Recording(settings))


class _Recording:
    def __init__(self, settings: Settings) -> None:
        from modtests.recording.calls import Recorder
        from modtests.recording.watching import watching

        self._settings, self._error = settings, ""
        self._recorder = Recorder(settings.package, settings.max_elements, is_live=False)
        self._files: set[str] = set()
        self._file = Path(settings.folder, f"{os.getpid()}.json")
        self._file.touch()  # One that stays empty shows that its process died.
        self._watch = contextlib.ExitStack()
        self._watch.enter_context(watching(self._recorder))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        """The file that is to be replaced may no longer import."""
        if isinstance(collector, pytest.File):
            self._files.add(str(collector.path))
            if collector.path.resolve() == Path(self._settings.target):
                return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        """The cells of other suites would record the checks' own variations."""
        from modtests.collect import CellItem
        from modtests.recording.classes import missing

        self._error = missing(self._settings.package)
        left_out = [item for item in items if self._error or isinstance(item, CellItem)]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not (self._error or isinstance(item, CellItem))]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._recorder.begin(item.nodeid)
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        from modtests.recording.drafts import conclude

        self._watch.close()
        if self._error or exitstatus == pytest.ExitCode.INTERRUPTED:
            recording = Recording(error=self._error)
        else:
            recording, _ = conclude(self._recorder, self._test_modules())
        save([msgspec.json.encode(recording)], self._file, "Free some space.")

    def _test_modules(self) -> set[str]:
        """No other test file can rely on importing these."""
        return {"__main__"} | {
            name
            for name, module in list(sys.modules.items())
            if name.rpartition(".")[2] == "conftest"
            or getattr(module, "__dict__", {}).get("__file__") in self._files
        }
