"""Track the plants of a series through its aligned masks.

Plants are separated while they are small: two that were ever disjoint remain two tracks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
import shapely

_MAX_BLOBS = 2000
_LEAF_SOLIDITY = 0.78
"""A blob that fills more of its hull is one leaf, and one that fills less a whole plant."""


@dataclass(eq=False)
class PlantTrack:
    """One plant's position, and the frames in which it is visible."""

    centre: np.ndarray
    peak_area: float = 0
    frame_indices: list[int] = field(default_factory=list)
    is_at_edge: bool = True
    """Whether it has touched the frame whenever it was seen."""

    def is_persistent(self, frame_count: int) -> bool:
        """Return False for a transient or intermittent track, such as an insect or a reflection."""
        first, last = self.frame_indices[0], self.frame_indices[-1]
        is_steady = len(self.frame_indices) > 0.6 * (last - first + 1)
        return is_steady and (last > first or last == frame_count - 1)


@dataclass(frozen=True, eq=False)
class Blobs:
    """The connected components of a mask."""

    labels: np.ndarray
    """0 for none, and otherwise one more than the index into the other arrays."""
    boxes: np.ndarray
    areas: np.ndarray
    centres: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Blobs:
        _, labels, stats, centres = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        boxes = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]])
        return cls(labels, boxes, stats[1:, 4], centres[1:])

    @property
    def at_edge(self) -> np.ndarray:
        ends = self.labels.shape[::-1]
        return (self.boxes[:, :2] == 0).any(axis=1) | (self.boxes[:, 2:] == ends).any(axis=1)

    def get_window(self, index: int) -> tuple[slice, slice]:
        left, top, right, bottom = self.boxes[index]
        return slice(top, bottom), slice(left, right)

    def compute_centre(self, group: list[int]) -> np.ndarray:
        return np.average(self.centres[group], axis=0, weights=self.areas[group])

    def compute_hull(self, index: int) -> np.ndarray:
        inside = (self.labels[self.get_window(index)] == index + 1).view(np.uint8)
        return cv2.convexHull(cv2.findNonZero(inside)).reshape(-1, 2) + self.boxes[index, :2]


def compute_spacing(points: np.ndarray) -> float | None:
    """Return the median distance to the nearest neighbour."""
    if len(points) < 2:
        return None
    from scipy.spatial import KDTree

    return float(np.median(KDTree(points).query(points, k=2)[0][:, 1]))


def track_plants(masks: Sequence[np.ndarray]) -> list[PlantTrack]:
    """Return the persistent tracks in aligned, chronological `masks`."""
    tracks: list[PlantTrack] = []
    owner_map = np.zeros(masks[0].shape, np.int32)
    for frame, mask in enumerate(masks):
        blobs = Blobs.from_mask(mask)
        at_edge, areas = blobs.at_edge, np.zeros(len(tracks) + len(blobs.areas))
        for group in group_blobs(blobs):
            owners = [_find_owners(blobs, index, owner_map) for index in group]
            track_indices = np.unique(np.concatenate(owners))
            if not len(track_indices):
                tracks.append(PlantTrack(blobs.compute_centre(group)))
                track_indices = np.array([len(tracks) - 1])
            for index, blob_owners in zip(group, owners, strict=True):
                if not len(blob_owners):
                    near = np.array([tracks[k].centre for k in track_indices])
                    gaps = np.hypot(*(near - blobs.centres[index]).T)
                    blob_owners = track_indices[[np.argmin(gaps)]]
                areas[blob_owners] += blobs.areas[index] / len(blob_owners)
                if len(blob_owners) == 1:
                    window = blobs.get_window(index)
                    owner_map[window][blobs.labels[window] == index + 1] = blob_owners[0] + 1
                    tracks[blob_owners[0]].is_at_edge &= bool(at_edge[group].any())
        for track, area in zip(tracks, areas.tolist(), strict=False):
            track.peak_area = max(track.peak_area, area)
            track.frame_indices += [frame] if area else []
        if len(tracks) > _MAX_BLOBS:
            return tracks
    persistent = [track for track in tracks if len(masks) < 3 or track.is_persistent(len(masks))]
    return _merge_tracks(persistent or tracks, 0.12 * max(owner_map.shape))


def _find_owners(blobs: Blobs, index: int, owner_map: np.ndarray) -> np.ndarray:
    window = blobs.get_window(index)
    covered = owner_map[window][blobs.labels[window] == index + 1]
    return np.unique(covered[covered > 0]) - 1


