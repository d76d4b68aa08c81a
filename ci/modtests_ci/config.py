"""The `[tool.modtests]` table of pyproject.toml, validated once."""

import datetime
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from modtests_ci.backends import Backend, declare, find
from modtests_ci.errors import UsageError, suggest
from modtests_ci.patterns import matches, matches_name
from modtests_ci.project import read_project, table
from modtests_ci.records.plan import AXES

Positive = Annotated[int, Meta(ge=1)]
Names = str | tuple[str, ...]


class _Table(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class Entry(_Table, frozen=True, kw_only=True):
    """Selects tests by id, backend and axes; all that are given must match."""

    reason: Annotated[str, Meta(min_length=1)]
    test: str | None = None
    backend: str | None = None
    module: str | None = None
    check: str | None = None
    device: str | None = None
    dtype: str | None = None
    mode: str | None = None

    def __post_init__(self) -> None:
        if not self.selectors:
            raise ValueError(f"An entry must select by test, backend, {', '.join(AXES)}")

    @property
    def selectors(self) -> dict[str, str]:
        given = {key: getattr(self, key) for key in ("test", "backend", *AXES)}
        return {key: pattern for key, pattern in given.items() if pattern is not None}

    def selects(self, test: str, backend: str, axes: Mapping[str, str]) -> bool:
        if self.test is not None and not matches(self.test, test):
            return False
        names = {**axes, "backend": backend}
        return all(
            key in names and matches_name(pattern, names[key])
            for key, pattern in self.selectors.items()
            if key != "test"
        )


class Quarantine(Entry, frozen=True, kw_only=True):
    until: datetime.date


class Xfail(Entry, frozen=True, kw_only=True):
    raises: str | None = None
    match: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            re.compile(self.match or "")
        except re.error as error:
            raise ValueError(f"match = {self.match!r} is no regular expression: {error}") from None

    @property
    def names_an_error(self) -> bool:
        return bool(self.raises or self.match)


class BackendTable(_Table, frozen=True):
    device: str | None = None
    imports: str | None = msgspec.field(default=None, name="import")
    visible_devices: str | None = None
    runner: Names | None = None
    shards: Positive | None = None
    lacks: Names | None = None
    context: str | None = None
    step: str | None = None
    seed: str | None = None
    args: object = None
    env: object = None
    """`declare` checks these two, since a noxfile needs that as well."""


class Config(_Table, frozen=True):
    """Top-level keys are the defaults of the command-line options of the same names."""

    backend: Names | None = None
    builtin: bool | None = None
    module: Names | None = None
    check: Names | None = None
    dtype: Names | None = None
    slow: bool | None = None
    shards: Positive | None = None
    target_minutes: Annotated[float, Meta(gt=0)] | None = None
    workers: Positive | None = None
    devices: str | tuple[int | str, ...] | None = None
    cold: bool | None = None
    retries: Annotated[int, Meta(ge=0)] | None = None
    maxfail: Annotated[int, Meta(ge=0)] | None = None
    failure_budget: Annotated[int, Meta(ge=0)] | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    seed: Annotated[int, Meta(ge=0)] | None = None
    explain: bool | None = None
    variant: str | None = None
    out: str | None = None
    history: str | None = None
    commit: str | None = None
    fail_on_flaky: bool | None = None
    require_device: bool | None = None

    quarantine: tuple[Quarantine, ...] = ()
    xfail: tuple[Xfail, ...] = ()
    backends: dict[str, BackendTable] = {}

    def __post_init__(self) -> None:
        declare(msgspec.to_builtins(self.backends))

    @property
    def all_backends(self) -> dict[str, Backend]:
        """The built-in backends as adjusted, then the declared ones."""
        return declare(msgspec.to_builtins(self.backends))

    def find_backend(self, name: str) -> Backend:
        return find(name, self.all_backends)


def find_project(start: Path) -> Path | None:
    """The nearest pyproject.toml in or above `start`."""
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    return next((path for path in candidates if path.is_file()), None)


def load_config(start: Path) -> Config:
    path = find_project(start)
    if path is None:
        return Config()
    project = read_project(path)
    for tool in table(project, "tool").keys() - {"modtests"}:
        if re.fullmatch(r"mod[-_]?tests?", tool, re.IGNORECASE):
            raise UsageError(f"{path} has [tool.{tool}], which is not read. Write [tool.modtests].")
    try:
        return msgspec.convert(table(project, "tool", "modtests"), Config)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}, [tool.modtests]: {_advise(str(error))}") from None


def _advise(complaint: str) -> str:
    if complaint.endswith(".until`"):
        return f"{complaint}. Write a date, as in until = 2027-03-01."
    unknown = re.search(r"unknown field `(.*?)`", complaint)
    if unknown is None:
        return f"{complaint}."
    tables: dict[str, type[_Table]] = {
        "$.quarantine": Quarantine,
        "$.xfail": Xfail,
        "$.backends": BackendTable,
    }
    holder = next((kind for where, kind in tables.items() if where in complaint), Config)
    keys = [field.encode_name for field in msgspec.structs.fields(holder)]
    return f"{complaint}. {suggest(unknown[1], keys)}"
