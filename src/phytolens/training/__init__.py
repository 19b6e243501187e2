"""From labelled samples to a model file."""
