"""Replays a recorded run, and experiments on it to find why a test fails."""
