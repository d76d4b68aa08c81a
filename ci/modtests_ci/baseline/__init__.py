"""modtests-baseline.toml: the failures that a project has accepted for now, one entry a cause."""
