"""`modtests.record`: cases from the calls that a function makes."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

from torch import nn

from modtests.case import Case
from modtests.recording.calls import Recorder
from modtests.recording.classes import missing
from modtests.recording.drafts import conclude
from modtests.recording.entries import MAX_ELEMENTS, merged, names_of
from modtests.recording.watching import watching
from modtests_ci.errors import UsageError


def record(
    fn: Callable[[], object], package: str | ModuleType, *, max_elements: int = MAX_ELEMENTS
) -> list[Case]:
    """Call `fn`, and return cases for the modules of `package` that it calls.

    A class gets the smallest call of each configuration, three at most. A warning names each
    class that gets none, such as one whose every call has over `max_elements` weights, inputs and
    outputs.
    """
    package = package.__name__ if isinstance(package, ModuleType) else package
    if what := _unfit(fn):
        raise UsageError(
            "record takes a function without arguments that builds and calls modules, "
            f"not {what}. Write record(lambda: model(x), package=...)."
        )
    if not isinstance(package, str) or not all(map(str.isidentifier, package.split("."))):
        raise UsageError(f'package must be a name such as "my_pkg", not {package!r}.')
    if not isinstance(max_elements, int) or max_elements < 1:
        raise UsageError(f"max_elements must be a whole number from 1, not {max_elements!r}.")
    recorder = Recorder(package, max_elements, is_live=True)
    with watching(recorder):
        fn()
    if not recorder.seen and (complaint := missing(package)):
        raise UsageError(complaint)
    found, speller = conclude(recorder)
    recording = merged([found])
    names = names_of(recording)
    left_out = [*recording.omitted("too large"), *recording.omitted("unwritten")]
    if left_out:
        lines = (f"\n  {each.module}.{each.name}: {each.explanation}" for each in left_out)
        warnings.warn(f"These classes ran, and got no case:{''.join(lines)}", stacklevel=2)
    elif not recording.entries:
        warnings.warn(f"The function called no module of {package}.", stacklevel=2)
    return [replace(speller.run(e.code), name=names[e.module, e.name]) for e in recording.entries]


def _unfit(fn: object) -> str:
    """What it is, if `fn()` would raise or would run none of its body."""
    if not callable(fn) or isinstance(fn, nn.Module):
        return f"a {type(fn).__name__}"
    if isinstance(fn, type) and issubclass(fn, nn.Module):
        return f"the class {fn.__name__}"
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        return "an async function"
    if inspect.isgeneratorfunction(fn):
        return "a generator"
    try:
        inspect.signature(fn, follow_wrapped=False).bind()  # A decorator may give the arguments.
    except TypeError as error:
        return f"one that is {error}"
    except ValueError:  # It has no signature.
        pass
    return ""
