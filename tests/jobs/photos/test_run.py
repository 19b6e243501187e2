import json

import numpy as np
import pytest
from PIL import Image

from phytolens.core.errors import InputError, PhytolensWarning
from phytolens.core.spec import ModelSpec
from phytolens.formats.vectors import read_layer
from phytolens.inference.model import Model
from phytolens.jobs.photos.run import open_photo_run
from phytolens.runner.overwrite_guard import OverwriteError
from tests.support.photos import build_exif, save, street

MODEL = Model(ModelSpec("segmenter", "class_map", ("a", "b"), image_side=40), None, workers=2)


@pytest.fixture
def photos(tmp_path):
    for index in range(12):
        save(tmp_path / f"in/{index}.png", street(16 + index, 12))
    return tmp_path / "in"


def run_job(photos, interrupt_at=None, **options):
    """Return the run, the records, and the names of the photos that were measured."""
    measured, records = [], []

    def measure(photo):
        measured.append(photo.name)
        pixels = photo.read_model_input(MODEL.spec)
        if photo.name == options.get("invalid"):
            raise InputError("invalid content")
        return {"size": pixels.shape[1::-1], "mask": (pixels[..., 1] > 140) * 300}

    with open_photo_run("job", [photos], photos.parent / "out", MODEL, options) as run:
        with run.open_point_layer({"lon": float}) as points:
            for photo, record in run.map(measure, export=lambda p, r: run.write_mask(p, r["mask"])):
                points.write({"lon": 1.0, "lat": 2.0})
                points.flush()
                if photo.index == interrupt_at:
                    raise KeyboardInterrupt
                records.append(record)
        run.publish()
    return run, records, measured


def interrupt_job(photos):
    with pytest.raises(KeyboardInterrupt):
        run_job(photos, interrupt_at=3)


def test_records_are_in_order_and_at_model_scale(photos):
    _, records, _ = run_job(photos)
    assert [record["size"] for record in records] == [[40, round(480 / w)] for w in range(16, 28)]
    assert records[0].keys() == {"size", "mask"}


def test_mask_has_upright_size_and_keeps_ids_above_255(photos):
    save(photos / "0.png", street(400, 300), exif=build_exif(orientation=6))
    run_job(photos)
    mask = np.array(Image.open(photos.parent / "out/masks/0.png"))
    assert (mask.shape, np.unique(mask).tolist()) == ((400, 300), [0, 300])


def test_interrupted_run_publishes_nothing_and_resumes(photos):
    interrupt_job(photos)
    output = photos.parent / "out"
    assert [path.name for path in output.iterdir()] == [".phytolens"]
    _, records, measured = run_job(photos)
    assert len(records) == len(list(output.glob("masks/*"))) == 12
    assert len(read_layer(output / "job.gpkg")) == 12
    assert "11.png" in measured  # Pending work is bounded.
    assert not {"0.png", "1.png", "2.png", "3.png"} & set(measured)
    assert json.loads((output / "run.json").read_text())["resumed_photos"] == 12 - len(measured)


@pytest.mark.parametrize("change", ["photo", "option", "truncated cache"])
def test_change_invalidates_cache(photos, change):
    interrupt_job(photos)
    if change == "photo":
        save(photos / "1.png", street(30, 30))
    if change == "truncated cache":
        for path in photos.parent.glob("out/.phytolens/**/*.npz"):
            path.write_bytes(b"")
    _, _, measured = run_job(photos, **({"a": 1} if change == "option" else {}))
    assert len(measured) == 12


def test_failed_photos_are_recorded_and_have_no_mask(photos):
    (photos / "5.png").write_text("not an image")
    run, records, _ = run_job(photos, invalid="7.png")
    output = photos.parent / "out"
    assert len(records) == len(list(output.glob("masks/*"))) == 10
    assert "5.png" in run.record.failures[0]
    assert run.record.failures[1:] == [f"{photos / '7.png'}: invalid content"]
    assert json.loads((output / "run.json").read_text())["failures"] == run.record.failures


def test_greyscale_warning_survives_resume(photos):
    save(photos / "1.png", street()[..., 1])
    interrupt_job(photos)
    with pytest.warns(PhytolensWarning, match=r"No colour in 1\.png:"):
        assert len(run_job(photos)[0].record.warnings) == 1


def test_foreign_mask_stops_run(photos):
    mask = save(photos.parent / "out/masks/2.png", street())
    before = mask.read_bytes()
    with pytest.raises(OverwriteError):
        run_job(photos)
    assert mask.read_bytes() == before
