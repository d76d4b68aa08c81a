"""One case on one device, in one dtype and mode: building it, calling it, seeding it."""
