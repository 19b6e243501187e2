"""Greenery and sky in street photos."""
