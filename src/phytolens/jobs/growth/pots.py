"""The positions of a series' pots, numbered row by row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from phytolens.jobs.growth.bare_pots import find_bare_pots
from phytolens.jobs.growth.masking import Thumbnail
from phytolens.jobs.growth.tracking import PlantTrack, compute_spacing, is_canopy, track_plants

MAX_POTS = 2000
_MIN_FILL = 0.6
"""The fraction of a grid's cells that must have a pot for the rest to count as bare pots."""


@dataclass(frozen=True, eq=False)
class Pots:
    """In the coordinates of the series' first thumbnail. A pot's id is its index plus one."""

    kind: Literal["tray", "loose", "canopy"]
    centres: np.ndarray
    planted: np.ndarray
    grid: tuple[int, int] | None = None
    """A tray's rows and columns."""

    def __len__(self) -> int:
        return len(self.centres)

    @property
    def spacing(self) -> float:
        return compute_spacing(self.centres) or np.inf

    def get_cell(self, index: int) -> tuple[int | None, int | None]:
        """Return a pot's row and column, from 1."""
        return (index // self.grid[1] + 1, index % self.grid[1] + 1) if self.grid else (None, None)


def create_single_pot(kind: Literal["loose", "canopy"] = "loose") -> Pots:
    """Return the pots of a frame that is measured as one plant."""
    return Pots(kind, np.zeros((1, 2)), np.ones(1, bool))


def find_pots(thumbnails: Sequence[Thumbnail], grid: tuple[int, int] | None = None) -> Pots:
    """Find the pots in aligned, chronological thumbnails. `grid` forces their rows and columns."""
    masks = [thumbnail.plant for thumbnail in thumbnails if thumbnail.plant.any()]
    shape = thumbnails[0].plant.shape
    if not masks:
        return (
            _fit_given_grid([np.ones(shape, bool)], [], grid, False)
            if grid
            else create_single_pot()
        )
    canopy_flags = [is_canopy(mask) for mask in masks]
    tracks = track_plants(masks)
    tray = _find_tray(thumbnails[0], tracks) if 0 < len(tracks) <= MAX_POTS else None
    # A few tufts of a field line up by chance.
    if tray and canopy_flags[0] and tray.planted.sum() < 6:
        tray = None
    if tray and grid in (None, tray.grid):
        return tray
    is_crowded = len(tracks) >= 40 or (len(tracks) >= 8 and canopy_flags[-1])
    if grid in (None, (1, 1)) and (np.mean(canopy_flags) >= 0.5 or is_crowded):
        return create_single_pot("canopy")
    if grid:
        return create_single_pot() if grid == (1, 1) else _fit_given_grid(masks, tracks, grid, True)
    largest = max(track.peak_area for track in tracks)
    centres = np.array([track.centre for track in tracks if track.peak_area >= 0.03 * largest])
    if len(centres) == 1:
        return create_single_pot()
    rows, _ = _cluster_lines(centres[:, 1], 0.4 * (compute_spacing(centres) or 0))
    return Pots("loose", centres[np.lexsort((centres[:, 0], rows))], np.ones(len(centres), bool))


def _find_tray(thumbnail: Thumbnail, tracks: list[PlantTrack]) -> Pots | None:
    # Leaf tips that reach in from outside, and specks, say nothing about where the pots are.
    interior = [track for track in tracks if not track.is_at_edge] or tracks
    typical_area = np.percentile([track.peak_area for track in interior], 75)
    truncated = [
        track for track in tracks if track not in interior and track.peak_area > 0.3 * typical_area
    ]
    planted = np.array(
        [track.centre for track in interior + truncated if track.peak_area > 0.04 * typical_area]
    )
    bare = find_bare_pots(thumbnail, planted, compute_spacing(planted))
    for points in (np.vstack([planted, bare]), planted):
        if lattice := _fit_lattice(points):
            return _build_tray(*lattice, tracks)
    return None


def _build_tray(centres: np.ndarray, grid: tuple[int, int], tracks: Sequence[PlantTrack]) -> Pots:
    """Move each planted pot's centre to its plant."""
    planted, radius = np.zeros(len(centres), bool), 0.4 * (compute_spacing(centres) or 0)
    for track in sorted(tracks, key=lambda track: -track.peak_area):
        gaps = np.hypot(*(centres - track.centre).T)
        index = gaps.argmin()
        if gaps[index] < radius and not planted[index]:
            centres[index], planted[index] = track.centre, True
    return Pots("tray", centres, planted, grid)


def _cluster_lines(positions: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """Cluster `positions` at gaps over `gap`. Return the cluster indices and means."""
    order = np.argsort(positions)
    lines = np.zeros(len(positions), int)
    lines[order[1:]] = np.cumsum(np.diff(positions[order]) > gap)
    return lines, np.bincount(lines, positions) / np.bincount(lines)


def _find_outliers(positions: np.ndarray, spacing: float) -> np.ndarray:
    """Return which positions, such as a weed's, form a sparse line close to a fuller one."""
    lines, means = _cluster_lines(positions, 0.35 * spacing)
    counts = np.bincount(lines)
    is_near = np.abs(means[:, None] - means) < 0.7 * spacing
    return (is_near & (counts >= 2 * counts[:, None])).any(axis=1)[lines]


def _fit_lattice(points: np.ndarray) -> tuple[np.ndarray, tuple[int, int]] | None:
    """Return all cell centres and the shape of the lattice that `points` fit, if any."""
    spacing = compute_spacing(points)
    if not spacing:
        return None
    best = None
    for angle in np.radians(sorted(range(-20, 21, 2), key=abs)):
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        upright = points @ rotation
        upright = upright[
            ~(_find_outliers(upright[:, 0], spacing) | _find_outliers(upright[:, 1], spacing))
        ]
        if len(upright) < 0.8 * len(points):
            continue
        lines, means = zip(
            *(_cluster_lines(axis, 0.35 * spacing) for axis in upright.T), strict=True
        )
        residuals = upright - np.stack([means[0][lines[0]], means[1][lines[1]]], axis=1)
        filled = len(set(zip(*lines, strict=True)))
        fill = filled / (len(means[0]) * len(means[1]))
        error = (
            np.sqrt((residuals**2).sum(axis=1).mean()) / spacing + 1 - len(upright) / len(points)
        )
        is_grid = fill >= _MIN_FILL and filled >= 0.85 * len(upright) and error < 0.3
        if is_grid and (best is None or error < best[0] - 0.02):
            best = error, rotation, means
    if best is None:
        return None
    columns, rows = (_insert_missing_lines(mean) for mean in best[2])
    if len(rows) * len(columns) > MAX_POTS:
        return None
    return _intersect_lines(columns, rows) @ best[1].T, (len(rows), len(columns))


def _insert_missing_lines(positions: np.ndarray) -> np.ndarray:
    """Add the lines of bare pots in a gap that is an integer number of steps wide."""
    gaps = np.diff(positions)
    lines = [positions[0]]
    for end, steps in zip(positions[1:], gaps / gaps.min(initial=np.inf), strict=True):
        count = round(steps) if abs(steps - round(steps)) < 0.2 and steps < 3.5 else 1
        lines += list(np.linspace(lines[-1], end, count + 1)[1:])
    return np.array(lines)


def _intersect_lines(columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)


def _fit_given_grid(
    masks: Sequence[np.ndarray],
    tracks: Sequence[PlantTrack],
    grid: tuple[int, int],
    has_plants: bool,
) -> Pots:
    # Every frame weighs the same, so that the young plants mark their positions sharply.
    mass = sum((mask / mask.sum() for mask in masks), np.zeros(masks[0].shape))
    rows, columns = (_fit_even_lines(mass.sum(axis=1 - k) * has_plants, grid[k]) for k in (0, 1))
    tray = _build_tray(_intersect_lines(columns, rows), grid, tracks)
    # Plants that touch from the start have no track of their own.
    radius = int(min(0.15 * tray.spacing, max(mass.shape))) + 1
    for index, (x, y) in enumerate(tray.centres.astype(int)):
        core = masks[0][max(y - radius, 0) : y + radius, max(x - radius, 0) : x + radius]
        tray.planted[index] |= has_plants and core.mean() > 0.2
    return tray


def _fit_even_lines(mass: np.ndarray, count: int) -> np.ndarray:
    """Fit evenly spaced lines to `mass`, with a prior that divides the frame evenly."""
    length = len(mass)
    positions, mass = np.arange(length) + 0.5, mass / max(mass.sum(), 1e-9)
    ratios, offsets = np.geomspace(0.25, 1.25, 50), np.linspace(-0.4, 0.4, 161)
    costs = 0.012 * np.log(ratios)[:, None] ** 2 + 0.05 * offsets**2
    for index, pitch in enumerate(ratios * length / count):
        first_positions = length * (0.5 + offsets) - pitch * (count - 1) / 2
        steps = (positions - first_positions[:, None]) / pitch
        residuals = steps - np.clip(steps.round(), 0, count - 1)
        costs[index] += np.minimum(residuals**2, 0.3) @ mass
        costs[index, (first_positions < 0) | (first_positions + pitch * (count - 1) >= length)] = (
            np.inf
        )
    ratio, offset = np.unravel_index(costs.argmin(), costs.shape)
    steps = np.arange(count) - (count - 1) / 2
    return length * (0.5 + offsets[offset] + steps * ratios[ratio] / count)
