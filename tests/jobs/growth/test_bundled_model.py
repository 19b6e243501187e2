"""The bundled model, on drawn trays and on the public series."""

import numpy as np
import pytest

from phytolens.formats.model_file import list_bundled_models
from tests.support.drawn_tray import Tray
from tests.support.photos import save

pytestmark = pytest.mark.skipif(
    "growth" not in list_bundled_models(), reason="needs the growth model"
)


@pytest.mark.parametrize("lamp", [(1, 1, 1), (1.3, 0.9, 0.3), (1.3, 0.7, 1.3)])
def test_drawn_plants_under_lamps(run, photos, lamp):
    pixels, expected = Tray(1, 2, pitch=300).frame([12000, 8000])
    save(photos / "tray.png", (pixels * lamp).clip(0, 255).astype(np.uint8))
    actual = run(photos, model="growth").mask("tray.png")
    assert (actual == expected)[(actual > 0) | (expected > 0)].mean() > 0.85


@pytest.mark.slow
def test_public_series(run, public_data):
    outputs = run(public_data / "plants/series", model="growth", workers=2)
    plants = outputs.table("plants")
    tray = [plant for plant in plants if plant["series"] == "arabidopsis-tray"]
    assert (outputs.result.series, len(tray), len(plants)) == (4, 16, 19)
    assert [plant["plant_id"] for plant in tray if plant["peak_area_px"] == "0"] == ["1", "2", "15"]
    assert plants[-1]["series"] == "iss-chamber"
    assert plants[-1]["emergence_time"] > "2024-11-10"
