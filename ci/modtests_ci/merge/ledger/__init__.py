"""Holding results against the plan: each test's `results`, the `shards`, and the `verdict`."""
