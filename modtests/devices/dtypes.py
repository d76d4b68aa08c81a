"""Groups of dtypes."""

import torch

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
COMPLEX = (torch.complex64, torch.complex128)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
ALL_DTYPES = (*FLOATS, *COMPLEX, *INTEGERS, torch.bool)


def dtype_name(dtype: torch.dtype) -> str:
    """As in ids, axes and filters: `float32`."""
    return str(dtype).removeprefix("torch.")
