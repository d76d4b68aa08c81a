"""Shard folders and JUnit files in, one `Summary` out."""

from modtests_ci.merge.pipeline import merge

__all__ = ["merge"]