def _merge_tracks(tracks: list[PlantTrack], max_distance: float) -> list[PlantTrack]:
    """Merge tracks that lie well inside one grown plant, as two cotyledons do."""
    merged: list[PlantTrack] = []
    centres = np.empty((len(tracks), 2))
    for track in sorted(tracks, key=lambda track: -track.peak_area):
        gaps = np.hypot(*(centres[: len(merged)] - track.centre).T)
        nearest = merged[int(gaps.argmin())] if merged else None
        if nearest and gaps.min() < min(
            0.6 * np.sqrt(nearest.peak_area + track.peak_area), max_distance
        ):
            weights = [len(part.frame_indices) * part.peak_area for part in (nearest, track)]
            nearest.centre = np.average([nearest.centre, track.centre], axis=0, weights=weights)
            nearest.peak_area += track.peak_area
        else:
            centres[len(merged)] = track.centre
            merged.append(track)
    return merged


def group_blobs(blobs: Blobs) -> list[list[int]]:
    """Group the blobs by plant: a leaf with a hidden stalk joins its neighbours."""
    groups = _link_blobs(blobs, np.inf)
    areas = np.array([blobs.areas[group].sum() for group in groups])
    large = [g for g, area in zip(groups, areas, strict=True) if area > 0.1 * areas.max()]
    if len(large) < 3 or len(groups) == len(blobs.areas):
        return groups
    # Among many plants, the leaves of one lie nearer to each other than neighbours do.
    spacing = compute_spacing(np.array([blobs.compute_centre(group) for group in large])) or np.inf
    return _link_blobs(blobs, 0.45 * spacing)


def _link_blobs(blobs: Blobs, max_distance: float) -> list[list[int]]:
    order = np.argsort(-blobs.areas, kind="stable")[:_MAX_BLOBS]
    if not len(order):
        return []
    hulls = np.array([shapely.MultiPoint(blobs.compute_hull(index)).convex_hull for index in order])
    hulls = shapely.buffer(hulls, 0.5, quad_segs=2)
    areas, lengths = blobs.areas[order], 2 * shapely.minimum_bounding_radius(hulls)
    is_leaf = areas > _LEAF_SOLIDITY * shapely.area(hulls)
    centres, group_indices = blobs.centres[order], np.arange(len(order))
    for small in range(1, len(order)):
        gaps = shapely.distance(hulls[small], hulls[:small])
        is_fragment = areas[small] < 0.1 * areas[:small]
        max_gap = np.where(is_leaf[:small], lengths[small] * 1.2, lengths[small] * 0.4)
        max_gap = max_gap if is_leaf[small] else np.full(small, -1.0)
        max_gap[np.hypot(*(centres[:small] - centres[small]).T) > max_distance] = -1
        max_gap = np.where(is_fragment, 0.25 * lengths[:small], max_gap)
        touching = np.flatnonzero(gaps == 0)
        shared = shapely.area(shapely.intersection(hulls[small], hulls[touching]))
        max_gap[touching[shared > 0.25 * hulls[small].area]] = 0
        near = np.flatnonzero(gaps <= max_gap)
        if len(near):
            # Only the nearest, so that a leaf between two plants does not join them.
            nearest = near[gaps[near].argmin()]
            joined = near[is_leaf[near] & ~is_fragment[near]] if is_leaf[nearest] else []
            group_indices[np.isin(group_indices, group_indices[[small, *joined]])] = group_indices[
                nearest
            ]
    groups = []
    for group in (order[group_indices == k].tolist() for k in np.unique(group_indices)):
        groups += [[blob] for blob in group] if _are_plants_in_a_row(blobs, group) else [group]
    return groups


def _are_plants_in_a_row(blobs: Blobs, group: list[int]) -> bool:
    """Return whether close blobs span the frame as pots do, and point to no common centre."""
    large = np.array(group)[blobs.areas[group] > 0.15 * blobs.areas[group].max()]
    centres = blobs.centres[large]
    spread = (np.ptp(centres, axis=0) / blobs.labels.shape[::-1]).max()
    if spread < (0.22 if len(large) == 2 else 0.44):
        return False
    aspect_ratios = []
    for index, (x, y) in zip(large, centres - centres.mean(axis=0), strict=True):
        along, across = np.ptp(blobs.compute_hull(index) @ np.array([[x, -y], [y, x]]), axis=0)
        aspect_ratios.append(along / (across + 1e-9))
    # The halves of a plant behind a stake are wider across than along.
    return bool(0.7 < np.median(aspect_ratios) < 1.25)


def is_canopy(mask: np.ndarray) -> bool:
    """Return whether leaves cross the frame on all sides, or are scattered thin blades."""
    edges = (mask[0], mask[-1], mask[:, 0], mask[:, -1])
    crossings = [int(np.count_nonzero(np.diff(edge, prepend=False) & edge)) for edge in edges]
    rim = mask.sum() - cv2.erode(mask.view(np.uint8), np.ones((3, 3), np.uint8)).sum()
    is_thin = 2 * mask.sum() / max(rim, 1) < 0.025 * max(mask.shape)
    crosses_frame = np.count_nonzero(crossings) >= 3 and sum(crossings) >= 6
    return bool(mask.mean() > 0.75 or crosses_frame or (is_thin and sum(crossings) >= 4))
