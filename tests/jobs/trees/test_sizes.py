from dataclasses import replace

import cv2
import numpy as np
import pytest

from phytolens.jobs.trees.camera import Camera
from phytolens.jobs.trees.sizes import CaptureGeometry, measure_tree
from tests.support.drawn_trees import DrawnTree, Viewpoint, draw_tree, generate_scenes

SMALL = Viewpoint(focal_px=750, size=(756, 1008))
CLOSE = Viewpoint(distance_m=1.2, pitch_deg=0, focal_px=750, size=(756, 1008))


def measure_scene(tree, view, pitch_known=False, masks=None, **options):
    pitch = view.pitch_deg if pitch_known else None
    geometry = CaptureGeometry(view.distance_m, view.focal_px, pitch, view.camera_height_m)
    return measure_tree(*(masks or draw_tree(tree, view)), geometry, **options)


@pytest.mark.parametrize(("tree", "view"), [*generate_scenes(4), *generate_scenes(3, domed=True)])
def test_tilted_and_leaning_trees_are_within_one_percent(tree, view):
    masks = draw_tree(tree, view)
    for pitch_known in (True, False):
        sizes = measure_scene(tree, view, pitch_known, masks)
        assert sizes.flags == []
        assert sizes.height_m == pytest.approx(tree.height_m, rel=0.01)
        assert sizes.crown_width_m == pytest.approx(tree.crown_width_m, rel=0.01)
        assert sizes.dbh_cm == pytest.approx(tree.dbh_cm, rel=0.01)
        assert sizes.lean_deg == pytest.approx(tree.lean_deg, abs=1.5)
        assert sizes.pitch_deg == pytest.approx(view.pitch_deg, abs=0.2)
        assert sizes.pitch_source == ("survey" if pitch_known else "base")
        assert sizes.dbh_method == "above_base"


@pytest.mark.parametrize(("lean", "bearing", "pitch"), [(0, 0, 0), (15, 0, 0), (-8, 9, 10)])
def test_close_view_corrects_for_tangents_and_lean(lean, bearing, pitch):
    view = replace(CLOSE, bearing_deg=bearing, pitch_deg=pitch, camera_height_m=1.3)
    sizes = measure_scene(DrawnTree(dbh_cm=50, lean_deg=lean), view, pitch_known=bool(pitch))
    assert sizes.dbh_cm == pytest.approx(50, rel=0.01)  # A flat strip would read 42.
    assert sizes.dbh_method == "frame_middle"
    assert (sizes.height_m, sizes.crown_width_m) == (None, None)
    assert sizes.flags == ["top_cut", "base_cut", "no_crown"]


