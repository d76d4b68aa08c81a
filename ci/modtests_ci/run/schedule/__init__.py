"""Which worker runs which test, on which device. Pure: events go in, decisions come out."""
