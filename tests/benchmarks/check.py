"""`modtests.check` on a small transformer block, beside gradcheck on the same block."""

import importlib
import json
import sys
import time

import torch
from torch import nn

import modtests
from tests.benchmarks.measure import Figure, measure

SHAPE = (2, 5, 8)
CHECKS = {"default": (), "compile": "*"}


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        heads = self.qkv(self.norm1(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm2(x))


def run(bench):
    def seconds(task):
        """The best of three first calls, each in a new process, so that nothing is warm."""
        command = [sys.executable, "-m", __name__, task]
        repeats = range(bench.size(3))
        return min(json.loads(measure(command, None).output.splitlines()[-1]) for _ in repeats)

    peer = (seconds("gradcheck"), "gradcheck and gradgradcheck alone")
    for what, task, limit in (
        ("Default checks of a transformer block, after imports", "default", 1.5),
        ("With compile, and the compiler's import", "compile", 5),
    ):
        ours = seconds(task)
        yield Figure(what, "s", ours, *peer, f"under {limit} s", ours < limit)


def gradcheck():
    torch.set_num_threads(1)  # As modtests does for a module of this size.
    block = Block(SHAPE[-1]).double()
    weights = dict(block.named_parameters())

    def call(x, *values):
        return torch.func.functional_call(block, dict(zip(weights, values, strict=True)), x)

    leaves = (torch.randn(SHAPE, dtype=torch.float64, requires_grad=True), *weights.values())
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return torch.autograd.gradcheck(call, leaves) and torch.autograd.gradgradcheck(call, leaves)


def main(task):
    check, case = modtests.check, modtests.Case(Block, args=SHAPE[-1:], inputs=[SHAPE])
    if task == "gradcheck":
        # Its first backward pass would import this, and sympy with it.
        importlib.import_module("torch.fx.experimental.symbolic_shapes")
    start = time.perf_counter()
    passed = gradcheck() if task == "gradcheck" else check(case, checks=CHECKS[task])
    assert passed, passed
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(sys.argv[1])
