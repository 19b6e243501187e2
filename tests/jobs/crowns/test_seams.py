"""Seams between blocks and borders between rasters leave no trace."""

import json

import numpy as np
import pytest
import shapely
from rasterio.warp import calculate_default_transform, reproject

from phytolens.core.grid import Window
from phytolens.inference.tiling import Tiling
from tests.support.orchards import (
    EAST,
    NORTH,
    TILE,
    UTM,
    Run,
    create_disc_model,
    draw_orchard,
    find_discs,
    north_up,
    scatter_discs,
    write_raster,
)

SIDE = 600
SEAM = next(iter(Tiling.from_window(Window(0, 0, SIDE, SIDE), create_disc_model().spec))).core.right


def run_on_discs(tmp_path, discs, model=None, size=(SIDE, SIDE)):
    return Run(write_raster(tmp_path / "a.tif", draw_orchard(*size, discs)), model=model)


def measure_overlap(shapes):
    return shapely.area(shapes).sum() - shapely.union_all(shapes).area


@pytest.mark.parametrize("shift", [-21, -1, 0, 1, 13])
def test_corner_crown_is_merged_and_touching_crowns_are_not(tmp_path, shift):
    at = SEAM + shift
    discs = [(at, at, 20), (at - 14, 90, 14), (at + 14, 90, 14), (90, at - 25, 25), (90, at + 9, 9)]
    model = create_disc_model(lambda pixels: find_discs(pixels, by_green=True))
    run_on_discs(tmp_path, discs, model).match_discs(discs, tolerance=0)


@pytest.mark.parametrize("shift", [(0, 0), (9, -30), (-45, 70), (75, 75), (0, 100)])
def test_crown_wider_than_the_overlap_is_whole(tmp_path, shift):
    discs = [(SEAM + shift[0], SEAM + shift[1], 85)]
    run = run_on_discs(tmp_path, discs)
    run.match_discs(discs, tolerance=0)
    assert run["area_m2"][0] == pytest.approx(np.pi * 8.5**2, rel=0.01)
    assert run.rows[0]["at_edge"] == "false"


def test_outlined_fragments_are_joined_into_one_polygon(tmp_path):
    def with_masks(pixels):
        outputs = find_discs(pixels)
        masks = np.zeros((len(outputs["boxes"]), 64, 64), np.float32)
        for mask, (left, top, right, bottom) in zip(masks, outputs["boxes"], strict=True):
            rows, columns = (
                np.linspace(a, b - 1, 64).astype(int) for a, b in [(top, bottom), (left, right)]
            )
            mask[:] = pixels[rows[:, None], columns, 0] == 40
        return outputs | {"masks": masks}

    run = run_on_discs(tmp_path, [(SEAM + 5, SEAM - 5, 80)], create_disc_model(with_masks))
    (shape,) = run.layer().shapes
    disc = shapely.Point(EAST + SEAM / 10 + 0.5, NORTH - SEAM / 10 + 0.5).buffer(8)
    assert shape.geom_type == "Polygon"
    assert shape.intersection(disc).area / shape.union(disc).area > 0.96


def test_false_positives_in_block_margins_are_dropped(tmp_path):
    def detect_at_edges(pixels):
        along = np.arange(40, TILE - 60, 30)
        corners = [(0, a) for a in along] + [(a, TILE - 20) for a in along]
        boxes = np.hstack([corners, np.add(corners, 20)])
        return {"boxes": boxes, "scores": np.full(len(boxes), 0.9), "classes": 0 * boxes[:, 0]}

    run = run_on_discs(tmp_path, [], create_disc_model(detect_at_edges))
    assert len(run)
    assert ((run["xmin"] == 0) | (run["ymax"] > SIDE - 20)).all()


def test_crown_survives_when_blocks_disagree_on_its_centre(tmp_path):
    def shift_outwards(pixels):
        outputs = find_discs(pixels)
        outwards = np.sign(outputs["boxes"][:, :1] - TILE / 2) * [3, 0, 3, 0]
        return outputs | {"boxes": outputs["boxes"] + outwards}

    discs = [(SEAM, 100, 15)]
    run_on_discs(tmp_path, discs, create_disc_model(shift_outwards)).match_discs(discs, tolerance=3)


