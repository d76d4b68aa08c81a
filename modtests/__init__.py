"""Test every PyTorch module on every device and dtype."""
