"""Some of torch.linalg reads one triangle of a symmetric matrix, and gives both the gradient.

That is right for every change that keeps the matrix symmetric. A finite difference does not.
"""

from typing import Any

from torch import Tensor

from modtests.engine.quirks.mends import Kernel, Mend

_NEARLY = 1e-4
"""Above the steps of a finite difference in float64. A matrix that is further off is no mistake of
the check's, and its gradient is really wrong."""


def _symmetrised(kernel: Kernel, matrix: Tensor, *args: Any, **kwargs: Any) -> Any:
    if not matrix.numel() or (matrix - matrix.mH).abs().max() > _NEARLY * matrix.abs().max():
        return None
    return kernel((matrix + matrix.mH) / 2, *args, **kwargs)


KEEP_SYMMETRIC = Mend(
    "(linalg_)?cholesky(_ex)?|linalg_eig(vals)?h",
    "torch takes a matrix to be symmetric. With changes that keep it so, it is right.",
    _symmetrised,
    only_cpu=False,
)
