"""Plant growth in series of photos from a fixed camera."""
