"""Holds two runs against each other, test by test. No I/O."""
