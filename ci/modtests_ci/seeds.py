"""The one way from a run's seed to the seed of a test, a fixture or a check."""

import hashlib


def derive_seed(seed: int, key: str) -> int:
    """32 bits that depend on `seed` and `key` alone: not on the machine, shard or order."""
    return int.from_bytes(hashlib.blake2b(f"{seed}:{key}".encode(), digest_size=4).digest())
