"""What the checks stand on: building, calling, comparing, and turning errors into findings."""
