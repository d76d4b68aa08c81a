"""A user's check is written like a pytest test. What ends such a test ends only its own case."""

import inspect
import sys
import unittest

from modtests.engine.faults import Accepted, Fault, Unchecked
from modtests.engine.trials.checks import Check
from modtests.engine.trials.trial import Trial


def run_check(check: Check, trial: Trial) -> None:
    pytest = sys.modules.get("pytest")
    try:
        returned: object = check.run(trial)  # type: ignore[func-returns-value]
    except unittest.SkipTest as skip:
        raise Unchecked(str(skip)) from None
    except SystemExit as error:
        raise Fault("It tried to end the process", "Raise an error instead.", error=error) from None
    except BaseException as error:
        if pytest and isinstance(error, pytest.skip.Exception):
            raise Unchecked(str(error)) from None
        if pytest and isinstance(error, pytest.xfail.Exception):
            raise Accepted(Fault(reason=str(error) or "pytest.xfail()")) from None
        if pytest and isinstance(error, pytest.fail.Exception) and not _is_timeout(error):
            raise Fault(error=error) from None
        raise
    if inspect.isgenerator(returned) or inspect.iscoroutine(returned):
        returned.close()
        raise Fault("The check's body never ran.", "Write it without yield and async.")
    if _is_false(returned):
        raise Fault("The check returned False.", "Use assert, which can say what is wrong.")


def _is_timeout(error: BaseException) -> bool:
    """pytest-timeout's failure is meant for the whole cell."""
    return str(error).startswith("Timeout")


def _is_false(value: object) -> bool:
    """As a Python, NumPy or torch boolean."""
    is_boolean = isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")
    return is_boolean and not getattr(value, "all", lambda: value)()
