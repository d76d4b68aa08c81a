"""Starts torchax, which runs torch's operators as JAX kernels, here on the CPU."""

import os

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Each operator is compiled for each shape, and then runs once.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

import torchax

torchax.enable_accuracy_mode()


def seed(number):
    torchax.default_env().manual_seed(number)
