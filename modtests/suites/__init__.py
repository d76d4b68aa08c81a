"""The built-in suites: `pytest --mt-builtin`, or `pytest --pyargs modtests.suites`."""
