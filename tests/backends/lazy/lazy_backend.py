"""Starts torch's lazy device, which records operations and runs them through TorchScript."""

import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
