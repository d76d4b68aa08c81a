"""What the checks stand on. They reach it through `toolkit` alone."""
