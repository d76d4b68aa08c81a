"""Finding where a fault starts."""
