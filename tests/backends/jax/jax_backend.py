"""Starts torchax, which runs torch's operators as JAX kernels, here on the CPU."""

import os

os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torchax

torchax.enable_accuracy_mode()


def seed(number):
    torchax.default_env().manual_seed(number)
