"""What pytest has no public way to do."""

import pytest


def tear_down(session: pytest.Session, next_item: pytest.Item | None) -> None:
    """Ends the fixtures that `next_item` does not share; all of them for `None`."""
    session._setupstate.teardown_exact(next_item)


def skip_at_test(reason: str) -> BaseException:
    """A skip that is reported at the test, not where it is raised."""
    return pytest.skip.Exception(reason, _use_item_location=True)


def error_text(report: pytest.TestReport) -> str:
    """The error of a failed report, without its traceback where pytest keeps the two apart."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    if hasattr(report.longrepr, "reprlocation_lines"):
        return "DocTestFailure: an example did not give the output that it shows"
    return str(getattr(report.longrepr, "errorstring", None) or report.longreprtext)


def is_built_in(plugin: object) -> bool:
    return getattr(plugin, "__name__", type(plugin).__module__).startswith("_pytest.")


def keep_cache_unchanged(config: pytest.Config) -> None:
    """Stops the plugins that write what --last-failed and --new-first read."""
    for name in ("lfplugin", "nfplugin"):
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)
