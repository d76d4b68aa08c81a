"""The torch side of the pytest plugin."""
