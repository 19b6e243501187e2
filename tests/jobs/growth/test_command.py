import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from phytolens.cli.main import main
from phytolens.core.errors import InputError
from phytolens.jobs.growth import command, measure
from phytolens.jobs.growth.traits import measure_frame
from tests.support.drawn_tray import Tray, frame_name, logistic, write_series
from tests.support.photos import build_exif, save

POT = Tray(1, 1)


def test_traits_of_known_shape(run, photos):
    pixels = np.full((100, 140, 3), (84, 60, 44), np.uint8)
    pixels[20:60, 30:50] = pixels[40:60, 30:90] = (50, 150, 50)
    save(photos / "corner.png", pixels)
    (row,) = run(photos, mm_per_px=0.5).table("growth")
    assert next(iter(row)) == "image_path"
    expected = {"area_px": 1600, "area_mm2": 400, "width_mm": 30, "height_mm": 20}
    expected |= {"hull_area_mm2": 500, "solidity": 0.8, "greenness": 0.6, "cover": 1600 / 14000}
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-3)


def test_logistic_growth_despite_a_black_frame(run, photos):
    days = range(0, 18, 2)
    write_series(photos, Tray(1, 1, 160), {d: logistic(d, 3000, 0.5, 7) for d in days}, ".png")
    night = np.random.default_rng(0).integers(0, 12, (200, 200, 3), np.uint8)
    save(photos / frame_name(4.5), night)
    outputs = run(photos)
    assert (outputs.areas()[3], outputs.column("flag")[3]) == (None, "dark")
    assert set(outputs.column("area_mm2")) == {""}
    (plant,) = outputs.table("plants")
    assert float(plant["logistic_capacity_px"]) == pytest.approx(3000, rel=0.05)
    assert float(plant["logistic_rate_per_day"]) == pytest.approx(0.5, rel=0.05)


def test_series_without_plants_has_zero_areas(run, photos):
    write_series(photos, Tray(2, 2), {0: 0, 1: 0})
    assert run(photos).areas() == [0, 0]
    assert run(photos, grid="2x2").areas(4) == [0, 0]


def test_cover_excludes_blank_borders(run, photos):
    pixels = POT.frame(1000)[0]
    save(photos / "a/plain.png", pixels)
    save(photos / "b/barred.png", np.pad(pixels, ((40, 40), (0, 0), (0, 0))))
    plain, barred = map(float, run(photos).column("cover"))
    assert barred == pytest.approx(plain, rel=0.01)


def test_file_formats_give_same_mask(run, photos):
    image = Image.fromarray(Tray(1, 2).frame([400, 1200])[0])
    save(photos / "plain/x.png", image)
    save(photos / "turned/x.JPG", image.transpose(Image.ROTATE_90), exif=build_exif(orientation=6))
    save(photos / "é 植物/x.webp", image, lossless=True)
    save(photos / "cmyk/x.tif", image.convert("CMYK"), quality=None)
    save(photos / "palette/x.png", image.quantize(64))
    for junk in ("Thumbs.db", "._x.jpg", ".hidden/x.jpg"):
        (photos / junk).parent.mkdir(exist_ok=True)
        (photos / junk).write_bytes(b"junk")
    for _ in range(2):
        outputs = run(photos, output=photos / "results")
    names = outputs.column("image_path")
    assert len(names) == 5
    assert "é 植物/x.webp" in names
    for name in names:
        assert (outputs.mask(name) == outputs.mask("plain/x.png")).mean() > 0.995


def test_corrupt_photos_are_reported_and_skipped(photos, tmp_path, plant_model, capsys):
    write_series(photos, POT, {0: 300, 1: 400, 2: 500})
    broken = photos / frame_name(1)
    broken.write_bytes(broken.read_bytes()[:900])
    (photos / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    save(photos / "grey/x.png", Image.fromarray(POT.frame(300)[0]).convert("L"))
    out = tmp_path / "out"
    assert main(["growth", str(photos), "-o", str(out), "--model", str(plant_model)]) == 1
    messages = capsys.readouterr().err
    assert all(text in messages for text in (broken.name, "phone.HEIC", "No colour in grey/x.png"))
    assert len((out / "growth.csv").read_text().splitlines()) == 1 + 3


def test_resumed_run_gives_identical_outputs(run, photos, tmp_path, monkeypatch):
    write_series(photos, Tray(1, 2), {day: 300 + 100 * day for day in range(5)})
    whole = run(photos, output=tmp_path / "whole", workers=2)

    def stop(plan, aligned, record):
        if aligned.frame.day == 3:
            raise KeyboardInterrupt
        return measure_frame(plan, aligned, record)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(measure, "measure_frame", stop)
        run(photos)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".phytolens"]
    monkeypatch.setattr(command, "mask_photo", None)
    resumed = run(photos)
    for name in ("growth.csv", "plants.csv", *(f"masks/{frame_name(d, '.png')}" for d in range(5))):
        assert (resumed.directory / name).read_bytes() == (whole.directory / name).read_bytes()
    assert json.loads((resumed.directory / "run.json").read_text())["resumed_photos"] == 5


@pytest.mark.parametrize(
    "option", [{"grid": "4"}, {"grid": "900x900"}, {"mm_per_px": 0}, {"mm_per_px": 1e300}]
)
def test_invalid_option_is_rejected(run, photos, option):
    with pytest.raises(InputError, match=f"Invalid {next(iter(option))}="):
        run(write_series(photos, POT, {0: 300}), **option)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frames(run, tmp_path):
    peaks = []
    for count in (5, 250, 500):
        write_series(tmp_path / str(count), Tray(1, 2), {k / 24: 500 + k for k in range(count)})
        tracemalloc.start()
        run(tmp_path / str(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_no_torch_is_imported(photos, tmp_path, plant_model):
    write_series(photos, POT, {0: 300})
    script = (
        "import sys, phytolens; phytolens.growth(sys.argv[1], output=sys.argv[2], "
        "model=sys.argv[3]); assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script, photos, tmp_path / "out", plant_model], check=True
    )
