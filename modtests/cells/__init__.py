"""Cases crossed with checks, backends, dtypes and modes; and running one such cell."""
