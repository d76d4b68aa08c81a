"""Judging results: what is expected, and how far from it they may be."""
