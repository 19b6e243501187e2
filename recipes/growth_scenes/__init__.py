"""Composed training scenes for the `growth` model: plants among the things that mislead it."""
