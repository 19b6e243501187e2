"""Readers and writers for the formats of common labelling tools."""

from phytolens.formats.labels.reading import LabelFormat, read_labels
from phytolens.formats.labels.writing import FORMATS, write_labels

__all__ = ["FORMATS", "LabelFormat", "read_labels", "write_labels"]
