import pytest
import torch


@pytest.fixture
def pretend(monkeypatch):
    """Make torch answer as a CUDA or ROCm build with so many GPUs."""

    def build(gpus, cuda=None, hip=None):
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"GPU {index}")

    return build
