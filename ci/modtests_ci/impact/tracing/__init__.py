"""Records, within a pytest process, which of the project's functions and files each test uses."""
