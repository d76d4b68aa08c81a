"""Runs one shard of a plan on pytest-xdist workers, and journals what happens."""