def test_chain_of_overlaps_across_a_seam_keeps_its_ends(tmp_path):
    def chain(pixels):
        boxes = find_discs(pixels)["boxes"][:, None] + np.outer([-10, 0, 10], [1, 0, 1, 0])
        scores = np.tile([0.9, 0.5, 0.8], len(boxes))
        return {"boxes": boxes.reshape(-1, 4), "scores": scores, "classes": 0 * scores}

    run = run_on_discs(tmp_path, [(SEAM, 100, 12)], create_disc_model(chain))
    assert sorted(run["score"]) == [0.8, 0.9]


@pytest.mark.parametrize("size", [(333, 70), (70, 61), (257, 449), (900, 700)])
def test_all_trees_are_detected_at_any_raster_size(tmp_path, size):
    discs = np.add(scatter_discs(1, *size), (size[0] % 60, size[1] % 60, 0))
    run_on_discs(tmp_path, discs, size=size).match_discs(discs, tolerance=0)


def test_outlines_do_not_overlap_across_seams(tmp_path):
    def enlarge_boxes(pixels):
        outputs = find_discs(pixels)
        return outputs | {"boxes": outputs["boxes"] + np.array([-11, -11, 11, 11])}

    discs = scatter_discs(2, SIDE, SIDE, cell=40)
    run = run_on_discs(tmp_path, discs, create_disc_model(enlarge_boxes, nms_iou=0.5))
    shapes = run.layer().shapes
    assert len(shapes) == len(discs)
    assert shapely.is_valid(shapes).all()
    assert measure_overlap(shapes) < 1e-6
    sizes = run.boxes[:, 2:] - run.boxes[:, :2]
    assert 0.85 < shapely.area(shapes).sum() / (sizes.prod(axis=1).sum() * np.pi / 400) < 0.98


BORDER_DISCS = [(300, 60, 25), (291, 140, 18), (310, 480, 40), (300, 280, 22), (90, 284, 12)]
BORDER_DISCS += [(480, 270, 15), (70, 70, 20), (520, 500, 20), (284, 380, 16)]


def write_tiles(directory, overlap=0):
    pixels = draw_orchard(SIDE, SIDE, BORDER_DISCS)
    for top, bottom in (0, 280 + overlap), (280 - overlap, SIDE):
        for left, right in (0, 300 + overlap), (300 - overlap, SIDE):
            crop = pixels[top:bottom, left:right]
            write_raster(directory / f"{top}-{left}.tif", crop, north_up(left=left, top=top))
    return directory


def assert_border_discs(run, tolerance):
    x, y, radius = np.transpose(BORDER_DISCS) / 10
    errors = np.hypot(run["x"] - (EAST + x[:, None]), run["y"] - (NORTH - y[:, None]))
    assert len(run) == len(x)
    assert errors.min(axis=1).max() <= tolerance
    assert run["diameter_m"][errors.argmin(axis=1)] == pytest.approx(2 * radius, abs=2 * tolerance)


@pytest.mark.parametrize(("overlap", "gsd"), [(0, 0.1), (0, 0.15), (7, 0.1), (40, 0.15)])
def test_adjoining_rasters_count_a_border_tree_once_and_whole(tmp_path, overlap, gsd):
    run = Run(write_tiles(tmp_path / "in", overlap), model=create_disc_model(gsd=gsd))
    assert_border_discs(run, tolerance=1.1 * gsd)
    assert {row["at_edge"] for row in run.rows} == {"false"}
    assert run.boxes.min() >= 0
    rasters = json.loads((run.output / "run.json").read_text())["rasters"]
    assert sum(raster["imaged_m2"] for raster in rasters) == pytest.approx(3600, rel=0.005)


