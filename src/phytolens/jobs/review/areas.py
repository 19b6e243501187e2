"""The review queue: square areas that fit a screen, ranked by prediction uncertainty."""

from collections.abc import Sequence

import numpy as np
import shapely

from phytolens.core.grid import Window
from phytolens.core.objects import make_polygonal
from phytolens.formats.corrections import Box, round_box
from phytolens.formats.inventory_reader import InventoryReader
from phytolens.formats.vectors import read_layer

AREA_SIDE = 400
"""In pixels at the GSD of the model's training imagery."""
_MIN_CHECKED_FRACTION = 0.99


class AreaQueue:
    """An even grid of cells over each raster. An area is identified by its rank among all cells."""

    def __init__(self, inventory: InventoryReader) -> None:
        self._inventory = inventory
        self._stands: dict[int, shapely.Geometry] = {}
        self._blank_ranks: set[int] = set()
        sizes = np.array([(entry.width, entry.height) for entry in inventory.rasters])
        sides = AREA_SIDE * np.array([get_pixel_ratio(inventory, i) for i in range(len(sizes))])
        self._grid_shapes = np.maximum(1, np.rint(sizes / sides[:, None])).astype(int)
        self._cell_sizes = sizes / self._grid_shapes
        self._offsets = np.concatenate([[0], np.cumsum(self._grid_shapes.prod(axis=1))])
        uncertainties, self._crown_counts = np.zeros((2, self._offsets[-1]))
        for raster, (objects, _) in inventory.iter_predictions():
            cells = self._find_cells(raster, objects.centres)
            np.add.at(uncertainties, cells, 1 - objects.scores)
            np.add.at(self._crown_counts, cells, 1)
        # Adding 1 ranks many uncertain crowns before a single one, and empty cells last.
        self._cells = np.argsort(-uncertainties / (self._crown_counts + 1), kind="stable")
        self._ranks = np.argsort(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    @property
    def nonblank_count(self) -> int:
        """The number of areas that `is_blank` has not ruled out so far."""
        return len(self) - len(self._blank_ranks)

    def locate(self, rank: int) -> tuple[int, Box]:
        """Return an area's raster index and box."""
        raster = int(np.searchsorted(self._offsets, self._cells[rank], side="right")) - 1
        return raster, round_box(self._get_boxes(raster, self._cells[[rank]])[0])

    def find_rank(self, raster: int, point: Sequence[float]) -> int:
        return int(self._ranks[self._find_cells(raster, np.array([point], float))[0]])

    def get_polygon(self, rank: int) -> shapely.Geometry:
        """Return an area's polygon, clipped to the stands if the run had any."""
        (raster, box), options = self.locate(rank), self._inventory.run["options"]
        if not options["stands"]:
            return shapely.box(*box)
        if raster not in self._stands:
            grid = self._inventory.open_raster(raster).grid
            layer = read_layer(options["stands"], grid.crs, options["stands_layer"])
            shapes = make_polygonal(grid.shapes_to_pixels(layer.shapes))
            is_inside = shapely.intersects(shapes, shapely.box(*grid.window))
            self._stands[raster] = shapely.union_all(shapes[is_inside])
        return make_polygonal(shapely.box(*box) & self._stands[raster])

    def is_blank(self, rank: int) -> bool:
        """Return whether an area has no valid pixels or lies outside the stands."""
        if rank not in self._blank_ranks and not self._crown_counts[self._cells[rank]]:
            index, box = self.locate(rank)
            window = Window.from_points(np.reshape(box, (2, 2)))
            with self._inventory.open_raster(index) as raster:
                if not (self.get_polygon(rank) and raster.read(window, 64 / window.width)[1].any()):
                    self._blank_ranks.add(rank)
        return rank in self._blank_ranks

    def find_covered_ranks(self, raster: int, region: shapely.Geometry) -> set[int]:
        """Return the areas of one raster that `region` covers."""
        cells = np.arange(self._offsets[raster], self._offsets[raster + 1])
        interiors = shapely.box(*(self._get_boxes(raster, cells) + np.array([1, 1, -1, -1]) / 10).T)
        ranks = self._ranks[cells[shapely.intersects(region, interiors)]]
        polygons = np.array([self.get_polygon(rank) for rank in ranks], dtype=object)
        covered_areas = shapely.area(shapely.intersection(polygons, region))
        return set(ranks[covered_areas > _MIN_CHECKED_FRACTION * shapely.area(polygons)].tolist())

    def _find_cells(self, raster: int, points: np.ndarray) -> np.ndarray:
        shape = self._grid_shapes[raster]
        column, row = np.clip(points // self._cell_sizes[raster], 0, shape - 1).astype(int).T
        return self._offsets[raster] + row * shape[0] + column

    def _get_boxes(self, raster: int, cells: np.ndarray) -> np.ndarray:
        row, column = np.divmod(cells - self._offsets[raster], self._grid_shapes[raster, 0])
        corners = np.column_stack([column, row, column + 1, row + 1])
        return np.rint(corners * np.tile(self._cell_sizes[raster], 2))


def get_pixel_ratio(inventory: InventoryReader, raster: int) -> float:
    """Return the GSD of the model's training imagery divided by the raster's."""
    model, gsd = inventory.run["model"], inventory.rasters[raster].gsd
    model_gsd = model.get("source_gsd") or model["gsd"]
    return model_gsd / gsd if model_gsd and gsd else 1.0
