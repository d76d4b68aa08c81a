"""Which heavy modules may be imported once, before workers are forked."""

from collections.abc import Container, Mapping, Sequence

from modtests_ci.backends import Backend

_DYNAMO = "torch._dynamo"
_SHAPES = "torch.fx.experimental.symbolic_shapes"

HEAVY = ("numpy", "torch", _SHAPES, _DYNAMO)
"""Known to start no device and no thread pool that a fork would break, merely by import."""

# Not imported by collection, but by the first cell of many a module: it brings in SymPy.
_FORETOLD_BY = {_SHAPES: "modtests.collect"}

_READ_AT_IMPORT = ("TORCH", "PYTORCH", "ATEN_", "OMP_", "MKL_", "KMP_", "OPENBLAS_", "NPY_")


def preloadable(
    before: Mapping[str, str], after: Mapping[str, str], imported: Container[str]
) -> tuple[str, ...]:
    """Judged from one collection: the environment around it, and the modules that it imported.

    A suite that sets such a module's variables means them to be in place for the import.
    """
    changed = {name for name, _ in before.items() ^ after.items()}
    # torch itself sets these while it is imported.
    changed -= {"TORCHINDUCTOR_CACHE_DIR", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK"}
    if any(name.startswith(_READ_AT_IMPORT) for name in changed):
        return ()
    return tuple(name for name in HEAVY if name in imported or _FORETOLD_BY.get(name) in imported)


def safe_for(backend: Backend, modules: Sequence[str]) -> tuple[str, ...]:
    """Dynamo imports a GPU build's Triton, which is not known to leave every driver alone."""
    return tuple(name for name in modules if name != _DYNAMO or backend.device in ("cpu", "sim"))
