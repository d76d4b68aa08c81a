"""Whether a device computes. torch calls one available for which its build has no code."""

import contextlib
import re

import torch

from modtests.devices.activation import activated, step
from modtests_ci.backends import Backend
from modtests_ci.errors import UsageError
from modtests_ci.text import top_line

_DTYPES = ("float32", "float16", "bfloat16", "int32")
_NO_CODE = re.compile("no kernel image|invalid device function|invalid kernel file")


def why_unusable(backend: Backend, index: int) -> str:
    """Cause and cure; empty if the device adds rightly."""
    try:
        doubled = _double(backend, index, [1, 2, 3])
    except NotImplementedError:  # A young backend: its cells say which operators it lacks.
        return ""
    except UsageError as error:
        return str(error)
    except Exception as error:
        headline = top_line(str(error))[:300].rstrip(".")
        cause = f"a first kernel raised {type(error).__name__}: {headline}"
        return f"{cause}. {_cure(backend, headline)}"
    if doubled != [2, 4, 6]:
        return f"a first kernel gave {doubled} for [1, 2, 3] + [1, 2, 3]. {_cure(backend, '')}"
    return ""


def _double(backend: Backend, index: int, values: list[int]) -> list[float]:
    dtype = next((each for each in _DTYPES if each not in backend.lacks), _DTYPES[0])
    host = torch.tensor(values, dtype=getattr(torch, dtype))
    with activated(backend):
        there = host.to(f"{backend.device}:{index}" if index else backend.device)
        doubled = there + there
        step(backend)
        back = doubled.cpu()
    return back.tolist()


def _cure(backend: Backend, error: str) -> str:
    if backend.device == "mps":
        return (
            "A virtual Mac, such as a hosted CI runner, reports a GPU that it cannot use. "
            "Run on a real Mac, or use the backend sim."
        )
    if _NO_CODE.search(error):
        only = ""
        with contextlib.suppress(Exception):
            only = " ".join(getattr(torch, backend.device).get_arch_list())
        return (
            f"torch {torch.__version__} has no code for this architecture"
            f"{only and f', only for {only}'}. Install a build that has, from pytorch.org"
            + (", or let `nox -s cuda` choose one." if backend.name == "cuda" else ".")
        )
    if "out of memory" in error or "busy" in error:
        return "End the processes that hold the device."
    return "Check the device and its driver, and that they suit this build of torch."
