"""Predict one image with its results in memory: resample, predict each block, merge."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np
import shapely

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.errors import InputError, emit_warning, format_option
from phytolens.core.grid import Window, apply_affine
from phytolens.core.objects import Objects
from phytolens.formats.images import MAX_PIXELS, resize
from phytolens.formats.rasters import Raster
from phytolens.formats.scaled_raster import ScaledRaster
from phytolens.inference.blocks import BlockResult, Detections, merge_block, predict_block
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model, Prediction
from phytolens.inference.mosaic import Mosaic, RasterSource, compute_local_affine
from phytolens.inference.sources import describe_scale_assumption, scale_raster
from phytolens.inference.tiles import TileReader
from phytolens.inference.tiling import Block
from phytolens.inference.whole_image import (
    compute_class_map,
    iter_score_strips,
    predict_scaled_image,
)


@dataclass(frozen=True, eq=False)
class RasterPredictor:
    """Runs a model over one raster. Blocks that lie within `ignored` are skipped."""

    model: Model
    mosaic: Mosaic
    ignored: shapely.Geometry | None = None

    @classmethod
    def from_raster(
        cls, model: Model, raster: Raster, ignored: shapely.Geometry | None = None
    ) -> RasterPredictor:
        spec = model.spec
        mosaic = Mosaic.from_raster(scale_raster(raster, spec), spec)
        assumption = describe_scale_assumption(raster, spec) if spec.gsd else None
        for message in filter(None, [*raster.notes, assumption]):
            emit_warning(f"Input imagery: {message}.")
        return cls(model, mosaic, ignored)

    @property
    def source(self) -> RasterSource:
        return self.mosaic.sources[0]

    def predict_blocks(self, threshold: float | None) -> dict[Block, BlockResult]:
        blocks = [block for block in self.mosaic.tiling if not self._is_ignored(block.window)]
        with self._open_reader() as reader:

            def predict(block: Block) -> BlockResult:
                result = predict_block(self.model, reader, self.mosaic, block, threshold)
                _raise_read_errors(result.errors)
                return result

            if len(blocks) == 1:  # Starting a thread would be a tenth of a small image's time.
                return {blocks[0]: predict(blocks[0])}
            return dict(zip(blocks, ordered_map(predict, blocks, self.model.workers), strict=True))

    def merge_blocks(
        self, results: Mapping[Block, BlockResult]
    ) -> Iterator[tuple[Block, Detections, np.ndarray]]:
        """Yield each block with the result of `merge_block`."""
        blank, spec = BlockResult(), self.model.spec
        for block in results:
            yield block, *merge_block(self.mosaic, block, lambda b: results.get(b, blank), spec)

    def collect_objects(self, results: Mapping[Block, BlockResult]) -> Objects:
        """All objects, in the raster's own pixels."""
        parts = [merged.objects[is_own] for _, merged, is_own in self.merge_blocks(results)]
        objects = self.source.map_objects(Objects.concatenate(parts), self.source.to_raster)
        return replace(objects, boxes=objects.boxes.clip(0, self.source.raster.grid.window[2:] * 2))

    def collect_canopy(self, results: Mapping[Block, BlockResult]) -> np.ndarray | None:
        """The canopy mask at the raster's size, if the model predicts one."""
        if all(result.canopy_bits is None for result in results.values()):
            return None
        window = self.source.raster.grid.window
        return sample_canopy(self.mosaic, results.__getitem__, self.source.to_mosaic, window) == 1

    def predict_class_map(self) -> ClassMap:
        """Each pixel's class at the raster's size; `UNKNOWN` where imagery is missing."""
        raster, frame = self.source.raster, self.mosaic.window
        if raster.grid.width * raster.grid.height > MAX_PIXELS:
            raise InputError(
                f"{raster.path} exceeds the {MAX_PIXELS // 10**6} megapixel limit for a class "
                "map. Split it into tiles, with gdal_retile for example."
            )
        missing: list[tuple[Window, np.ndarray]] = []
        with self._open_reader() as reader:

            def read(window: Window) -> np.ndarray | None:
                if self._is_ignored(window):
                    return None
                tile = reader.read(self.mosaic, window)
                _raise_read_errors(tile.errors)
                if tile.image.valid_mask is not None:
                    missing.append((window, ~tile.image.valid_mask))
                return tile.image.pixels if tile.image.has_imagery() else None

            strips = iter_score_strips(self.model, read, frame, self.model.workers)
            indices = np.concatenate([compute_class_map(strip).indices for strip in strips])
        for window, mask in missing:
            indices[window.slices_in(frame)][mask] = UNKNOWN
        return ClassMap(indices).resized(raster.grid.width, raster.grid.height)

    def _open_reader(self) -> TileReader:
        return TileReader(self.model.spec.mean, cache_strips=self.ignored is None)

    def _is_ignored(self, window: Window) -> bool:
        if self.ignored is None:
            return False
        corners = self.source.to_raster(np.reshape(window, (2, 2)))
        frame = self.source.raster.grid.window
        return bool(self.ignored.covers(shapely.box(*corners.clip(0, frame[2:]).ravel())))