def test_undergrowth_is_not_mistaken_for_base():
    view = replace(CLOSE, distance_m=1.0, camera_height_m=1.3)
    crown, trunk = draw_tree(DrawnTree(dbh_cm=20), view)
    trunk[-len(trunk) // 6 :] = False
    sizes = measure_scene(None, view, masks=(crown, trunk))
    assert sizes.dbh_method == "frame_middle"
    assert sizes.dbh_cm == pytest.approx(20, rel=0.01)
    trunk[len(trunk) // 2 :] = False
    assert measure_scene(None, view, masks=(crown, trunk)).dbh_method != "frame_middle"


def test_dbh_is_taken_at_breast_height():
    view = replace(SMALL, distance_m=4, pitch_deg=0)
    sizes = measure_scene(DrawnTree(), view)
    assert sizes.lines["dbh_cm"][:, 1] == pytest.approx(504 + 750 * 0.2 / 4, abs=2)


@pytest.mark.parametrize(
    ("change", "flags", "missing"),
    [
        ({"pitch_deg": 0}, ["top_cut"], {"height_m"}),
        ({"bearing_deg": 19}, ["crown_cut"], {"crown_width_m"}),
    ],
)
def test_truncated_size_is_missing(change, flags, missing):
    tree = DrawnTree()
    sizes = measure_scene(tree, replace(SMALL, **change))
    assert sizes.flags == flags
    for name in ("height_m", "crown_width_m", "dbh_cm"):
        expected = None if name in missing else pytest.approx(getattr(tree, name), rel=0.04)
        assert getattr(sizes, name) == expected


def test_crown_width_is_measured_with_slightly_truncated_base():
    sizes = measure_scene(
        DrawnTree(4, 2, 10), replace(SMALL, distance_m=6, pitch_deg=8, size=(756, 500))
    )
    assert (sizes.flags, sizes.pitch_source) == (
        ["breast_height_unknown", "base_cut"],
        "frame_edge",
    )
    assert sizes.crown_width_m == pytest.approx(2, rel=0.03)


def test_crown_width_without_base_requires_pitch():
    view = replace(SMALL, pitch_deg=45)
    assert "tilt_unknown" in measure_scene(DrawnTree(), view).flags
    assert measure_scene(DrawnTree(), view, True).crown_width_m == pytest.approx(6, rel=0.02)


def test_thin_trunk_requires_refinement():
    tree, fine = DrawnTree(dbh_cm=14), Viewpoint()
    sizes = measure_scene(tree, SMALL)
    assert (sizes.dbh_cm, sizes.flags) == (None, ["trunk_too_thin"])
    assert sizes.height_m == pytest.approx(12, rel=0.01)

    def refine_trunk(corner, side):
        (left, top), reach = corner * 4, side * 4
        return draw_tree(tree, fine)[1][top : top + reach, left : left + reach], 1.0

    assert measure_scene(tree, SMALL, refine_trunk=refine_trunk).dbh_cm == pytest.approx(
        14, rel=0.03
    )


def test_forked_hidden_and_cut_trunks_are_flagged():
    crown, trunk = draw_tree(DrawnTree(dbh_cm=20), CLOSE)
    forked, hidden = trunk | np.roll(trunk, 200, 1), trunk.copy()
    hidden[350:650] = False
    cut = np.zeros_like(trunk)
    cut[:, :90] = True
    for mask, flag in ((forked, "trunk_forked"), (hidden, "trunk_hidden"), (cut, "trunk_cut")):
        sizes = measure_scene(None, CLOSE, masks=(crown, mask))
        assert (sizes.dbh_cm, sizes.flags[0]) == (None, flag)


def test_side_branch_does_not_increase_dbh():
    crown, trunk = draw_tree(DrawnTree(dbh_cm=20), CLOSE)
    branched = cv2.line(trunk.astype(np.uint8), (378, 520), (700, 420), 1, 30) > 0
    assert measure_scene(None, CLOSE, masks=(crown, branched)).dbh_cm == pytest.approx(20, rel=0.01)


def test_any_mask_gives_sizes_or_flags():
    random = np.random.default_rng(0)
    for _ in range(150):
        size = random.integers(1, 90, 2)
        parts = cv2.resize(random.choice(3, (4, 5)).astype(np.uint8), size, interpolation=0)
        parts = np.pad(parts, random.choice([0, 9], (2, 2)))
        if parts.any():
            pitch = random.uniform(-80, 80) if random.random() < 0.5 else None
            geometry = CaptureGeometry(random.uniform(0.1, 30), random.uniform(20, 300), pitch)
            sizes = measure_tree(parts == 1, parts == 2, geometry)
            values = [sizes.height_m, sizes.crown_width_m, sizes.dbh_cm]
            assert all(0 < value < 1e4 for value in values if value is not None)
            assert bool(sizes.flags) == (None in values)


def test_pixels_and_directions_round_trip():
    camera = Camera(900, (400, 300), pitch=0.4).turn_towards((650, 500))
    assert camera.unproject((650, 500))[0] == pytest.approx(0, abs=1e-12)
    assert camera.project(*camera.unproject((12, 34))) == pytest.approx((12, 34))
