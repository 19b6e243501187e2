import numpy as np
import pytest

from phytolens.core.errors import InputError
from tests.support.drawn_tray import Tray, write_series
from tests.support.photos import build_exif, save

POT = Tray(1, 1, pitch=60, margin=6)


def write_photos(directory, names, times=None):
    """Plants that grow in the order of `names`."""
    for index, name in enumerate(names):
        exif = build_exif(time=times and times[index])
        save(directory / name, POT.frame(200 + 40 * index)[0], exif=exif)
    return names


def group_by_series(outputs):
    actual = {}
    for row in outputs.table("growth"):
        actual.setdefault(row["series"], []).append(row["image_path"])
    return actual


def test_exif_orders_frames(run, photos):
    times = ["2024:05:01 08:00:00", "2024:05:01 20:00:00", "2024:05:03 08:00:00"]
    names = write_photos(photos, ["c.jpg", "a.jpg", "b.jpg"], times)
    outputs = run(photos)
    assert outputs.column("image_path") == names
    assert outputs.column("time")[1] == "2024-05-01T20:00:00"
    assert outputs.column("day") == ["0.0", "0.5", "2.0"]


def test_names_override_constant_exif_time(run, photos):
    write_photos(photos, ["25-04-2024.jpg", "02-05-2024.jpg"], ["2025:01:01 10:00:00"] * 2)
    assert run(photos).column("day") == ["0.0", "7.0"]


def test_times_table_overrides_names(run, photos, tmp_path):
    names = write_photos(photos, ["2024-01-02.jpg", "2024-01-01.jpg"])
    table = tmp_path / "times.csv"
    rows = "C:\\exp\\2024-01-01.JPG;14.05.2024;9:00\n2024-01-02;12.05.2024;21:00\n"
    table.write_text(f"\ufeffMy times\nImage;Date;Time\n{rows}", encoding="utf-8")
    outputs = run(photos, times=table)
    assert (outputs.column("image_path"), outputs.column("day")) == (names, ["0.0", "1.5"])
    table.write_text("image,time\n2024-01-01.jpg,noon\n")
    with pytest.raises(InputError, match=r"times\.csv:2"):
        run(photos, times=table)


def test_without_times_names_are_in_natural_order(run, photos):
    names = write_photos(photos, ["f1.png", "f2.png", "f10.png"])
    outputs = run(photos)
    assert outputs.column("image_path") == names
    assert set(outputs.column("time")) == {""}
    (plant,) = outputs.table("plants")
    assert plant["relative_growth_rate_per_day"] == ""
    assert float(plant["relative_growth_rate_per_frame"]) > 0
    assert "natural order" in outputs.report


def test_one_frame_without_a_time_is_flagged(run, photos):
    write_photos(photos, ["day0.png", "day3.png", "extra.png"])
    outputs = run(photos)
    assert outputs.column("day") == ["0.0", "3.0", ""]
    assert outputs.column("flag") == ["", "", "no_time"]


def test_rates_are_per_elapsed_time(run, photos):
    write_series(
        photos, Tray(1, 1, 200), {day: 500 * np.exp(0.25 * day) for day in (1, 2, 9)}, ".png"
    )
    (plant,) = run(photos).table("plants")
    assert float(plant["relative_growth_rate_per_day"]) == pytest.approx(0.25, rel=0.03)
    assert plant["logistic_capacity_px"] == plant["emergence_time"] == ""


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a/1.png", "a/2.png", "b/1.png", "b/2.png"], {"a": [0, 1], "b": [2, 3]}),
        (["2024-05-01/x.png", "2024-05-02/x.png", "2024-05-10/y.png"], {"photos": [0, 1, 2]}),
        (
            ["c/2024/05/01/0800.png", "c/2024/05/01/2000.png", "c/2024/05/02/0800.png"],
            {"c": [0, 1, 2]},
        ),
        (["Day 1/a.png", "Day 2/a.png", "Day 1/b.png", "Day 2/b.png"], {"a": [0, 1], "b": [2, 3]}),
        (
            ["20240501_a.png", "20240502_a.png", "20240501_b.png", "20240502_b.png"],
            {"a": [0, 1], "b": [2, 3]},
        ),
        (
            ["a_20240501.png", "a_20240502.png", "b_20240503.png", "b_20240504.png"],
            {"photos": [0, 1, 2, 3]},
        ),
        (
            ["20240301/day1.png", "20240301/day9.png", "20240401/day1.png", "20240401/day9.png"],
            {"20240301": [0, 1], "20240401": [2, 3]},
        ),
    ],
)
def test_series_grouping(run, photos, names, expected):
    write_photos(photos, names)
    assert group_by_series(run(photos)) == {
        key: [names[k] for k in indices] for key, indices in expected.items()
    }


def test_daily_counter_reset_is_one_series(run, photos):
    names = [f"2024-05-0{day}/capt{count}.jpg" for day in (1, 2) for count in (1, 2, 3)]
    write_photos(
        photos, names, [f"2024:05:0{day} {hour}:00:00" for day in (1, 2) for hour in (10, 14, 18)]
    )
    assert group_by_series(run(photos)) == {"photos": names}


@pytest.mark.parametrize("counts", [("0001", "0002", "0003"), ("1258", "1259", "1260")])
def test_counter_after_date_is_not_time_of_day(run, photos, counts):
    names = write_photos(photos, [f"20240501_{count}.png" for count in counts])
    outputs = run(photos)
    assert (outputs.column("image_path"), outputs.column("day")) == (names, [""] * 3)


def test_each_input_directory_is_a_series(run, photos):
    write_photos(photos, ["a/1.png", "b/2.png"])
    assert group_by_series(run(photos / "a", photos / "b")) == {"a": ["1.png"], "b": ["2.png"]}