def predict_array(
    model: Model, pixels: np.ndarray, gsd: float | None, threshold: float | None
) -> Prediction:
    """The implementation of `Model.predict`."""
    shape, dtype = np.shape(pixels), getattr(pixels, "dtype", type(pixels).__name__)
    if dtype != np.uint8 or len(shape) != 3 or shape[2] != 3 or 0 in shape:
        raise InputError(
            f"Expected a uint8 array of shape (height, width, 3), got {dtype} {shape}."
        )
    check_options(gsd, threshold)
    height, width, _ = shape
    if not model.spec.gsd:
        scale = model.spec.compute_scale(width, height, None)
        scaled = resize(pixels, *(max(1, round(side * scale)) for side in (width, height)))
        return predict_photo(model, scaled, width, height, threshold)
    predictor = RasterPredictor.from_raster(model, Raster.from_array(pixels, gsd))
    if model.spec.task == "class_map":
        return Prediction(class_map=predictor.predict_class_map())
    results = predictor.predict_blocks(threshold)
    return Prediction(predictor.collect_objects(results), canopy=predictor.collect_canopy(results))


def predict_photo(
    model: Model, scaled: np.ndarray, width: int, height: int, threshold: float | None
) -> Prediction:
    """Predict a photo that was resized to the model's scale from `width` × `height`."""
    prediction = predict_scaled_image(model, scaled, threshold)
    objects, scores, canopy = prediction.objects, prediction.class_scores, prediction.canopy
    if objects is not None:
        objects = objects.transformed(np.divide((width, height), scaled.shape[1::-1]))
        objects = objects.clipped(width, height)
    if canopy is not None:
        canopy = ClassMap(canopy.view(np.uint8)).resized(width, height).indices > 0
    class_map = None if scores is None else compute_class_map(scores).resized(width, height)
    return Prediction(objects, scores, canopy, class_map)


def predict_scaled_objects(
    model: Model, pixels: np.ndarray, threshold: float | None
) -> tuple[Objects, np.ndarray | None]:
    """The objects and canopy of pixels at the model's scale, on one core. No pixel is missing."""
    raster = Raster.from_array(pixels)
    raster = replace(raster, bands=replace(raster.bands, has_mask=True))
    mosaic = Mosaic.from_raster(ScaledRaster.from_scale(raster, 1, 1), model.spec)
    predictor = RasterPredictor(replace(model, workers=1), mosaic)
    results = predictor.predict_blocks(threshold)
    return predictor.collect_objects(results), predictor.collect_canopy(results)


def sample_canopy(
    mosaic: Mosaic,
    load: Callable[[Block], BlockResult],
    to_mosaic: Callable[[np.ndarray], np.ndarray],
    window: Window,
) -> np.ndarray:
    """The canopy mask in a window of another grid: 1, 0, or `UNKNOWN` where none was predicted."""
    matrix = compute_local_affine(to_mosaic, window)
    region = Window.from_points(apply_affine(matrix, window.corners)).intersection(mosaic.window)
    mask = np.full((max(1, region.height), max(1, region.width)), UNKNOWN, np.uint8)
    for block in mosaic.tiling.find_blocks(region):
        shared = block.core.intersection(region)
        if not shared.is_empty and (core := load(block).unpack_canopy(block.core)) is not None:
            mask[shared.slices_in(region)] = core[shared.slices_in(block.core)]
    # OpenCV's coordinates refer to pixel centres. The offset breaks ties the same way everywhere.
    matrix[:, 2] = apply_affine(matrix, np.add(window[:2], 0.5)) - region[:2] - 0.49
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST
    size = (window.width, window.height)
    return cv2.warpAffine(mask, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def check_options(gsd: float | None, threshold: float | None) -> None:
    if gsd is not None and not 0 < gsd < np.inf:
        raise InputError(f"{format_option('gsd')} must be a positive size in m/pixel, not {gsd}.")
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"{format_option('threshold')} must be from 0 to 1, not {threshold}.")


def _raise_read_errors(errors: Mapping[int, str]) -> None:
    if errors:
        raise InputError(" ".join(errors.values()))
