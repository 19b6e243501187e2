"""The checked areas of a reviewed inventory, read as labels."""

from pathlib import Path

import shapely

from phytolens.core.errors import InputError
from phytolens.core.sample import Fault, LabelSet, Sample
from phytolens.formats.corrections import ReviewState, convert_to_objects, replay_edits
from phytolens.formats.inventory_reader import InventoryReader
from phytolens.formats.raster_bands import parse_bands


def read_reviewed_inventory(directory: Path) -> LabelSet:
    """Read the checked areas. Everything else becomes the ignore region."""
    inventory = InventoryReader(directory)
    states = {index: replay_edits(edits) for index, edits in inventory.group_edits().items()}
    samples = [_make_sample(inventory, i, state) for i, state in states.items() if state.checked]
    warning = inventory.describe_unmatched_edits()
    if not samples:
        raise InputError(
            f"{directory} has no checked area, and only checked areas count as labels. "
            f"Run `phytolens review {directory}`, correct an area, and press C. "
            + (warning or f"To read the uncorrected predictions, give {directory / 'crowns.csv'}.")
        )
    faults = [Fault(inventory.corrections.path, warning)] if warning else []
    return LabelSet(samples, tuple(inventory.classes), "boxes", "review", faults)


def _make_sample(inventory: InventoryReader, index: int, state: ReviewState) -> Sample:
    entry, grid = inventory.rasters[index], inventory.open_raster(index).grid
    objects = convert_to_objects(list(state.kept.values()), inventory.classes)
    is_inside = shapely.intersects_xy(state.checked, *objects.centres.T)
    # A crown that only extends into a checked area is neither a label nor background.
    adjacent = inventory.read_adjacent_outlines(index, state.checked.bounds)
    partial = shapely.union_all([shapely.Polygon(), *objects[~is_inside].shapes(), *adjacent])
    # `crowns` assumes that a world file without a CRS is in metres, and training must agree.
    a, b, _, d, e, _ = grid.transform
    pixel_size = abs(a * e - b * d) ** 0.5 if grid.is_georeferenced else None
    return Sample(
        entry.name,
        entry.path,
        entry.width,
        entry.height,
        objects[is_inside].clipped(entry.width, entry.height),
        ignored=(shapely.box(*grid.window) - (state.checked - partial)) or None,
        gsd=entry.gsd or pixel_size,
        bands=parse_bands(inventory.run["options"]["bands"]),
    )
