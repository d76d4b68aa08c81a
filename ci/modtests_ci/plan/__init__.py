"""Stage 1: collect the tests of each backend, and deal them to shards."""
