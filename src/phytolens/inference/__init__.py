"""Running a model file over pixels, without torch."""
