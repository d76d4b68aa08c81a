"""The pytest hooks behind `matrix`, `only_on` and `not_on`.

They load in every pytest run, so whatever needs torch is imported where it is used.
"""

import contextlib
import unittest
from collections.abc import Generator
from typing import Any

import pytest

from modtests.devices.presence import DeviceAbsent, is_present
from modtests.devices.selection import backends_for
from modtests_ci.adapters.pytest_internals import skip_at_test
from modtests_ci.backends import Backend, abilities
from modtests_ci.errors import UsageError
from modtests_ci.plugin.identity import AXES_MARK, axes_of, seed_of, seed_test
from modtests_ci.plugin.options import project, requested_backends

MATRIX_MARK = "mt_matrix"
ONLY_ON_MARK = "mt_only_on"
NOT_ON_MARK = "mt_not_on"
NEEDS_MARK = "mt_needs"

_BACKEND = pytest.StashKey[Backend]()
_IN_USE = pytest.StashKey[contextlib.ExitStack]()


def pytest_configure(config: pytest.Config) -> None:
    for mark in (MATRIX_MARK, ONLY_ON_MARK, NOT_ON_MARK):
        config.addinivalue_line("markers", f"{mark}: set by modtests.{mark.removeprefix('mt_')}")
    config.addinivalue_line("markers", f"{NEEDS_MARK}(*names): no cell where a backend lacks one")


@pytest.hookimpl(wrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, None, None]:
    mark = metafunc.definition.get_closest_marker(MATRIX_MARK)
    if mark is None:
        return (yield)
    wanted = metafunc.fixturenames
    values = {"device": {each.name: each.name for each in backends_for(metafunc.config)}}
    if mark.kwargs["dtypes"] and ("dtype" in wanted or mark in metafunc.definition.own_markers):
        values["dtype"] = mark.kwargs["dtypes"]
    if "device" not in wanted:
        wanted.append("device")
    for name, choices in values.items():
        _refuse_second_source(metafunc.definition, name)
        metafunc.parametrize(name, list(choices.values()), ids=list(choices))
    # Hidden from a suite's own hook or fixture of that name, which would parametrize them again.
    wanted[:] = [name for name in wanted if name not in values]
    try:
        return (yield)
    finally:
        wanted.extend(values)


def _refuse_second_source(test: pytest.Function, name: str) -> None:
    for mark in test.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        if name in (names.replace(",", " ").split() if isinstance(names, str) else names):
            raise pytest.Collector.CollectError(
                f"{test.name} gets `{name}` from both modtests.matrix and parametrize. Drop one."
            )


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem() -> Generator[None, Any, Any]:
    made = yield
    if isinstance(made, list):
        return [each for each in made if _place(each)]
    return made


def _place(test: pytest.Function) -> bool:
    """Give a cell its axes. False for one that does not apply, and is not to exist."""
    mark = test.get_closest_marker(MATRIX_MARK)
    if mark is None or not hasattr(test, "callspec"):
        return True
    import torch

    from modtests.devices.dtypes import dtype_name
    from modtests.devices.gaps import has_dtype

    backend = test.stash[_BACKEND] = _find(test, str(test.callspec.params["device"]))
    if backend.lacks & _needs(test):
        return False
    axes = {**mark.kwargs["axes"], **axes_of(test), "device": backend.name}
    if isinstance(dtype := test.callspec.params.get("dtype"), torch.dtype):
        if not has_dtype(backend, dtype):
            return False
        axes["dtype"] = dtype_name(dtype)
    test.add_marker(getattr(pytest.mark, AXES_MARK)(**axes), append=False)
    return all(backend in _named(test, each) for each in test.iter_markers(ONLY_ON_MARK))


def pytest_runtest_setup(item: pytest.Item) -> None:
    _skip_if_kept_out(item)
    if _BACKEND not in item.stash:
        _refuse_unittest(item)
        return
    from modtests.devices import activation
    from modtests.devices.access import use

    assert isinstance(item, pytest.Function)
    backend = item.stash[_BACKEND]
    in_use = item.stash[_IN_USE] = contextlib.ExitStack()
    try:
        # Only now: a planner has no such device, and torch may not even know its type.
        item.callspec.params["device"] = in_use.enter_context(use(backend))
    except DeviceAbsent as absence:
        raise skip_at_test(str(absence)) from None
    seed_test(item)
    activation.seed(backend, seed_of(item))
    if backend.device == "cpu":  # There no tensor tells the backend's work from other work.
        in_use.enter_context(activation.activated(backend))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    with item.stash.get(_IN_USE, contextlib.nullcontext()):
        return (yield)


def _refuse_unittest(item: pytest.Item) -> None:
    owner = getattr(item, "cls", None)
    if owner and issubclass(owner, unittest.TestCase) and item.get_closest_marker(MATRIX_MARK):
        pytest.fail(
            f"pytest cannot parametrize a unittest.TestCase, so modtests.matrix would run "
            f"{item.name} on no device. Make {owner.__name__} a plain class.",
            pytrace=False,
        )


def _skip_if_kept_out(item: pytest.Item) -> None:
    for mark in item.iter_markers(ONLY_ON_MARK):
        if not _named(item, mark) & _runs_on(item):
            raise skip_at_test(f"runs only on {', '.join(mark.args)}")
    for mark in item.iter_markers(NOT_ON_MARK):
        if _named(item, mark) & _runs_on(item):
            raise skip_at_test(mark.kwargs.get("reason", f"not on {', '.join(mark.args)}"))


def _runs_on(item: pytest.Item) -> set[Backend]:
    """A cell has one backend. Any other test may use each backend of the run."""
    if device := axes_of(item).get("device"):
        return {_find(item, device)}
    return set(requested_backends(item.config) or filter(is_present, backends_for(item.config)))


def _named(item: pytest.Item, mark: pytest.Mark) -> set[Backend]:
    return {_find(item, name) for name in mark.args}


def _needs(item: pytest.Item) -> frozenset[str]:
    words = [word for mark in item.iter_markers(NEEDS_MARK) for word in mark.args]
    try:
        return abilities(words, f"{item.name} needs")
    except UsageError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def _find(item: pytest.Item, name: str) -> Backend:
    try:
        return project(item.config).find_backend(name)
    except UsageError as error:
        raise pytest.fail.Exception(f"{item.name}: {error}", pytrace=False) from None
