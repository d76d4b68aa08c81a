"""Writes a fault as a short Python program that needs only torch and the module's own package."""
