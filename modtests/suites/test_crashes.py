"""Each call on which torch is known to crash is made in a process of its own.

The checks steer round these calls. This suite shows where they still have to.
"""

import signal
import subprocess
import sys
from typing import Any

import pytest
import torch

import modtests
from modtests.engine.quirks.crashes import group_norm_crashes
from modtests.torch_internals import amx_halves

NO_CORE_FILE = """
import sys
if sys.platform != "win32":
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
"""

BAD_ACCESS = (-signal.SIGSEGV, 0xC0000005)
"""How a segmentation fault ends a process, on POSIX and on Windows."""

GROUP_NORM = """
import torch
x = torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last)
torch.nn.GroupNorm(2, 4)(x).sum().backward()
"""

THIN_CONVOLUTION = """
import torch
x = torch.ones(1, 66, 7, 1, 2, dtype=torch.bfloat16, requires_grad=True)
torch.nn.Conv3d(66, 4, (3, 2, 1), 1, (1, 1, 0), 2, groups=2, dtype=x.dtype)(x).sum().backward()
"""


class Crashed(AssertionError):
    """Only this is expected. A script that raises is a plain failure."""


def known(module: str, script: str, crashes: bool, reason: str) -> Any:
    xfail = pytest.mark.xfail(crashes, reason=reason, raises=Crashed, strict=True)
    return pytest.param(script, id=module, marks=[xfail, pytest.mark.mt_axes(module=module)])


CRASHES = [
    known(
        "GroupNorm",
        GROUP_NORM,
        group_norm_crashes(),
        "before 2.14, GroupNorm's backward crashes on a channels-last input that wants no gradient",
    ),
    known(
        "Conv3d",
        THIN_CONVOLUTION,
        torch.bfloat16 in amx_halves(),
        "with AMX, a bfloat16 convolution can crash if its kernel spans a whole axis",
    ),
]


@modtests.only_on("cpu")
@modtests.matrix(check="behaviour")
@pytest.mark.parametrize("script", CRASHES)
def test_the_process_survives(script: str) -> None:
    command = [sys.executable, "-c", NO_CORE_FILE + script]
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode in BAD_ACCESS:
        raise Crashed(f"torch ended the process with a segmentation fault in:{script}")
    assert ended.returncode == 0, ended.stderr
