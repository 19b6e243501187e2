import numpy as np
import pytest
import shapely

from phytolens.core.objects import Objects, unit_circle
from phytolens.inference.suppression import apply_nms
from phytolens.jobs.crowns.outlines import separate_outlines


def make_crowded_stars(seed, count=150):
    random = np.random.default_rng(seed)
    centres, radii = random.uniform(0, 300, (count, 2)), random.uniform(4, 25, (count, 1))
    radii = radii * random.uniform(0.8, 1.2, (count, 2))
    rays = unit_circle(16) * random.uniform(0.75, 1, (count, 16, 1))
    outlines = shapely.polygons(centres[:, None] + radii[:, None] * rays)
    boxes = np.hstack([centres - radii, centres + radii])
    objects = Objects(boxes, random.random(count), np.zeros(count, int), outlines)
    return objects[apply_nms(boxes, objects.scores, 0.25)]


def separate_all(objects):
    return separate_outlines(objects, np.ones(len(objects), bool))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["stars", "boxes", "ragged", "mixed"])
def test_separation_removes_only_overlaps(seed, kind):
    objects = make_crowded_stars(seed)
    ragged = shapely.segmentize(shapely.buffer(objects.outlines, 0.5), 0.7)
    mixed = np.choose(
        np.arange(len(objects)) % 3, [objects.outlines, ragged, np.full(len(ragged), None)]
    )
    outlines = {"stars": objects.outlines, "boxes": None, "ragged": ragged, "mixed": mixed}[kind]
    objects = Objects(objects.boxes, objects.scores, objects.classes, outlines)
    before, after = objects.get_outlines(), separate_all(objects)
    assert shapely.is_valid(after).all()
    assert set(shapely.get_type_id(after)) == {shapely.GeometryType.POLYGON}
    covered = shapely.union_all(after).area
    assert shapely.area(after).sum() == pytest.approx(covered, abs=1e-6)
    assert covered > 0.97 * shapely.union_all(before).area
    assert shapely.area(shapely.difference(after, before)).max() < 1e-6


def test_polygon_is_independent_of_selection():
    objects = make_crowded_stars(9)
    selected = objects.centres[:, 0] < 150
    assert shapely.equals_exact(
        separate_outlines(objects, selected), separate_all(objects)[selected]
    ).all()


def test_equal_crowns_split_overlap_and_isolated_crown_is_unchanged():
    objects = Objects.from_boxes([(0, 0, 20, 20), (14, 0, 34, 20), (60, 0, 80, 30)])
    left, right, lone = separate_all(objects)
    assert (left.bounds[2], right.bounds[0]) == pytest.approx((17, 17), abs=0.01)
    assert lone.area == pytest.approx(np.pi * 10 * 15, rel=0.01)


@pytest.mark.parametrize("small", [(45, 45, 55, 55), (70, 45, 80, 55)])
def test_small_crown_within_a_large_one_takes_only_its_own_area(small):
    objects = Objects.from_boxes([(0, 0, 100, 100), small])
    large_area, small_area = shapely.area(objects.get_outlines())
    assert shapely.area(separate_all(objects)) == pytest.approx(
        [large_area - small_area, small_area]
    )


@pytest.mark.parametrize("seed", range(3))
def test_crowns_below_the_threshold_trim_no_crown_above_it(seed):
    objects = make_crowded_stars(seed)
    outlines = separate_outlines(objects, np.ones(len(objects), bool), threshold=0.5)
    is_confident = objects.scores >= 0.5
    assert shapely.equals_exact(outlines[is_confident], separate_all(objects[is_confident])).all()
    assert shapely.area(outlines).sum() == pytest.approx(shapely.union_all(outlines).area)
