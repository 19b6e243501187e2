"""A loaded model: pixels in; objects, a class map or a canopy mask out."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import shapely

from phytolens.core.class_map import ClassMap
from phytolens.core.errors import InputError, format_option
from phytolens.core.masks import trace_outline
from phytolens.core.objects import Objects
from phytolens.core.spec import ModelSpec
from phytolens.formats.model_file import read_model, resolve_model
from phytolens.inference.augmentation import average_flips
from phytolens.inference.runtime import (
    Runtime,
    count_available_cores,
    create_cpu_runtime,
    create_cuda_runtime,
)
from phytolens.inference.suppression import apply_nms


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's outputs for one image. Those that the model lacks are None.

    Attributes
    ----------
    objects : Objects or None
        Boxes, scores, classes and outlines, in the image's pixels.
    class_scores : numpy.ndarray or None
        (height, width, classes) logits at the model's scale. None for a resampled raster.
    canopy : numpy.ndarray or None
        A boolean (height, width) mask of tree canopy, at the image's size.
    class_map : ClassMap or None
        Each pixel's class, at the image's size. Only `Model.predict` fills it.
    """

    objects: Objects | None = None
    class_scores: np.ndarray | None = None
    canopy: np.ndarray | None = None
    class_map: ClassMap | None = None

    def get_objects(self) -> Objects:
        """Return `objects`, or raise `InputError` if the model predicts none."""
        if self.objects is None:
            raise InputError("The model predicts a class map, and this needs boxes or outlines.")
        return self.objects

    def get_class_scores(self) -> np.ndarray:
        """Return `class_scores`, or raise `InputError` if the model predicts none."""
        if self.class_scores is None:
            raise InputError("The model predicts objects, and this needs a class map.")
        return self.class_scores


@dataclass(frozen=True, eq=False)
class Model:
    """A compiled model, as `load_model` returns it. Thread-safe.

    Attributes
    ----------
    spec : ModelSpec
        The model file's metadata: classes, scale, threshold and card.
    path : pathlib.Path or None
        The model file.
    workers : int
        How many tiles are predicted at once, each on one core.
    tta : bool
        Whether every prediction averages four flips.
    has_canopy : bool
        Whether the model predicts a canopy mask.
    """

    spec: ModelSpec
    runtime: Runtime
    path: Path | None = None
    workers: int = 1
    tta: bool = False
    has_canopy: bool = False

    @property
    def precision(self) -> str:
        return self.spec.precision

    def predict(
        self,
        image: np.ndarray,
        *,
        gsd: float | None = None,
        threshold: float | None = None,
        tta: bool = False,
    ) -> Prediction:
        """Resample an image of any size to the model's scale, tile it, and merge the results.

        Parameters
        ----------
        image : numpy.ndarray
            (height, width, 3) uint8 RGB.
        gsd : float, optional
            The image's ground sample distance in m/pixel, for models of overhead imagery.
        threshold : float, optional
            The minimum score of an object. Defaults to the model's.
        tta : bool
            Average the predictions for four flips, which takes four times as long.

        Returns
        -------
        Prediction
            In the pixels of `image`.
        """
        # The engine imports GDAL, which a command loads while the model compiles.
        from phytolens.inference.engine import predict_array

        return predict_array(self.with_tta(tta), image, gsd, threshold)

    def with_tta(self, tta: bool = True) -> Model:
        """Return a model that shares this one's runtime and, if `tta`, averages four flips."""
        return replace(self, tta=True) if tta else self

    def predict_tile(self, pixels: np.ndarray, threshold: float | None = None) -> Prediction:
        """Run the network on one core, on uint8 RGB that is already at the model's scale."""
        spec, padded = self.spec, self._pad(pixels)
        outputs = (
            average_flips(self.runtime, padded, spec.nms_iou) if self.tta else self.runtime(padded)
        )
        height, width = pixels.shape[:2]
        objects = class_scores = canopy = None
        if "boxes" in outputs:
            threshold = spec.threshold if threshold is None else threshold
            objects = _decode_objects(outputs, threshold, spec.nms_iou, width, height)
        if "class_scores" in outputs:
            class_scores = _upsample(outputs["class_scores"][0], padded.shape)[:height, :width]
        if "canopy" in outputs:
            canopy = _upsample(outputs["canopy"][0], padded.shape)[:height, :width, 0] > 0
        return Prediction(objects, class_scores, canopy)

    def predict_tile_objects(self, pixels: np.ndarray, threshold: float | None = None) -> Objects:
        """The objects of `predict_tile`."""
        return self.predict_tile(pixels, threshold).get_objects()

    def predict_tile_scores(self, pixels: np.ndarray) -> np.ndarray:
        """The logits of `predict_tile`."""
        return self.predict_tile(pixels).get_class_scores()

    def _pad(self, pixels: np.ndarray) -> np.ndarray:
        spec = self.spec
        height, width = pixels.shape[:2]
        if spec.fixed_side and max(height, width) > spec.fixed_side:
            raise ValueError(f"Expected at most {spec.fixed_side} px a side, got {pixels.shape}")
        below, right = (
            spec.fixed_side - side if spec.fixed_side else -side % spec.stride
            for side in (height, width)
        )
        if below == right == 0:
            return np.ascontiguousarray(pixels)
        return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=spec.mean)


