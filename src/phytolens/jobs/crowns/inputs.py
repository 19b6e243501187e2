"""Everything that an inventory reads, opened and validated before any work starts."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import shapely

from phytolens.core.errors import InputError, emit_warning
from phytolens.core.spec import ModelSpec
from phytolens.formats.images import ImageFile
from phytolens.formats.rasters import open_raster
from phytolens.formats.scaled_raster import ScaledRaster
from phytolens.inference.execution import ordered_map
from phytolens.inference.mosaic import Mosaic, build_mosaics
from phytolens.inference.sources import describe_scale_assumption, scale_raster
from phytolens.inference.tiling import Block
from phytolens.jobs.crowns.heights import Heights
from phytolens.jobs.crowns.settings import Settings
from phytolens.jobs.crowns.stands import Stands
from phytolens.reports.imagery import compute_preview_reduction

log = logging.getLogger(__name__)


class InventoryInputs:
    """The rasters, heights and stands of one inventory."""

    def __init__(
        self, images: Sequence[ImageFile], spec: ModelSpec, settings: Settings, workers: int = 1
    ) -> None:
        self.spec, self.settings = spec, settings
        self.failures: dict[str, str] = {}
        """The error of each skipped raster, by name."""
        self.stands = Stands(settings.stands, settings.stands_layer) if settings.stands else None
        self.heights = Heights.open(settings.chm, settings.dsm, settings.dtm, settings.height_unit)
        surfaces = self.heights.surfaces if self.heights else []
        side_files = [file for surface in surfaces for file in surface.files]
        side_files += self.stands.files if self.stands else []
        excluded = set(map(Path.resolve, side_files))
        images = [image for image in images if image.path.resolve() not in excluded]
        self.mosaics = build_mosaics(self._open_rasters(images, workers), spec)
        self.mosaic_of = {source: mosaic for mosaic in self.mosaics for source in mosaic.sources}
        self.sources = sorted(self.mosaic_of, key=lambda source: source.index)
        self.files = [image.path for image in images] + side_files
        self.files += [file for source in self.sources for file in source.raster.files]
        self.preview_shrink = compute_preview_reduction(
            sum(s.scaled.size.prod() for s in self.sources)
        )
        self._warn_of_assumptions()
        for part in (self.heights, self.stands):
            if part is not None:
                part.validate([source.raster.grid for source in self.sources])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.heights:
            self.heights.close()

    def iter_blocks(self) -> Iterator[tuple[Mosaic, Block]]:
        """The blocks to predict: those that intersect a raster and, with stands, a stand."""
        for mosaic in self.mosaics:
            for block in mosaic.list_blocks():
                windows = (
                    (source.raster.grid, shapely.Polygon(source.to_raster(block.window.corners)))
                    for source in mosaic.find_sources(block.window)
                )
                if self.stands is None or any(self.stands.find(*window) for window in windows):
                    yield mosaic, block

    def add_failure(self, name: str, message: str) -> None:
        if name not in self.failures:
            log.warning("Skipped: %s", message)
            self.failures[name] = message

    def _open_rasters(
        self, images: Sequence[ImageFile], workers: int
    ) -> list[tuple[str, ScaledRaster]]:
        def try_open(image: ImageFile) -> ScaledRaster | InputError:
            try:
                raster = open_raster(image.path, self.settings.bands, self.settings.gsd)
                return scale_raster(raster, self.spec)
            except InputError as error:
                return error
            except OSError as error:
                return InputError(f"Cannot read {image.path}: {error.strerror}.")

        # A new thread must load PROJ's database again, which one raster does not justify.
        results = list(
            ordered_map(try_open, images, workers) if images[1:] else map(try_open, images)
        )
        rasters = [result.raster for result in results if isinstance(result, ScaledRaster)]
        if not rasters:
            errors = (result for result in results if isinstance(result, InputError))
            raise next(errors, InputError("The inputs hold no imagery besides the heights."))
        vrt_parts = {
            path for r in rasters for path in set(map(Path.resolve, r.files)) - {r.path.resolve()}
        }
        named = []
        for image, result in zip(images, results, strict=True):
            if image.path.resolve() in vrt_parts:
                continue
            if isinstance(result, InputError):
                self.add_failure(image.name, str(result))
            else:
                named.append((image.name, result))
        if count := len(images) - len(named) - len(self.failures):
            emit_warning(f"{count} rasters are read through a VRT among the inputs, and not again.")
        return named

    def _warn_of_assumptions(self) -> None:
        """One warning for each assumption, however many rasters it concerns."""
        names = defaultdict(list)
        for source in self.sources:
            messages = [*source.raster.notes, describe_scale_assumption(source.raster, self.spec)]
            if self.mosaic_of[source].survey:
                messages.append("mostly overlaps another raster, so counted as a separate survey")
            for message in filter(None, messages):
                names[message].append(source.name)
        for message, (first, *others) in names.items():
            emit_warning(f"{first}{f' and {len(others)} more' if others else ''}: {message}.")
