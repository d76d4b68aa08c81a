"""What earlier runs showed, in one SQLite file: durations, flakiness and failing streaks."""

from modtests_ci.history.queries import durations, flaky_tests

__all__ = ["durations", "flaky_tests"]
