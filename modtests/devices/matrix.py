"""The marks that put any test on every device and dtype, or keep it from a backend."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

import pytest
import torch

from modtests.devices.dtypes import dtype_name
from modtests.devices.hooks import MATRIX_MARK, NOT_ON_MARK, ONLY_ON_MARK
from modtests_ci.errors import UsageError

Test = TypeVar("Test", bound=Callable[..., Any])


@overload
def matrix(test: Test, /) -> Test: ...
@overload
def matrix(
    *,
    dtypes: Iterable[torch.dtype] | torch.dtype | None = None,
    module: str | type | None = None,
    check: str | None = None,
) -> pytest.MarkDecorator: ...
def matrix(
    test: Any = None,
    /,
    *,
    dtypes: Iterable[torch.dtype] | torch.dtype | None = None,
    module: str | type | None = None,
    check: str | None = None,
) -> Any:
    """Run a test function, or every test of a class, once for each backend and dtype.

    The test and its fixtures may ask for `device`, a `torch.device`, and with `dtypes` for
    `dtype`. `module` and `check` name the test's place for filters and reports.
    """
    if test is not None and not callable(test):
        raise UsageError(f"Give matrix its options by name, as in matrix(dtypes={test!r}).")
    axes = {"module": getattr(module, "__name__", module), "check": check}
    mark = getattr(pytest.mark, MATRIX_MARK)(
        dtypes={} if dtypes is None else _by_name(dtypes),
        axes={axis: name for axis, name in axes.items() if name is not None},
    )
    return mark if test is None else mark(test)


def only_on(*backends: str) -> pytest.MarkDecorator:
    """The test applies to these backends alone, and gets no cell for another."""
    mark: pytest.MarkDecorator = getattr(pytest.mark, ONLY_ON_MARK)(*_names(backends))
    return mark


def not_on(*backends: str, reason: str) -> pytest.MarkDecorator:
    """The test cannot run on these backends, where it is a skip with this reason."""
    mark: pytest.MarkDecorator = getattr(pytest.mark, NOT_ON_MARK)(*_names(backends), reason=reason)
    return mark


def _by_name(dtypes: Iterable[torch.dtype] | torch.dtype) -> dict[str, torch.dtype]:
    given = list(dtypes) if isinstance(dtypes, Iterable) else [dtypes]
    if not given or not all(isinstance(each, torch.dtype) for each in given):
        raise UsageError(
            f"matrix got dtypes={dtypes!r}. Give one or more of torch's dtypes, "
            "as in [torch.float32] or modtests.FLOATS."
        )
    if isinstance(dtypes, set | frozenset):
        given.sort(key=str)  # A set's order differs from one process to the next.
    return {dtype_name(each): each for each in given}


def _names(backends: tuple[str, ...]) -> tuple[str, ...]:
    if not backends or not all(isinstance(each, str) for each in backends):
        raise UsageError(f'Name one or more backends, as in ("cuda", "rocm"); got {backends!r}.')
    return backends
