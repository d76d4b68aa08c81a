"""Where torch needs special handling, one file a habit."""
