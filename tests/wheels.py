"""Wheels for tests that really install, made from what is installed here: no network is used."""

import functools
import importlib.metadata
import os
import subprocess
import sys
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
THIS_PYTHON_FIRST = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def _once(make):
    """Like a session fixture, but shared by test files in different folders."""
    made = []

    @functools.wraps(make)
    def get(tmp_path_factory):
        if not made:
            made.append(make(tmp_path_factory))
        return made[0]

    return get


@_once
def wheelhouse(tmp_path_factory):
    """A folder with all that nox needs, and all that modtests needs to be built and to run."""
    folder = tmp_path_factory.mktemp("wheels")
    waiting, done = ["nox", "hatchling", "editables", *_required("modtests")], set()
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in done:
            done.add(name)
            _repack(importlib.metadata.distribution(name), folder)
            waiting += _required(name)
    return folder


@_once
def distributions(tmp_path_factory):
    """modtests' sdist, and the wheel that is built from that sdist."""
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def offline(*folders):
    """The environment in which pip installs from `folders` alone, and quickly."""
    links = " ".join(folder.as_uri() for folder in folders)
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": links,
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_COMPILE": "0",
        "PYTHONDONTWRITEBYTECODE": "",
    }


def stand_in(folder, name, version, *requires):
    """A wheel of one module, in place of a large package."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", f"__version__ = {version!r}")
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {each}" for each in requires]
        wheel.writestr(f"{info}/METADATA", "\n".join(fields))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        names = [*wheel.namelist(), f"{info}/RECORD"]
        wheel.writestr(f"{info}/RECORD", "".join(f"{each},,\n" for each in names))
    return path


def _required(name):
    requirements = map(Requirement, importlib.metadata.requires(name) or ())
    return [r.name for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]


def _repack(distribution, folder):
    fields = (line.partition(": ") for line in distribution.read_text("WHEEL").splitlines())
    tag = [value for key, _, value in fields if key == "Tag"][-1]
    name = canonicalize_name(distribution.name).replace("-", "_")
    with zipfile.ZipFile(folder / f"{name}-{distribution.version}-{tag}.whl", "w") as wheel:
        for file in distribution.files:
            if file.parts[0] != ".." and file.suffix != ".pyc":
                wheel.write(file.locate(), file.as_posix())
