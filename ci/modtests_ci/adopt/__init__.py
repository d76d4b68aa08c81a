"""Setting another repository up."""
