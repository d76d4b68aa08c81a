"""What the predictions for GPUs share. docs/predictions.md gives the source of each."""

from modtests import Xfail

GPUS = ("cuda", "xpu")
"""As device types, so rocm is among them. Most kernels of xpu are ports of CUDA's."""

CPU_AND_GPUS = ("cpu", "sim", *GPUS)


def grid_limit(size: str, **least: int) -> Xfail:
    """For a kernel that launches one block for each, along an axis that ends at 65,535."""
    return Xfail(
        "sizes",
        "the CUDA kernel launches more blocks than a grid's second or third axis holds",
        when={size: 2**16, **least},
        backend="cuda",
        raises=RuntimeError,
        match="(CUDA|HIP) error: invalid (configuration )?argument",
    )
