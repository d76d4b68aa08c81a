"""What pytest has no public way to do."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pytest
from _pytest.threadexception import collect_thread_exception, thread_exceptions
from _pytest.unraisableexception import collect_unraisable, unraisable_exceptions

_LAST_FAILED = "cache/lastfailed"


def tear_down(session: pytest.Session, next_item: pytest.Item | None) -> None:
    """Ends the fixtures that `next_item` does not share; all of them for `None`."""
    session._setupstate.teardown_exact(next_item)


def around_shared_teardowns(context: Callable[[str], AbstractContextManager[None]]) -> None:
    """From now on, what ends with a class, module, package or session does so in a context.

    That is given its name, as in `the module fixture 'db' of test_a.py`.
    """
    finish, addfinalizer = pytest.FixtureDef.finish, pytest.Collector.addfinalizer

    def finish_within(self: pytest.FixtureDef[Any], request: Any) -> None:
        if self.cached_result is None or isinstance(request.node, pytest.Item):
            return finish(self, request)
        with context(shared_fixture_name(self, request)), _own_warnings(request.config):
            return finish(self, request)

    def add_within(self: pytest.Collector, fin: Callable[[], object]) -> None:
        def finalize() -> None:
            with (
                context(f"the finalizer of {self.nodeid or 'the session'}"),
                _own_warnings(self.config),
            ):
                fin()

        of_fixture = isinstance(fin, functools.partial) and "request" in fin.keywords
        addfinalizer(self, fin if of_fixture else finalize)

    pytest.FixtureDef.finish = finish_within  # type: ignore[method-assign]
    pytest.Collector.addfinalizer = add_within  # type: ignore[method-assign,assignment]


def shared_fixture_name(fixture: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> str:
    where = "" if isinstance(request.node, pytest.Session) else f" of {request.node.nodeid}"
    return f"the {fixture.scope} fixture {fixture.argname!r}{where}"


def fixtures_asked_for(item: pytest.Item) -> list[str]:
    """Until its teardown has ended, with those that it got by `getfixturevalue`."""
    return list(getattr(getattr(item, "_request", None) or item, "fixturenames", ()))


@contextmanager
def _own_warnings(config: pytest.Config) -> Iterator[None]:
    """Warns at once of errors in `__del__` and in threads, which pytest would pin on a test."""
    queues = (
        (config.stash.get(unraisable_exceptions, None), collect_unraisable),
        (config.stash.get(thread_exceptions, None), collect_thread_exception),
    )
    empty = [warn for queue, warn in queues if queue is not None and not queue]
    yield
    for warn in empty:
        warn(config)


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


def take_last_failed(config: pytest.Config) -> list[str]:
    """The node ids that `--lf` picks. pytest itself then writes neither them nor `--nf`'s."""
    for name in ("lfplugin", "nfplugin"):
        if config.pluginmanager.has_plugin(name):
            config.pluginmanager.unregister(name=name)
    return list(config.cache.get(_LAST_FAILED, {})) if hasattr(config, "cache") else []


def set_last_failed(config: pytest.Config, nodeids: Iterable[str]) -> None:
    if hasattr(config, "cache"):
        config.cache.set(_LAST_FAILED, dict.fromkeys(nodeids, True))
