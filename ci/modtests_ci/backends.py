"""The table of backends. Standard library only: a noxfile reads it before anything is installed."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from modtests_ci.errors import UsageError, suggest

FEATURES = (
    "autocast",
    "autograd",
    "compile",
    "double-backward",
    "inference-mode",
    "meta",
    "pickle",
    "strides",
)
"""What a backend may lack besides dtypes."""

_DTYPES = {
    "float16": "half fp16 f16",
    "bfloat16": "bf16",
    "float32": "float fp32 f32",
    "float64": "double fp64 f64",
    "complex64": "cfloat complex",
    "complex128": "cdouble complex",
    "bool": "",
    "uint8": "",
    "int8": "",
    "int16": "short",
    "int32": "int",
    "int64": "long",
}
"""Each with its other spellings."""

_IMPLIED = {"float64": "complex128", "autograd": "double-backward"}


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    device: str
    """The torch device type."""
    imports: str | None = None
    """A module to import before the device exists."""
    visible_devices: str | None = None
    """The environment variable that chooses which devices a process sees."""
    runner: tuple[str, ...] = ()
    """GitHub runner labels."""
    shards: int | None = None
    wheels: str | None = "cpu"
    """Which kind of PyTorch's builds it needs; None where pip's ordinary torch is right."""
    lacks: frozenset[str] = frozenset()
    """Dtypes and `FEATURES`. No cell that needs one of them is made."""
    context: str | None = None
    """As `module:name`: makes the context manager under which the device works."""
    step: str | None = None
    """As `module:name`: has a lazy device compute what it has recorded."""
    seed: str | None = None
    """As `module:name`: seeds a random stream that `torch.<device>` cannot."""
    args: tuple[str, ...] = ()
    """More arguments for pytest, in a run on this backend."""
    env: tuple[tuple[str, str], ...] = ()
    """Names and values, for each process that such a run starts."""

    def environ(self, inherited: Mapping[str, str]) -> dict[str, str]:
        return {**inherited, **dict(self.env)}

    @property
    def needs_hardware(self) -> bool:
        return self.name not in ("cpu", "sim")


BUILT_IN = {
    backend.name: backend
    for backend in (
        Backend("cpu", "cpu"),
        Backend("cuda", "cuda", visible_devices="CUDA_VISIBLE_DEVICES", wheels="cuda"),
        Backend("rocm", "cuda", visible_devices="HIP_VISIBLE_DEVICES", wheels="rocm"),
        Backend("mps", "mps", wheels=None),
        Backend("xpu", "xpu", visible_devices="ZE_AFFINITY_MASK", wheels="xpu"),
        Backend("sim", "sim"),
    )
}


def declare(tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Backend]:
    """The built-in backends as `[tool.modtests.backends]` adjusts them, then the declared ones."""
    return BUILT_IN | {name: _declared(name, table) for name, table in tables.items()}


def find(name: str, backends: Mapping[str, Backend]) -> Backend:
    if name.casefold() not in backends:
        raise UsageError(
            f"There is no backend {name!r}. {suggest(name, backends)} "
            "Declare your own under [tool.modtests.backends.NAME] in pyproject.toml."
        )
    return backends[name.casefold()]


def _declared(name: str, table: Mapping[str, Any]) -> Backend:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UsageError(f"Name backend {name!r} with lower-case letters, digits and _.")
    if name not in BUILT_IN and not table.get("device"):
        raise UsageError(f'Backend {name!r} needs a torch device type: device = "{name}".')
    base = BUILT_IN.get(name) or _out_of_tree(name, table["device"])
    runner = table.get("runner") or ()
    return replace(
        base,
        device=table.get("device") or base.device,
        imports=table.get("import"),
        visible_devices=table.get("visible-devices") or base.visible_devices,
        runner=tuple(runner) if isinstance(runner, list | tuple) else (runner,),
        shards=table.get("shards"),
        lacks=_lacking(name, table.get("lacks") or ()),
        context=table.get("context"),
        step=table.get("step"),
        seed=table.get("seed"),
        args=_arguments(name, table.get("args") or ()),
        env=_variables(name, table.get("env") or {}),
    )


def _arguments(backend: str, given: object) -> tuple[str, ...]:
    cure = 'Give a list of words, as in args = ["--device", "cuda"].'
    try:
        words = shlex.split(given) if isinstance(given, str) else given
    except ValueError as error:
        raise UsageError(f"Cannot split the args of backend {backend!r}: {error}. {cure}") from None
    if not isinstance(words, list | tuple) or not all(map(_is_word, words)):
        raise UsageError(f"Backend {backend!r} has args = {given!r}. {cure}")
    for word in map(str, words):
        if word.partition("=")[0] in ("--mt-backend", "--mt-seed", "--"):
            raise UsageError(f"Take {word} out of the args of backend {backend!r}: a run sets it.")
    return tuple(map(str, words))


def _variables(backend: str, given: object) -> tuple[tuple[str, str], ...]:
    """No message shows a value, which may be a secret."""
    if not isinstance(given, Mapping):
        raise UsageError(
            f'The env of backend {backend!r} must be a table, as in env = {{ RUN_SLOW = "1" }}.'
        )
    for name, value in given.items():
        if not re.fullmatch(r"[^=\0]+", name):
            raise UsageError(f"The env of backend {backend!r} has {name!r}, which is no name.")
        if not _is_word(value):
            raise UsageError(
                f"The env of backend {backend!r} needs text for {name}. "
                f'Put it in quotes, as in {name} = "1".'
            )
    return tuple((name, str(value)) for name, value in given.items())


def _is_word(value: object) -> bool:
    """Suites spell true in many ways, and TOML reads 3.10 as 3.1."""
    return type(value) in (str, int) and "\0" not in str(value)


def _lacking(backend: str, given: str | Sequence[str]) -> frozenset[str]:
    lacks = abilities(given, f"Backend {backend!r} lacks")
    return lacks | {_IMPLIED[name] for name in lacks & _IMPLIED.keys()}


def abilities(given: str | Sequence[str], lead: str) -> frozenset[str]:
    """The dtypes and `FEATURES` that some words name. `lead` starts the message for a wrong one."""
    found: set[str] = set()
    for each in given.split(",") if isinstance(given, str) else given:
        word = re.sub(r"[_ ]", "-", str(each).strip().casefold().removeprefix("torch."))
        names = {name for name, others in _DTYPES.items() if word in (name, *others.split())}
        if not names and word not in FEATURES:
            raise UsageError(
                f"{lead} {each!r}, which is no dtype or feature. "
                f"{suggest(word, [*FEATURES, *_DTYPES])}"
            )
        found |= names or {word}
    return frozenset(found)


def _out_of_tree(name: str, device: str) -> Backend:
    """A device that torch does not know is added to its CPU build by an import."""
    builds = (backend.wheels for backend in BUILT_IN.values() if backend.device == device)
    return Backend(name, device, wheels=next(builds, "cpu"))
