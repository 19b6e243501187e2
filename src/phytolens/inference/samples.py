"""Predict images on disk, from photos to mosaics, with results in their own pixels."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

from phytolens.core.class_map import ClassMap
from phytolens.core.errors import InputError, format_option
from phytolens.core.objects import Objects
from phytolens.core.progress import track_progress
from phytolens.core.sample import Sample
from phytolens.core.spec import ModelSpec
from phytolens.formats.images import MAX_PIXELS
from phytolens.formats.rasters import RASTER_SUFFIXES, Raster, open_raster
from phytolens.formats.sample_pixels import is_raster, read_pixels
from phytolens.inference.engine import RasterPredictor, check_options, predict_photo
from phytolens.inference.execution import ordered_map
from phytolens.inference.model import Model, Prediction
from phytolens.inference.tiling import BLOCK_SIDE

_MOSAIC_PIXELS = 16 * BLOCK_SIDE**2


def apply_default_gsd(samples: Sequence[Sample], gsd: float | None) -> list[Sample]:
    """Set `gsd` on the samples that have no georeference."""
    check_options(gsd, None)
    return [replace(sample, gsd=sample.gsd or gsd) for sample in samples]


def has_outlines(spec: ModelSpec) -> bool:
    return spec.task == "instances" or bool(spec.options.get("outlines"))


def compute_sample_scale(sample: Sample, spec: ModelSpec) -> float:
    return spec.compute_scale(sample.width, sample.height, sample.gsd)


def describe_scale(spec: ModelSpec) -> str:
    if spec.gsd:
        return f"images are resampled to {spec.gsd:.3g} m/pixel"
    if sides := (spec.image_side and (spec.image_side,)) or spec.side_limits:
        return f"images are resized to {' to '.join(map(str, sides))} px on the longer side"
    return "images keep their size"


def describe_assumed_gsd(samples: Sequence[Sample], spec: ModelSpec) -> str | None:
    count = sum(sample.gsd is None for sample in samples)
    if not (spec.gsd and count):
        return None
    return (
        f"Images with no georeference ({count:,}) are assumed to have the model's resolution, "
        f"{spec.source_gsd or spec.gsd:.3g} m/pixel. If they do not, set {format_option('gsd')}."
    )


def map_samples[Result](
    function: Callable[[Sample], Result], samples: Sequence[Sample], model: Model, description: str
) -> Generator[Result]:
    """Map in order: small images in parallel, or mosaics in turn with their blocks in parallel."""
    largest = max(
        (s.width * s.height * compute_sample_scale(s, model.spec) ** 2 for s in samples), default=0
    )
    workers = 1 if largest > _MOSAIC_PIXELS else model.workers
    yield from track_progress(ordered_map(function, samples, workers), len(samples), description)


def predict_objects(model: Model, sample: Sample, threshold: float | None = None) -> Objects:
    """Blocks without imagery, and those within the sample's ignore regions, are skipped."""
    if _is_photo(sample, model.spec):
        return _predict_photo(model, sample, threshold).get_objects()
    predictor = _create_predictor(model, sample)
    return predictor.collect_objects(predictor.predict_blocks(threshold))


def predict_class_map(model: Model, sample: Sample) -> ClassMap:
    """Pixels without imagery are `UNKNOWN`."""
    if _is_photo(sample, model.spec):
        class_map = _predict_photo(model, sample, None).class_map
        assert class_map is not None
        return class_map
    return _create_predictor(model, sample).predict_class_map()


def _is_photo(sample: Sample, spec: ModelSpec) -> bool:
    """Whether Pillow decodes the image, and black or white areas count as imagery."""
    return not (spec.gsd or sample.bands or is_raster(sample.path))


def _predict_photo(model: Model, sample: Sample, threshold: float | None) -> Prediction:
    scale = compute_sample_scale(sample, model.spec)
    if sample.width * sample.height * scale**2 > MAX_PIXELS:
        raise InputError(
            f"{sample.path} exceeds {MAX_PIXELS // 10**6} megapixels at the model's scale."
        )
    pixels = read_pixels(sample, scale)
    return predict_photo(model, pixels, sample.width, sample.height, threshold)


def _create_predictor(model: Model, sample: Sample) -> RasterPredictor:
    if sample.bands or is_raster(sample.path) or sample.path.suffix.lower() in RASTER_SUFFIXES:
        raster = open_raster(sample.path, sample.bands, sample.gsd)
    else:  # A format that only Pillow decodes, or an image embedded in a label file.
        raster = replace(Raster.from_array(read_pixels(sample), sample.gsd), path=sample.path)
    return RasterPredictor.from_raster(model, raster, sample.ignored)