def test_rasters_in_two_projections_adjoin_too(tmp_path):
    pixels = draw_orchard(SIDE, SIDE, BORDER_DISCS)
    write_raster(tmp_path / "in" / "a.tif", pixels[:, :305])
    east = np.dstack([pixels, np.full((SIDE, SIDE), 255, np.uint8)])[:, 295:].transpose(2, 0, 1)
    bounds = (EAST + 29.5, NORTH - 60, EAST + 60, NORTH)
    transform, width, height = calculate_default_transform(UTM, "EPSG:32633", 305, SIDE, *bounds)
    warped = np.zeros((4, height, width), np.uint8)
    reproject(east, warped, north_up(left=295), None, None, UTM, None, transform, "EPSG:32633")
    write_raster(tmp_path / "in" / "b.tif", warped.transpose(1, 2, 0), transform, "EPSG:32633")
    run = Run(tmp_path / "in")
    assert sorted(run["diameter_m"]) == pytest.approx(
        sorted(d[2] / 5 for d in BORDER_DISCS), rel=0.06
    )


def test_two_surveys_of_the_same_ground_are_each_counted(tmp_path):
    write_tiles(tmp_path / "in" / "2020")
    write_tiles(tmp_path / "in" / "2021")
    years = [row["image_path"][:4] for row in Run(tmp_path / "in").rows]
    assert years == ["2020"] * len(BORDER_DISCS) + ["2021"] * len(BORDER_DISCS)


def shorten_at_edges(pixels):
    """Like a network, end the box of a truncated crown a few pixels before the input's edge."""
    outputs = find_discs(pixels)
    height, width = pixels.shape[:2]
    return outputs | {"boxes": outputs["boxes"].clip(5, [width - 5, height - 5] * 2)}


@pytest.mark.parametrize("shift", [(0, 0), (20, -35), (-51, 51), (60, 0), (0, -110), (145, 3)])
def test_30_m_crown_is_whole_at_a_corner_of_full_size_blocks(tmp_path, shift):
    model = create_disc_model(shorten_at_edges, gsd=0.15, fixed_side=None)
    seam = next(iter(Tiling.from_window(Window(0, 0, 1300, 1300), model.spec))).core.right
    discs = [(seam + shift[0], seam + shift[1], 100)]
    path = write_raster(tmp_path / "a.tif", draw_orchard(1300, 1300, discs), north_up(0.15))
    Run(path, model=model).match_discs(discs, tolerance=0)


def count_pixels(sizes):
    return lambda pixels: sizes.append(pixels[..., 0].size) or find_discs(pixels)


@pytest.mark.parametrize("reverse", [False, True])
def test_small_tiles_cost_and_give_the_same_as_one_file(tmp_path, reverse):
    discs = scatter_discs(5, 500, 400)
    pixels, whole_sizes, tile_sizes = draw_orchard(500, 400, discs), [], []
    corners = [(left, top) for top in range(0, 400, 100) for left in range(0, 500, 100)]
    for index, (left, top) in enumerate(corners[:: -1 if reverse else 1]):
        crop = pixels[top : top + 100, left : left + 100]
        write_raster(tmp_path / "in" / f"{index}.tif", crop, north_up(left=left, top=top))
    path = write_raster(tmp_path / "a.tif", pixels)
    whole = Run(path, model=create_disc_model(count_pixels(whole_sizes), gsd=0.15))
    tiles = Run(tmp_path / "in", model=create_disc_model(count_pixels(tile_sizes), gsd=0.15))
    assert tile_sizes == whole_sizes
    errors = np.hypot(*(tiles[name] - whole[name][:, None] for name in "xy"))
    assert len(tiles) == len(whole) == len(discs)
    assert errors.min(axis=1).max() < 0.16
    indices = [int(row["image_path"][:-4]) for row in tiles.rows]
    assert indices == sorted(indices)
    lefts = np.array(corners[:: -1 if reverse else 1])[indices, 0]
    assert np.abs((tiles["x"] - EAST) * 10 - lefts - 50).max() <= 51.5


def test_network_skips_the_missing_part_of_a_diagonal_corridor(tmp_path):
    discs, sizes = [(at, at, 25) for at in range(50, 1950, 70)], []
    rows, columns = np.ogrid[:2000, :2000]
    alpha = (np.abs(rows - columns) < 100).astype(np.uint8) * 255
    path = write_raster(tmp_path / "a.tif", np.dstack([draw_orchard(2000, 2000, discs), alpha]))
    Run(path, model=create_disc_model(count_pixels(sizes), fixed_side=None)).match_discs(
        discs, tolerance=0
    )
    assert sum(sizes) < alpha.size / 2  # The corridor touches all four blocks.
