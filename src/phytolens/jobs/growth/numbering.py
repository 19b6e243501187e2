"""Assign each plant pixel of a frame to a pot."""

import cv2
import numpy as np

from phytolens.jobs.growth.pots import Pots
from phytolens.jobs.growth.tracking import Blobs

_CORE_RADIUS = 0.2
"""A blob belongs to each planted pot whose centre it comes this near to, in pot spacings."""
_MAX_FRAGMENT_FRACTION = 0.02
"""A distant blob below this fraction of a plant's area is discarded."""


def assign_plant_ids(plant: np.ndarray, pots: Pots) -> tuple[np.ndarray, set[int]]:
    """Return the id mask, and the ids of touching plants. `pots` are in the mask's pixels."""
    if pots.kind == "canopy":
        return plant.astype(np.uint8), set()
    blobs, centres, spacing = Blobs.from_mask(plant), pots.centres, pots.spacing
    blob_ids = np.ones(len(blobs.areas), np.uint8 if len(pots) < 256 else np.uint16)
    shared: dict[int, list[int]] = {}
    if len(pots) > 1 and len(blob_ids):
        blob_ids[:] = _find_nearest_pots(blobs, pots, spacing)
        for blob, owners in _find_owners(
            blobs, centres, pots.planted, _CORE_RADIUS * spacing
        ).items():
            blob_ids[blob] = owners[0]
            if len(owners) > 1:
                shared[blob] = owners
    blob_ids[[blob for blob in _find_fragments(blobs, blob_ids) if blob not in shared]] = 0
    ids = np.insert(blob_ids, 0, 0)[blobs.labels]
    for blob, owners in shared.items():
        window = blobs.get_window(blob)
        inside = blobs.labels[window] == blob + 1
        parts = _split_blob(inside, centres[np.array(owners) - 1] - blobs.boxes[blob, :2], spacing)
        ids[window][inside] = np.array(owners)[parts]
    return ids, {owner for owners in shared.values() for owner in owners}


def _find_nearest_pots(blobs: Blobs, pots: Pots, spacing: float) -> np.ndarray:
    from scipy.spatial import KDTree

    centres = pots.centres
    gaps, nearest = KDTree(centres).query(blobs.centres)
    if pots.planted.any():
        # A loose leaf over the rim of a bare pot is its neighbour's.
        planted_gaps, planted = KDTree(centres[pots.planted]).query(blobs.centres)
        nearest = np.where(
            planted_gaps < 1.6 * gaps, np.flatnonzero(pots.planted)[planted], nearest
        )
    is_from_outside = blobs.at_edge & (gaps > 0.5 * spacing) & (pots.kind == "tray")
    return np.where(is_from_outside, 0, nearest + 1)


def _find_owners(
    blobs: Blobs, centres: np.ndarray, planted: np.ndarray, radius: float
) -> dict[int, list[int]]:
    """Map each blob that is nearest to some pots' centres to those pots' ids."""
    owners: dict[int, list[int]] = {}
    for index in np.flatnonzero(planted):
        left, top = np.maximum(centres[index] - radius, 0).astype(int)
        right, bottom = np.maximum(centres[index] + radius + 1, 0).astype(int)
        core = blobs.labels[top:bottom, left:right]
        rows, columns = np.nonzero(core)
        if len(rows):
            gaps = np.hypot(columns + left - centres[index, 0], rows + top - centres[index, 1])
            blob = core[rows[gaps.argmin()], columns[gaps.argmin()]] - 1
            owners.setdefault(int(blob), []).append(int(index) + 1)
    return owners


def _find_fragments(blobs: Blobs, blob_ids: np.ndarray) -> np.ndarray:
    """Return the tiny blobs far from their pot's plant, which would stretch its width and hull."""
    totals = np.bincount(blob_ids, blobs.areas)
    is_body = blobs.areas >= _MAX_FRAGMENT_FRACTION * totals[blob_ids]
    low, high = np.full((len(totals), 2), np.inf), np.full((len(totals), 2), -np.inf)
    np.minimum.at(low, blob_ids[is_body], blobs.boxes[is_body, :2])
    np.maximum.at(high, blob_ids[is_body], blobs.boxes[is_body, 2:])
    # A plant that is mostly fragments has no body to be far from.
    has_body = np.bincount(blob_ids, blobs.areas * is_body) > 0.9 * totals
    low, high = low[blob_ids], high[blob_ids]
    outside = np.maximum(low - blobs.centres, blobs.centres - high).max(axis=1)
    return np.flatnonzero(has_body[blob_ids] & (outside > 0.25 * (high - low).max(axis=1)))


def _split_blob(inside: np.ndarray, centres: np.ndarray, spacing: float) -> np.ndarray:
    """Return the index of the geodesically nearest centre for each pixel of a blob."""
    from scipy.spatial import KDTree

    gaps, nearest = KDTree(centres).query(np.argwhere(inside)[:, ::-1])
    closest = np.full(len(centres), np.inf)
    np.minimum.at(closest, nearest, gaps)
    markers = np.zeros(inside.shape, np.int32)
    markers[inside] = (nearest + 1) * (gaps < closest[nearest] + 0.1 * spacing)
    # On a binary image, the watershed floods the blob evenly before it leaves it.
    image = cv2.cvtColor(np.pad(inside, 1).view(np.uint8) * np.uint8(255), cv2.COLOR_GRAY2RGB)
    flooded = cv2.watershed(image, np.pad(markers, 1))[1:-1, 1:-1][inside]
    return np.where(flooded > 0, flooded - 1, nearest)
