"""The module classes of a package, found without importing any more of it."""

import importlib.util
import pkgutil
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from torch import nn

from modtests.recording.entries import Omission
from modtests.recording.watching import subclasses
from modtests_ci.errors import suggest

_CLASS = re.compile(r"^class +(\w+)(?:\[[^\]]*\])? *\(([^)]*)\)", re.MULTILINE)
_BASE = re.compile(r"(?:^|,)\s*(?:\w+\.)*(\w+)\s*(?=,|\[|$)")


def missing(package: str) -> str:
    """Why there is no such package. Empty if there is."""
    if _places(package) is not None:
        return ""
    parent = package.rpartition(".")[0]
    if parent and (above := missing(parent)):
        return above
    if parent:
        known = [f"{parent}.{each.name}" for each in pkgutil.iter_modules(_places(parent))]
    else:
        known = [each.name for each in pkgutil.iter_modules()]
        known += [name for name in sys.modules if "." not in name]
    near = suggest(package, known)
    cure = near if near.startswith("Did") else "Give the name by which the tests import it."
    return f"There is no package {package!r} to import. {cure}"


def never_ran(package: str, ran: Collection[type]) -> Iterator[Omission]:
    """Not a base class without a `forward`, nor one whose `forward` ran in a subclass."""
    loaded = subclasses()
    served = {next(b for b in kind.__mro__ if "forward" in vars(b)) for kind in ran}
    for kind in loaded:
        is_own = f"{kind.__module__}.".startswith(f"{package}.") and "<" not in kind.__qualname__
        is_abstract = getattr(kind, "forward", None) is nn.Module.forward and subclasses(kind)
        if is_own and kind not in ran and kind not in served and not is_abstract:
            yield Omission(kind.__module__, kind.__qualname__, "never ran")
    bases = {"Module", *(kind.__name__ for kind in loaded)}
    waiting = dict(_declared(package))
    while found := [key for key, named in waiting.items() if not bases.isdisjoint(named)]:
        for module, name in found:
            del waiting[module, name]
            bases.add(name)
            yield Omission(module, name, "never ran")


def _places(package: str) -> list[str] | None:
    """Its folders, of which a namespace package may have several, and a single file none."""
    if package in sys.modules:
        return list(getattr(sys.modules[package], "__path__", ()))
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return list(spec.submodule_search_locations or ()) if spec else None


def _declared(package: str) -> Iterator[tuple[tuple[str, str], list[str]]]:
    """Each class in a file that was never imported, with the names of its bases."""
    for folder in map(Path, _places(package) or ()):
        for file in folder.rglob("*.py"):
            parts = file.relative_to(folder).with_suffix("").parts
            module = ".".join([package, *parts]).removesuffix(".__init__")
            is_test = file.stem.startswith("test_") or file.stem.endswith(("_test", "conftest"))
            if is_test or module in sys.modules or not all(map(str.isidentifier, parts)):
                continue
            try:
                text = file.read_bytes().decode("utf-8-sig", "replace")
            except OSError:
                continue
            for name, bases in _CLASS.findall(text):
                yield (module, name), _BASE.findall(bases)
