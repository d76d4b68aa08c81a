"""Finding and using devices, and running tests on each of them."""
