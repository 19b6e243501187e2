"""`phytolens predict`: a model's predictions, in a format that labelling tools open."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import shapely

from phytolens.core.class_map import ClassMap
from phytolens.core.errors import InputError, emit_warning
from phytolens.core.objects import Objects
from phytolens.core.sample import LabelSet, Sample
from phytolens.formats.images import PHOTO_SUFFIXES, find_images
from phytolens.formats.labels import LabelFormat, write_labels
from phytolens.formats.raster_bands import parse_bands
from phytolens.formats.rasters import RASTER_SUFFIXES
from phytolens.formats.records import Record
from phytolens.formats.sample_pixels import read_header
from phytolens.inference.model import Model, load_model
from phytolens.inference.samples import (
    apply_default_gsd,
    has_outlines,
    map_samples,
    predict_class_map,
    predict_objects,
)
from phytolens.jobs.options import (
    Fraction,
    PositiveInteger,
    PositiveNumber,
    flatten_inputs,
    validate_options,
)
from phytolens.reports.prediction_report import write_prediction_report
from phytolens.runner.output_directory import OutputDirectory
from phytolens.runner.result_cache import ResultCache
from phytolens.runner.run_record import RunRecord, describe_model
from phytolens.runner.run_result import RunResult

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_FORMATS: dict[str, LabelFormat] = {
    "boxes": "csv",
    "instances": "coco",
    "class_map": "masks",
}


@dataclass(frozen=True, eq=False)
class PredictResult(RunResult):
    """The result of `predict`.

    `table` has a row for each object with its box, label and score. For a class map, it has a row
    for each image and label with its `pixel_count`.

    Attributes
    ----------
    output : pathlib.Path
        The output directory.
    format : str
        The label format that was written.
    images : int
        The number of images that were predicted.
    lost : list of str
        What the format could not represent.
    """

    output: Path
    format: str
    images: int
    lost: list[str]
    _columns: dict[str, np.ndarray] = field(repr=False)

    def _load_table(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._columns)

    def __str__(self) -> str:
        images = f"{self.images:,} image{'s' * (self.images != 1)}"
        lines = [f"Wrote predictions for {images} as {self.format} into {self.output}."]
        for title, entries in (("Lost in this format:", self.lost), ("Failed:", self.failures)):
            lines += [title, *(f"  {entry}" for entry in entries)] if entries else []
        return "\n".join(lines)


@validate_options
def predict(
    model: str | Path | Model,
    *inputs: str | Path,
    output: str | Path,
    to: LabelFormat | None = None,
    threshold: Fraction | None = None,
    outlines: bool = True,
    copy_images: bool | None = None,
    gsd: PositiveNumber | None = None,
    bands: str | Sequence[int] | None = None,
    tta: bool = False,
    device: Literal["cpu", "cuda"] = "cpu",
    workers: PositiveInteger | None = None,
    overwrite: bool = False,
) -> PredictResult:
    """Write a model's predictions in a label format.

    Parameters
    ----------
    model
        A model file, or a bundled model's name.
    inputs
        Photos and rasters, or directories of them.
    output
        The directory to write into.
    to
        The label format. Defaults to csv for boxes, coco for instances, masks for class maps.
    threshold
        The minimum score of an object, from 0 to 1. Defaults to the model's.
    outlines
        Keep outlines where the model predicts them. Otherwise objects are plain boxes.
    copy_images
        Copy the images beside the labels, as labelling tools expect. Defaults to true, except
        for csv and gpkg.
    gsd
        Ground sample distance in m/pixel, for images without a CRS.
    bands
        The numbers of the red, green and blue bands, such as 3,2,1, where the file has no tags.
    tta
        Average the predictions for four flips. The network takes four times as long.
    device
        Where the network runs.
    workers
        How many cores to use. Defaults to all.
    overwrite
        Replace the results for other inputs, and edited files, in the output directory.

    Returns
    -------
    PredictResult
    """
    paths = flatten_inputs(inputs)
    with RunRecord("predict", paths, {"inputs": paths}) as record:
        loaded = load_model(model, device, workers).with_tta(tta)
        spec, record.model = loaded.spec, describe_model(loaded)
        format = to or DEFAULT_FORMATS[spec.task]
        samples = apply_default_gsd(_find_samples(paths, parse_bands(bands), record.failures), gsd)
        outlines = outlines and has_outlines(spec) and (format != "csv" or spec.task == "instances")
        copy_images = format not in ("csv", "gpkg") if copy_images is None else copy_images
        key = {"threshold": threshold, "gsd": gsd, "bands": bands, "outlines": outlines}
        key |= {"tta": loaded.tta, "device": device}
        record.options |= key | {"to": format, "copy_images": copy_images}
        files = [*filter(None, [loaded.path]), *(sample.path for sample in samples)]
        with OutputDirectory(output, record, files, overwrite) as directory:
            report_path = directory.stage("report.html")
            cache = directory.open_cache(model=record.model, **key)

            def predict_sample(sample: Sample) -> dict[str, np.ndarray] | str:
                try:
                    entry, _ = cache.get_or_compute(
                        sample.path, lambda: _predict_record(loaded, sample, threshold, outlines)
                    )
                except InputError as error:
                    return str(error)
                return _get_columns(entry, sample.name, spec.classes)

            predicted, tables = _CachedSamples(cache), []
            with closing(map_samples(predict_sample, samples, loaded, "Predicting")) as results:
                for sample, result in zip(samples, results, strict=True):
                    if isinstance(result, str):
                        record.failures.append(result)
                    else:
                        predicted.samples.append(sample)
                        tables.append(result)
            if not predicted:
                raise InputError("\n".join(record.failures))
            task = spec.task if spec.task == "class_map" else "instances" if outlines else "boxes"
            labels = LabelSet(cast(list[Sample], predicted), spec.classes, task)
            lost = write_labels(labels, format, directory.staging_directory, copy_images)
            columns = {name: np.concatenate([t[name] for t in tables]) for name in tables[0]}
            model_name = loaded.path.stem if loaded.path else spec.network
            write_prediction_report(
                report_path, labels, columns, model_name, record.warnings + lost, record.failures
            )
            directory.publish(lost=lost)
    return PredictResult(
        *(Path(output), format, len(predicted), lost, columns),
        warnings=record.warnings,
        failures=record.failures,
    )


def _find_samples(
    inputs: list[Path], bands: tuple[int, ...] | None, failures: list[str]
) -> list[Sample]:
    samples = []
    for path, name in find_images(inputs, PHOTO_SUFFIXES | RASTER_SUFFIXES):
        try:
            header = read_header(path)
        except InputError as error:
            failures.append(str(error))
            continue
        if header.is_height_raster:
            emit_warning(f"{path} holds heights, not colours, and is skipped.")
        else:
            gsd = header.grid.gsd if header.grid else None
            samples.append(Sample(name, path, header.width, header.height, gsd=gsd, bands=bands))
    if not samples and not failures:
        raise InputError("None of the inputs is a colour image.")
    return samples


def _predict_record(
    model: Model, sample: Sample, threshold: float | None, outlines: bool
) -> Record:
    if model.spec.task == "class_map":
        return {"indices": predict_class_map(model, sample).indices}
    objects = predict_objects(model, sample, threshold)
    record: Record = {"boxes": objects.boxes, "scores": objects.scores, "classes": objects.classes}
    if outlines:
        record["outlines"] = shapely.geometrycollections(objects.shapes()).wkb if objects else b""
    return record


def _get_columns(record: Record, name: str, classes: Sequence[str]) -> dict[str, np.ndarray]:
    labels = np.array(classes, dtype=object)
    if "indices" in record:
        counts = ClassMap(record["indices"]).pixel_counts(len(classes))
        columns = {"label": labels, "pixel_count": counts}
    else:
        columns = dict(zip(("xmin", "ymin", "xmax", "ymax"), record["boxes"].T, strict=True))
        columns |= {"label": labels[record["classes"]], "score": record["scores"]}
    return {"image_path": np.full(len(columns["label"]), name, dtype=object)} | columns


class _CachedSamples(Sequence[Sample]):
    """Samples whose predictions are read from the cache on access, to keep memory constant."""

    def __init__(self, cache: ResultCache) -> None:
        self._cache = cache
        self.samples: list[Sample] = []

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Any) -> Any:
        sample = self.samples[index]
        record = self._cache[sample.path]
        if "indices" in record:
            return replace(
                sample, read_class_map=lambda: ClassMap(self._cache[sample.path]["indices"])
            )
        shapes = record.pop("outlines", None)
        outlines = shapely.get_parts(shapely.from_wkb(shapes)) if shapes else None
        return replace(sample, objects=Objects(**record, outlines=outlines))
