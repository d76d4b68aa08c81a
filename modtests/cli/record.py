"""`modtests record`."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from modtests.cli import INCOMPLETE
from modtests.cli.output import say
from modtests.devices.presence import INSTALL_TORCH, has_torch
from modtests.recording import entries
from modtests.recording.entries import Recording, Settings
from modtests.recording.file import is_unedited, text_of
from modtests_ci.errors import UsageError
from modtests_ci.plugin.arguments import hash_seed
from modtests_ci.processes import describe_exit, end_tree
from modtests_ci.saving import save
from modtests_ci.text import inert, one_line
from modtests_ci.wording import listed, plural

_FAILED, _INTERRUPTED, _USAGE, _NO_TESTS = 1, 2, 4, 5
"""pytest's exit statuses."""
_LISTED = 10


@click.command(short_help="Write cases from the calls that your tests make.")
@click.argument("package")
@click.option(
    "--to", "target", required=True, type=Path, metavar="FILE", help="The test file to write."
)
@click.option(
    "--max-elements",
    type=click.IntRange(min=1),
    default=entries.MAX_ELEMENTS,
    metavar="N",
    help="Leave out a call whose weights, inputs and outputs have more than N elements in all.",
)
@click.option("--force", is_flag=True, help="Replace FILE even if you have edited it.")
@click.argument("pytest_args", nargs=-1, metavar="[-- PYTEST_ARGS]")
def record(
    package: str,
    target: Path,
    max_elements: int,
    force: bool,
    pytest_args: tuple[str, ...],
) -> int:
    """Run your existing tests, and write a test file with a Case for each module that they call.

    PACKAGE is the package whose modules to record, as it is imported: `my_pkg` or `my_pkg.layers`.
    PYTEST_ARGS are passed on to pytest.

    The exit status is 0 once the file is written, even if some tests failed. It is 3, and nothing
    is written, if no class got a case or the tests did not finish.
    """
    if not all(map(str.isidentifier, package.split("."))):
        raise UsageError(f"{package!r} is no name to import. Write it as in my_pkg.layers.")
    if target.suffix != ".py" or target.is_dir():
        raise UsageError(f"--to takes a Python file, as in tests/test_modules.py, not {target}.")
    if not has_torch():
        raise UsageError(f"modtests record needs torch. {INSTALL_TORCH}")
    _require_replaceable(target, force)
    status, found = _run_tests(package, max_elements, target, pytest_args)
    recording = entries.merged([each for each in found if each])
    if recording.error:
        raise UsageError(recording.error)
    if status == _USAGE:
        raise UsageError("pytest did not start, as it says above. Its arguments go after --.")
    if status not in (0, _FAILED, _NO_TESTS) or not all(found):
        ending = "a process died" if status in (0, _FAILED) else f"pytest {describe_exit(status)}"
        cure = "" if status == _INTERRUPTED else " Leave out the test that did it, with --deselect."
        say(f"The tests did not finish: {ending}. Nothing is written.{cure}")
        return INCOMPLETE
    if recording.entries:
        _require_replaceable(target, force)
        command = _command(package, target, max_elements, pytest_args)
        text = text_of(recording, package, command, _local_packages())
        save([text.encode(errors="backslashreplace")], target.resolve(), "Choose another --to.")
    for line in _told(recording, package, target, status):
        click.echo(inert(one_line(line)))
    return 0 if recording.entries else INCOMPLETE


def _require_replaceable(target: Path, force: bool) -> None:
    if not force and target.exists() and not is_unedited(target.read_bytes()):
        raise UsageError(
            f"{target} has been edited, or is no recording. "
            "Choose another --to, or add --force to replace it."
        )


def _run_tests(
    package: str, max_elements: int, target: Path, pytest_args: tuple[str, ...]
) -> tuple[int, list[Recording | None]]:
    """pytest's exit status, and each process's recording: None for one that died."""
    plugins = "-p", "modtests_ci", "-p", "modtests", "-p", "modtests.recording.plugin"
    options = "--mt-seed=0", "--continue-on-collection-errors"
    with tempfile.TemporaryDirectory(prefix="modtests-") as folder:
        settings = msgspec.json.encode(
            Settings(package, max_elements, str(target.resolve()), folder)
        )
        process = subprocess.Popen(
            [sys.executable, "-m", "pytest", *plugins, *options, *pytest_args],
            env={**hash_seed(0), **os.environ, entries.SETTINGS_VARIABLE: settings.decode()},
        )
        try:
            status = process.wait()
        finally:
            if process.poll() is None:
                end_tree(process.pid)
                process.wait()
        contents = [file.read_bytes() for file in sorted(Path(folder).glob("*.json"))]
    return status, [msgspec.json.decode(x, type=Recording) if x else None for x in contents]


def _command(package: str, target: Path, max_elements: int, pytest_args: tuple[str, ...]) -> str:
    words = ["modtests", "record", package, "--to", target.as_posix()]
    if max_elements != entries.MAX_ELEMENTS:
        words += ["--max-elements", str(max_elements)]
    return shlex.join([*words, *["--"] * bool(pytest_args), *pytest_args])


def _local_packages() -> set[str]:
    paths = (path for folder in (".", "src") for path in Path(folder).glob("*"))
    return {path.stem for path in paths if path.is_dir() or path.suffix == ".py"}


def _told(recording: Recording, package: str, target: Path, status: int) -> Iterator[str]:
    if status == _FAILED:
        yield "Some tests failed. The calls that returned in them are recorded all the same."
    for why, title in (("unwritten", "Could not write"), ("too large", "Left out")):
        omitted = recording.omitted(why)  # type: ignore[arg-type]
        yield from (f"{title} {each.name}: {each.explanation}" for each in omitted[:_LISTED])
        if len(omitted) > _LISTED:
            yield f"{title} {len(omitted) - _LISTED:,} more."
    if recording.omitted("too large"):
        yield "Raise --max-elements to keep larger calls."
    if idle := [each.name for each in recording.omitted("never ran")]:
        yield f"{plural(len(idle), 'class')} never ran: {listed(idle, _LISTED)}."
    if recording.entries:
        cases, classes = len(recording.entries), len(recording.classes)
        yield f"Wrote {plural(cases, 'case')} for {plural(classes, 'class')} to {target}."
        yield f"Check them with: modtests run -- {shlex.quote(target.as_posix())}"
    elif status == _NO_TESTS:
        yield "pytest ran no test, so nothing is written. Name the tests after --."
    elif len(recording.omissions) == len(idle):
        yield f"The tests called no module of {package}, so nothing is written."
    else:
        yield "No class has a case, so nothing is written."
