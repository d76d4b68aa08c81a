"""JUnit XML of any producer: `stream` a file, read its `cases`, and `combine` the files."""
