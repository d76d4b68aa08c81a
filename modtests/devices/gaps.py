"""What backends lack. A gap is asserted, so a confirmed row fails once torch has filled it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from modtests.devices.dtypes import COMPLEX, FLOATS, INTEGERS, dtype_name
from modtests.devices.predictions import CONFIRMED_ON, names_of, not_borne_out
from modtests_ci.backends import Backend
from modtests_ci.known import KnownFailure, unexpected_pass
from modtests_ci.records.finding import Finding, raised_from

HALVES = (torch.float16, torch.bfloat16)
BOOL = (torch.bool,)

MISSING_DTYPES = {"mps": (torch.float64, torch.complex128)}
"""By device type: the dtypes in which no tensor can be made. They get no cells."""


@dataclass(frozen=True, slots=True)
class MissingKernel:
    on: str
    """A device type, a backend's name, or `*`. sim runs the CPU's kernels, and shares its rows."""
    names: tuple[str, ...]
    """Modules, as on the `module` axis, or operations of the built-in suites."""
    dtypes: tuple[torch.dtype, ...]
    match: str = "not implemented for"
    """A regular expression, searched for in the message."""
    modes: tuple[str, ...] = ("train", "eval")
    """For a module that needs the kernel in one mode only."""
    what: str = "this dtype"

    def known_failure(self, backend: Backend) -> KnownFailure:
        reason = f"{backend.name} has no kernel for {self.what}"
        cure = f"Remove its row from {__name__}, so that its values are checked."
        return KnownFailure(reason, ("RuntimeError",), self.match, cure)

    def if_filled(self, backend: Backend) -> Finding:
        """Of a call that needed the kernel and ran: a failure, or a remark on a prediction."""
        known = self.known_failure(backend)
        failure = unexpected_pass([known]) if backend.name in CONFIRMED_ON else None
        return failure or Finding("excused", not_borne_out(known.reason))


_NOT_ON_MPS = "not currently implemented for the MPS device"
_NO_MPS_KERNEL = (
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool3d",
    "CTCLoss",
    "ChannelShuffle",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "MultiLabelMarginLoss",
    "MultiMarginLoss",
    "RReLU",
)
_UNEVEN_ON_MPS = f"Adaptive pool MPS|{_NOT_ON_MPS}"
_ADAPTIVE = ("AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveMaxPool2d", "Upsample")
"""Upsample's mode "area" is adaptive pooling."""
_ATTENDING = (
    "MultiheadAttention",
    "Transformer",
    "TransformerDecoderLayer",
    "TransformerEncoderLayer",
)
_TRANSPOSED_3D = ("ConvTranspose3d", "LazyConvTranspose3d")
_GATED = ("GRU", "GRUCell", "LSTM", "LSTMCell")
_NOT_IN_ONEDNN = "not supported in oneDNN|could not create a primitive descriptor"

MISSING_KERNELS = (
    MissingKernel("cpu", ("CTCLoss", "MultiLabelMarginLoss", "MultiMarginLoss"), HALVES),
    MissingKernel("cpu", ("AvgPool3d", "LPPool3d"), HALVES),
    MissingKernel("cpu", ("RReLU",), (torch.float16,), modes=("train",)),
    MissingKernel("cuda", ("CTCLoss",), HALVES),
    MissingKernel("cuda", ("EmbeddingBag",), (torch.bfloat16,), "backward_cuda.* not implemented"),
    MissingKernel("cuda", _GATED, COMPLEX),
    MissingKernel("xpu", ("CTCLoss",), HALVES),
    MissingKernel("xpu", _GATED, COMPLEX),
    MissingKernel("mps", _NO_MPS_KERNEL, (*FLOATS, *COMPLEX), _NOT_ON_MPS, what="this module"),
    MissingKernel("mps", _ADAPTIVE, FLOATS, _UNEVEN_ON_MPS, what="uneven windows"),
    MissingKernel("mps", _ATTENDING, FLOATS, "does not support dropout", ("train",), "dropout"),
    MissingKernel("mps", _TRANSPOSED_3D, HALVES, "ConvTranspose 3D with BF16 or FP16"),
    MissingKernel("mps", ("LSTM",), FLOATS, "LSTM with projections", what="proj_size"),
    MissingKernel("*", ("arange",), BOOL if torch.__version__ >= "2.16" else (*BOOL, *COMPLEX)),
    MissingKernel("*", ("linspace",), BOOL),
    MissingKernel("*", ("pdist", "cdist"), (*BOOL, *INTEGERS, *COMPLEX), "only supports floating"),
    MissingKernel("cpu", ("pdist", "cdist"), HALVES),
    MissingKernel("cuda", ("pdist", "cdist"), HALVES),
    MissingKernel("xpu", ("pdist", "cdist"), HALVES),
    MissingKernel("mps", ("pdist",), FLOATS, _NOT_ON_MPS),
    MissingKernel("cpu", ("matmul",), BOOL),
    MissingKernel("cuda", ("matmul",), (*BOOL, *INTEGERS)),
    MissingKernel("sim", ("matmul",), INTEGERS),
    MissingKernel("xpu", ("matmul",), (torch.int16, torch.int32, torch.int64), _NOT_IN_ONEDNN),
)


def has_dtype(backend: Backend, dtype: torch.dtype) -> bool:
    is_missing = dtype in MISSING_DTYPES.get(backend.device, ())
    return not is_missing and dtype_name(dtype) not in backend.lacks


def missing_kernel(backend: Backend, name: str, dtype: torch.dtype) -> MissingKernel | None:
    places = {"*", *names_of(backend), *["cpu"] * (backend.device == "sim")}
    rows = (row for row in MISSING_KERNELS if row.on in places)
    return next((row for row in rows if name in row.names and dtype in row.dtypes), None)


@contextlib.contextmanager
def expecting_gap(
    backend: Backend, name: str, dtype: torch.dtype, remark: Callable[[Finding], None]
) -> Iterator[None]:
    """The body must raise the listed error where the kernel is missing; else it just runs."""
    gap = missing_kernel(backend, name, dtype)
    if gap is None:
        yield
        return
    known = gap.known_failure(backend)
    try:
        yield
    except Exception as error:
        if not known.covers(Finding("failure", raised=raised_from(error))):
            raise
    else:
        filled = gap.if_filled(backend)
        if filled.kind == "failure":
            ran = f"{name} ran in {dtype_name(dtype)} on {backend.name}"
            raise AssertionError(f"{ran}, but is listed as a missing kernel. {filled.cure}")
        remark(filled)
