import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

from phytolens.core.errors import InputError, PhytolensWarning
from phytolens.inference.model import load_model
from phytolens.jobs.growth.measure import measure_plants
from phytolens.jobs.growth.plot import plot_plants
from tests.support.drawn_tray import Tray, frame_name, write_series

TRAY = Tray(1, 2, habit="disc")
AREAS = {day: 500 * np.exp(0.2 * day) for day in (0, 1, 6)}


@pytest.fixture(scope="module")
def model(plant_model):
    return load_model(plant_model, workers=1)


def test_function_and_command_give_same_tables(run, photos, tmp_path, model):
    write_series(photos, TRAY, AREAS)
    layout = pd.DataFrame({"plant_id": [1, 2], "treatment": ["007", "NA"]})
    layout.to_csv(tmp_path / "layout.csv", index=False)
    result = run(photos, layout=tmp_path / "layout.csv", mm_per_px=0.5).result
    files = set(tmp_path.rglob("*"))
    for per_plant, expected in (False, result.table), (True, result.plant_table):
        table = measure_plants(
            photos, layout=layout, mm_per_px=0.5, per_plant=per_plant, model=model
        )
        pd.testing.assert_frame_equal(table, expected, check_exact=True)
        assert table.treatment[:2].tolist() == ["007", "NA"]
    assert set(tmp_path.rglob("*")) == files


@pytest.mark.parametrize(
    "times",
    [
        [6, 0, 1],
        pd.Series(pd.to_datetime(["2024-05-07", "2024-05-01", "2024-05-02"])),
        pd.DataFrame({"image": [0, 1, 2], "day": [6, 0, 1]}),
    ],
)
def test_images_in_memory_are_ordered_by_times(model, times):
    first, second, last = (TRAY.frame(area)[0] for area in AREAS.values())
    images = [last, Image.fromarray(first), second]
    table = measure_plants(images, times=times, per_plant=True, model=model)
    assert table.relative_growth_rate_per_day.tolist() == pytest.approx([0.2, 0.2], rel=0.03)
    assert table.image_path.tolist() == ["0", "0"]


def test_images_without_times_warn_and_wrong_times_are_rejected(model):
    images = np.stack([TRAY.frame(area)[0] for area in AREAS.values()])
    with pytest.warns(PhytolensWarning, match=r"No capture times.*times="):
        assert measure_plants(images, model=model).frame.tolist() == [1, 1, 2, 2, 3, 3]
    for times, message in ([0, 1], "2 values for 3"), (["a", "b", "c"], "datetimes or day"):
        with pytest.raises(InputError, match=message):
            measure_plants(images, times=times, model=model)


def test_plots_show_curves_or_boxes(photos, model):
    table = measure_plants(write_series(photos, TRAY, AREAS, ".png"), mm_per_px=0.5, model=model)
    curve, _ = plot_plants(table, ax=Figure().subplots()).lines
    expected = [(day, area / 4) for day, area in AREAS.items()]
    np.testing.assert_allclose(curve.get_xydata(), expected, rtol=0.05)
    axes = plot_plants(table, photos / frame_name(6, ".png"), ax=Figure().subplots())
    centres = [patch.get_center() for patch in axes.patches]
    np.testing.assert_allclose(centres, TRAY.plant_centres, atol=1)