def load_model(
    model: str | Path | Model = "crowns",
    device: Literal["cpu", "cuda"] | str = "cpu",
    workers: int | None = None,
) -> Model:
    """Load and compile a model, to reuse it across many images.

    Parameters
    ----------
    model : str, pathlib.Path or Model
        A bundled model's name or a model file. A `Model` is returned as it is.
    device : {"cpu", "cuda"}
        Where the network runs.
    workers : int, optional
        How many cores to use. Defaults to all.

    Returns
    -------
    Model
    """
    if device not in ("cpu", "cuda"):
        raise InputError(f"{format_option('device')} must be cpu or cuda, not {device!r}.")
    if workers is not None and workers < 1:
        raise InputError(f"{format_option('workers')} must be 1 or more, not {workers}.")
    if isinstance(model, Model):
        return model
    workers = workers or count_available_cores()
    path = resolve_model(model)
    graph, spec = read_model(path)
    runtime = create_cuda_runtime(graph) if device == "cuda" else create_cpu_runtime(graph, workers)
    has_canopy = any(output.name == "canopy" for output in graph.graph.output)
    return Model(spec, runtime, path, workers, has_canopy=has_canopy)


def _decode_objects(
    outputs: dict[str, np.ndarray], threshold: float, iou: float, width: int, height: int
) -> Objects:
    candidates = Objects.from_boxes(outputs["boxes"], outputs["scores"], outputs["classes"])
    clipped = replace(candidates, boxes=candidates.boxes.clip(0, [width, height, width, height]))
    indices = np.flatnonzero((clipped.scores >= threshold) & (clipped.sizes >= 1).all(axis=1))
    indices = indices[apply_nms(clipped.boxes[indices], clipped.scores[indices], iou)]
    objects, unclipped = clipped[indices], candidates[indices]
    if "rings" in outputs:
        # Rings are star-shaped in their boxes, so scaling them with the box keeps them valid.
        scale = objects.sizes / unclipped.sizes
        rings = (outputs["rings"][indices] - unclipped.boxes[:, None, :2]) * scale[:, None]
        return replace(objects, outlines=shapely.polygons(rings + objects.boxes[:, None, :2]))
    if "masks" in outputs:
        masks = outputs["masks"][indices]
        outlines = map(_trace_mask, masks, unclipped.boxes, objects.boxes, strict=True)
        objects = replace(objects, outlines=np.array(list(outlines), dtype=object))
        return objects[~shapely.is_empty(objects.outlines)]
    return objects


def _trace_mask(mask: np.ndarray, box: np.ndarray, visible: np.ndarray) -> shapely.Geometry:
    """The outline of a mask that spans `box`, traced on the image's pixels within `visible`."""
    corner = np.floor(visible[:2])
    size = (np.ceil(visible[2:]) - corner).astype(int)
    cells_per_pixel = np.array(mask.shape[::-1]) / (box[2:] - box[:2])
    shift = (corner + 0.5 - box[:2]) * cells_per_pixel - 0.5
    to_mask = np.column_stack([np.diag(cells_per_pixel), shift])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pasted = cv2.warpAffine(mask, to_mask, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return shapely.transform(trace_outline(pasted > 0.5), lambda points: points + corner)


def _upsample(scores: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """(C, h, w) scores as (height, width, C); each class stays contiguous in memory."""
    if scores.shape[1:] != shape[:2]:
        upsampled = np.empty((len(scores), *shape[:2]), np.float32)
        # OpenCV leaves `dst` untouched if its dtype differs from the source's.
        for plane, target in zip(np.asarray(scores, np.float32), upsampled, strict=True):
            cv2.resize(plane, (shape[1], shape[0]), dst=target)
        scores = upsampled
    return scores.transpose(1, 2, 0)
