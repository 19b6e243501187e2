from datetime import datetime, timedelta

import numpy as np
import pytest

from phytolens.core.errors import InputError
from phytolens.jobs.growth.name_times import infer_date_order, parse_time, parse_time_of_day


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("raspiU_cameraA.2021.09.07-20.30.01", "2021-09-07T20:30:01"),
        ("10.9.1.241_pos-165-003-020_2019-10-22-11-05_crop-img11", "2019-10-22T11:05:00"),
        ("FPWW0220032_RGB1_20180124_115802_6", "2018-01-24T11:58:02"),
        ("2021_06_30_20_rgb", "2021-06-30T20:00:00"),
        ("cam_0_1730496602", "2024-11-01T21:30:02+00:00"),
        ("1730496602500", "2024-11-01T21:30:02.500000+00:00"),
        ("PXL_20240501_120304567", "2024-05-01T12:03:04.567000"),
        ("2024-05-01T12:30:00+02:00", "2024-05-01T12:30:00+02:00"),
        ("20240501T123000Z", "2024-05-01T12:30:00+00:00"),
        ("Photo 2024-05-01 at 1.05.03 PM", "2024-05-01T13:05:03"),
        ("2024-05-01_08h30m15s", "2024-05-01T08:30:15"),
        ("2024-5-1", "2024-05-01T00:00:00"),
        ("2024-05-01_7", "2024-05-01T00:00:00"),
        ("03.04.2024 9:15", "2024-04-03T09:15:00"),
        ("tray_1May2024_0830", "2024-05-01T08:30:00"),
        ("May 1, 2024", "2024-05-01T00:00:00"),
        ("240501_083000", "2024-05-01T08:30:00"),
    ],
)
def test_timestamp_formats(name, expected):
    assert parse_time(name).time.isoformat() == expected


@pytest.mark.parametrize(
    "name",
    ["rgb_00_03_000_00", "IMG_2024", "DSC01234", "20241399", "frame_000000000001", "Monday2"],
)
def test_other_numbers_are_not_parsed(name):
    assert parse_time(name) == (name, None, False, None)


@pytest.mark.parametrize(
    "form", ["%Y%m%d%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y_%m_%d %H%M%S", "%d.%m.%Y-%H.%M.%S"]
)
def test_random_timestamps_round_trip(form):
    for seconds in np.random.default_rng(0).integers(0, 10**9, 100):
        timestamp = datetime(2000, 1, 1) + timedelta(seconds=int(seconds))
        assert parse_time(f"cam2_{timestamp:{form}}_rgb")[:2] == ("cam2__rgb", timestamp)


def test_ambiguous_date_requires_date_order():
    with pytest.raises(InputError, match=r"03-04-2024.*date_order='dmy'"):
        parse_time("03-04-2024")
    assert parse_time("03-04-2024", infer_date_order(["03-04-2024", "03-25-2024"])).time.month == 3
    assert parse_time("03-04-2024", infer_date_order(["03-04-2024", "25-04-2024"])).time.month == 4


def test_days_of_an_experiment():
    assert [parse_time(name).day for name in ("day0", "tray_DAS12", "Day 3", "7dpi")] == [
        0,
        12,
        3,
        7,
    ]


def test_counter_is_not_time_of_day():
    assert parse_time_of_day("IMG_1230") is None
    assert (
        parse_time_of_day("cam_08-30")[1].isoformat()
        == parse_time_of_day("0830")[1].isoformat()
        == "08:30:00"
    )
