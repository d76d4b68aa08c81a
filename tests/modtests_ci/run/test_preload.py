"""What the workers' parent imports for them."""

import sys

import pytest

from modtests_ci.backends import BUILT_IN
from modtests_ci.run.preload import HEAVY, preloadable, safe_for

BASE = ("numpy", "torch")
WITH_SYMPY = (*BASE, "torch.fx.experimental.symbolic_shapes")


@pytest.mark.parametrize(
    ("imported", "set_by_the_suite", "backend", "expected"),
    [
        (["json"], {}, "cpu", ()),
        (BASE, {"CUDA_VISIBLE_DEVICES": "0"}, "cuda", BASE),
        (BASE, {"PYTORCH_ENABLE_MPS_FALLBACK": "1"}, "cpu", ()),
        ([*BASE, "modtests.collect"], {}, "cuda", WITH_SYMPY),
        (HEAVY, {"TORCHINDUCTOR_CACHE_DIR": "by torch itself"}, "sim", HEAVY),
        (HEAVY, {}, "cuda", WITH_SYMPY),
    ],
)
def test_only_what_is_used_and_safe(imported, set_by_the_suite, backend, expected):
    assert safe_for(BUILT_IN[backend], preloadable({}, set_by_the_suite, imported)) == expected


def test_the_imports_start_no_thread_and_ask_for_no_device(project):
    project.write(
        "probe.py",
        f"""
        import psutil, torch

        threads = psutil.Process().num_threads()
        for runtime in (torch.cuda, torch.xpu):
            runtime.is_available = runtime.device_count = runtime._lazy_init = lambda: exit(9)
        import {", ".join(HEAVY)}

        assert psutil.Process().num_threads() == threads
        """,
    )
    project.call(sys.executable, "probe.py")
