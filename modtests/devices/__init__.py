"""Finding and using devices. Only `presence`, `probe` and `selection` import without torch."""
