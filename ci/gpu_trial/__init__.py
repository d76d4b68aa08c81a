"""`nox -s gpu-trial`: all that a first visit to a GPU should bring home. It is not installed."""
