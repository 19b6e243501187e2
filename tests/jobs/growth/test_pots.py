"""Pots and ids, against the ids that were drawn."""

import cv2
import numpy as np
import pytest

from tests.support.drawn_tray import Tray, frame_name
from tests.support.photos import save


def write_frames(directory, frames):
    for day, (pixels, _) in enumerate(frames):
        save(directory / frame_name(day, ".png"), pixels)
    return [ids for _, ids in frames]


def assert_same_ids(outputs, expected_masks, min_agreement=0.999):
    for day, expected in enumerate(expected_masks):
        actual = outputs.mask(frame_name(day))
        both = (actual > 0) & (expected > 0)
        assert both.sum() >= 0.85 * max(np.count_nonzero(expected), np.count_nonzero(actual))
        assert (actual == expected)[both].sum() >= min_agreement * both.sum()


@pytest.mark.parametrize(
    ("tray", "bare"),
    [
        (Tray(2, 3), [0]),
        (Tray(3, 4), [0, 1, 2, 3, 7, 11]),
        (Tray(3, 3), [0, 1, 2, 3, 5, 6, 7]),
        (Tray(1, 4), [1]),
        (Tray(2, 2, habit="leaves"), []),
        (Tray(2, 3, habit="disc", has_pots=False), [4]),
        (Tray(2, 4, habit="disc", has_pots=False), [1, 5]),
    ],
)
def test_planted_and_bare_pots_are_numbered_row_major(run, photos, tray, bare):
    planted = ~np.isin(np.arange(tray.rows * tray.columns), bare)
    expected_masks = write_frames(
        photos, [tray.frame(planted * area) for area in (0, 300, 700, 1400)]
    )
    outputs = run(photos)
    assert_same_ids(outputs, expected_masks)
    plants = outputs.table("plants")
    assert [(int(p["row"]) - 1, int(p["column"]) - 1) for p in plants] == list(
        np.ndindex(tray.rows, tray.columns)
    )
    assert [p["emergence_day"] for p in plants] == ["1.0" if one else "" for one in planted]
    assert all(outputs.areas(pot + 1) == [0] * 4 for pot in bare)
    assert {row["flag"] for row in outputs.table("growth")} == {""}


def test_random_trays_keep_their_ids(run, tmp_path):
    rng = np.random.default_rng(0)
    for seed in range(5):
        tray = Tray(*rng.integers(2, 5, 2), pitch=70, margin=rng.integers(25, 60), seed=seed)
        sizes = rng.uniform(0.5, 1, len(tray.pot_centres)) * (
            rng.random(len(tray.pot_centres)) < 0.8
        )
        turn = rng.uniform(-7, 7)
        expected_masks = write_frames(
            tmp_path / str(seed), [tray.frame(sizes * a, turn=turn) for a in (400, 900)]
        )
        assert_same_ids(run(tmp_path / str(seed), overwrite=True), expected_masks)


@pytest.mark.parametrize("areas", [(200, 500, 1200, 2500), (2500,)])
def test_one_plant_of_several_blobs(run, photos, areas):
    expected_masks = write_frames(
        photos, [Tray(1, 1, 200, habit="leaves").frame(area) for area in areas]
    )
    outputs = run(photos)
    assert len(outputs.table("plants")) == 1
    assert_same_ids(outputs, expected_masks)


@pytest.mark.parametrize(("habit", "last"), [("rosette", 5200), ("disc", 9500)])
def test_touching_plants_keep_their_ids(run, photos, habit, last):
    tray = Tray(1, 3, margin=60, habit=habit)
    expected_masks = write_frames(
        photos, [tray.frame([area, area, 300]) for area in (300, 1200, last)]
    )
    outputs = run(photos)
    assert_same_ids(outputs, expected_masks, min_agreement=0.92)
    assert [outputs.column("flag", plant)[-1] for plant in (1, 2, 3)] == ["overlap", "overlap", ""]
    assert outputs.column("frames_used", 1, "plants") == ["2"]


def test_intermittent_blob_is_not_a_plant(run, photos):
    tray = Tray(1, 2, has_pots=False)
    write_frames(photos, [tray.frame([900, 200 * (day in (1, 4))]) for day in range(6)])
    assert len(run(photos).table("plants")) == 1


def test_grid_option_overrides_detection(run, photos):
    tray = Tray(2, 3, margin=12, habit="disc", has_pots=False)
    expected_masks = write_frames(photos, [tray.frame([0, 9500, 9500, 0, 0, 500])])
    outputs = run(photos, grid="2x3")
    assert_same_ids(outputs, expected_masks, min_agreement=0.9)
    assert outputs.areas(4) == [0]


@pytest.mark.parametrize("transform", [{"shift": (62, -14)}, {"turn": 9}, {"turn": 180}])
def test_moved_tray_is_flagged_and_registered(run, photos, transform):
    tray, sizes = Tray(2, 3, margin=75), np.array([1, 0.5, 0, 0.8, 1.2, 0.7])
    frames = [tray.frame(sizes * (500 + 100 * k), **transform if k > 1 else {}) for k in range(4)]
    expected_masks = write_frames(photos, frames)
    outputs = run(photos)
    assert_same_ids(outputs, expected_masks)
    assert outputs.column("flag") == ["", "", "moved", ""]


def test_every_frame_at_another_zoom_is_flagged(run, photos):
    tray = Tray(2, 2, margin=50)
    write_frames(photos, [tray.frame(900, zoom=zoom) for zoom in (1, 1, 1, 1.15, 1.15)])
    outputs = run(photos)
    assert outputs.column("flag") == ["", "", "", "moved", "moved"]
    assert float(outputs.column("relative_growth_rate_per_day", 1, "plants")[0]) == pytest.approx(
        0, abs=1e-9
    )


def test_truncated_plant_is_flagged(run, photos):
    write_frames(photos, [Tray(1, 1, margin=0).frame(area) for area in (500, 1000, 5000)])
    outputs = run(photos)
    assert outputs.column("flag") == ["", "", "cut"]
    assert outputs.column("peak_area_px", 1, "plants") == [str(outputs.areas()[1])]


def test_a_field_canopy_is_one_plant_with_its_cover(run, photos):
    rng, frames = np.random.default_rng(0), []
    soil, blades = Tray(2, 3, has_pots=False).frame(0)[0], np.zeros((240, 340), np.uint8)
    for _ in range(3):
        for start in rng.integers(-20, 350, (90, 2)):
            cv2.line(blades, start, start + rng.integers(-40, 40, 2), 1, 3)
        frames.append((np.where(blades[..., None], np.uint8([60, 140, 50]), soil), blades.copy()))
    expected_masks = write_frames(photos, frames)
    outputs = run(photos)
    assert len(outputs.table("plants")) == 1
    assert outputs.column("flag") == [""] * 3
    covers = [float(cover) for cover in outputs.column("cover")]
    assert covers == pytest.approx([expected.mean() for expected in expected_masks], abs=0.002)


def test_unrelated_photos_are_separate_series(run, photos):
    trays = [Tray(2, 3, seed=1), Tray(1, 1, 150, seed=2), Tray(3, 2, 80, seed=3)]
    expected_masks = write_frames(photos, [tray.frame(900) for tray in trays])
    outputs = run(photos)
    assert_same_ids(outputs, expected_masks)
    assert outputs.result.series == 3


def test_ids_above_255(run, photos):
    tray = Tray(16, 17, pitch=30, margin=5, habit="disc", has_pots=False)
    expected_masks = write_frames(photos, [tray.frame(90)])
    assert_same_ids(run(photos), expected_masks)
