"""What decides how tests behave, beside the repository's files."""

import hashlib
import json
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import msgspec

from modtests_ci.impact.tree import Checkout
from modtests_ci.records.plan import Choice, Conditions
from modtests_ci.text import escaped
from modtests_ci.wording import listed

_OF_LIBRARIES = re.compile(
    r"(PYTEST_(ADDOPTS|PLUGINS|DISABLE_PLUGIN_AUTOLOAD)|PYTHON(OPTIMIZE|WARNINGS|DEVMODE|UTF8)"
    r"|(PY)?TORCH\w*|ATEN_\w+|CUBLAS_\w+|CUDNN_\w+|NVIDIA_TF32_OVERRIDE|TRITON_INTERPRET|TZ)"
)
_OF_THE_MACHINE = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|BUILDKITE|SLURM|MODTESTS|SSH|XDG)_\w+|\w+_VISIBLE_DEVICES"
    r"|PYTEST_(CURRENT_TEST|XDIST_\w+)|PATH|PYTHONPATH|(OLD)?PWD|HOME|USER|HOSTNAME|TE?MP(DIR)?"
    r"|TERM|COLUMNS|LINES|SHELL|SHLVL|VIRTUAL_ENV|TORCHINDUCTOR_CACHE_DIR|TORCH_HOME"
)
_IDLE_FLAG = re.compile(r"-[qvsxl]+|--(quiet|verbose|exitfirst|showlocals|lf|ff|last-failed)")
_IDLE_OPTION = re.compile(r"-[kr]|--(tb|color|durations|maxfail)(=|$)")


def conditions_of(
    arguments: Sequence[str],
    options: Mapping[str, object],
    environ: Mapping[str, str],
    installed: Mapping[str, str],
) -> Conditions:
    """A plan is shown to many, so of a variable it holds only a short digest."""
    return Conditions(
        arguments=tuple(_telling(arguments)),
        options={name: str(value) for name, value in options.items()},
        packages=dict(installed),
        variables={
            name if _OF_LIBRARIES.fullmatch(name) else _hidden(name): _digest(name, value)[:6]
            for name, value in environ.items()
            if not _OF_THE_MACHINE.fullmatch(name)
        },
    )


def narrowed(conditions: Conditions, words: Collection[str]) -> Conditions:
    """With only the variables that `words` name, which it is now to watch, and the libraries'."""
    watched = {_hidden(word): word for word in words if not _OF_THE_MACHINE.fullmatch(word)}
    variables = {
        name: value
        for name, value in conditions.variables.items()
        if name in watched or _OF_LIBRARIES.fullmatch(name)
    }
    return msgspec.structs.replace(
        conditions, variables=variables, watched=sorted(watched.values())
    )


def difference(then: Conditions, now: Conditions) -> str:
    """How `now` differs from a map's conditions, in words; empty if it does not."""
    if then.arguments != now.arguments:
        return f"pytest's arguments were {' '.join(then.arguments) or 'none'} when it was made"
    if names := _unlike(then.options, now.options):
        return f"{names[0]} was {then.options.get(names[0])} when it was made"
    if names := _unlike(then.packages, now.packages):
        versions = (each.packages.get(names[0], "none") for each in (then, now))
        others = f", and {listed(names[1:], 3)} changed too" if names[1:] else ""
        return "{} has gone from {} to {}".format(names[0], *versions) + others
    shown = {_hidden(name): name for name in then.watched}
    if names := _unlike(then.variables, narrowed(now, then.watched).variables):
        return f"the environment differs in {listed([shown.get(each, each) for each in names])}"
    return ""


def packages(root: Path) -> dict[str, str]:
    """The version of Python and of each package that it can import, but for the project's own."""
    python = f"{platform.python_version()} ({sys.implementation.name}, {sysconfig.get_platform()})"
    found = {"Python": python}
    for folder in map(Path, sys.path):
        for record in sorted(folder.glob("*.dist-info")):
            name, _, version = record.stem.partition("-")
            if (origin := _origin(record, root)) is not None and name != "pip":
                found.setdefault(escaped(name.lower()), escaped(version + origin))
        if folder.name.endswith("-packages"):
            for record in sorted(folder.glob("*.egg-info")):
                name, _, version = record.stem.partition("-")
                found.setdefault(escaped(name.lower()), escaped(version))
    folders = [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    loose = [f for f in folders if not f.is_relative_to(root) and not any(f.glob("*.dist-info"))]
    if loose and os.environ.get("PYTHONPATH"):
        found["the code on PYTHONPATH"] = _digest(*map(_contents, loose))
    return found


def runner_digest(root: Path) -> str:
    return _digest(*map(" ".join, sorted(packages(root).items())))


def spared_here(choice: Choice | None) -> Sequence[str]:
    """The planner could not see this machine. If its packages are new, no test is left out."""
    if not (choice and choice.spared):
        return ()
    checkout = Checkout.around(Path.cwd())
    root = checkout.root if checkout else Path.cwd()
    return choice.spared if runner_digest(root) in choice.runners else ()


def _origin(record: Path, root: Path) -> str | None:
    """What a version number does not tell of a package. `None` for the project's own."""
    try:
        origin = json.loads((record / "direct_url.json").read_bytes())
        if "vcs_info" in origin:
            return f" at {origin['vcs_info']['commit_id'][:10]}"
        url, editable = urlparse(origin["url"]), origin.get("dir_info", {}).get("editable")
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return ""
    folder = Path(url2pathname(url.path)).resolve()
    if url.scheme == "file" and folder.is_relative_to(root):
        return None
    return f" at {_contents(folder)}" if editable else ""


def _contents(folder: Path) -> str:
    """A digest of code that lies outside the repository, and can change without a new version."""
    if checkout := Checkout.around(folder):
        tree = checkout.tree()
        edits = (path + edit.digest for path, edit in tree.edits.items() if edit.source)
        return _digest(tree.commit, *sorted(edits))
    files = [file for file in sorted(folder.rglob("*.py")) if file.is_file()]
    return _digest(*(hashlib.sha256(file.read_bytes()).hexdigest() for file in files))


def _telling(arguments: Sequence[str]) -> Iterator[str]:
    """Without those that only print, or only leave tests out."""
    words = iter(arguments)
    for word in words:
        if _IDLE_OPTION.fullmatch(word):
            next(words, None)
        elif not (_IDLE_OPTION.match(word) or _IDLE_FLAG.fullmatch(word)):
            yield escaped(word)


def _unlike(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted({name for name, _ in then.items() ^ now.items()})


def _hidden(name: str) -> str:
    return _digest(name)


def _digest(*texts: str) -> str:
    return hashlib.sha256(escaped("\0".join(texts)).encode()).hexdigest()[:10]
