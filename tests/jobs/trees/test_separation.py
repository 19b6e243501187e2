import numpy as np

from phytolens.core.objects import Objects
from phytolens.jobs.trees.separation import CROWN, TRUNK, separate_trees


def separate_boxes(boxes, scores, trunks=(), lone_trunks=True):
    trunk_margin = np.full((480, 640), -5, np.float32)
    for left, top, right, bottom in trunks:
        trunk_margin[top:bottom, left:right] = 5
    return separate_trees(Objects.from_boxes(boxes, scores), trunk_margin, lone_trunks)


def test_near_central_tree_is_subject_and_occludes():
    actual = separate_boxes([(0, 0, 340, 330), (250, 120, 400, 460)], [0.8, 0.5])
    assert actual.objects.scores.tolist() == [0.5, 0.8]
    assert (actual.ids[200, 300], actual.ids[200, 100], actual.ids[470, 10]) == (1, 2, 0)


def test_duplicate_detection_is_dropped():
    assert len(separate_boxes([(100, 50, 400, 400), (150, 50, 300, 250)], [0.8, 0.5]).objects) == 1


def test_close_trunk_uses_part_mask_edges():
    actual = separate_boxes([(297, 0, 363, 470)], [0.7], [(300, 0, 360, 480)])
    assert actual.objects.boxes.tolist() == [[300, 0, 360, 480]]
    assert not (actual.parts == CROWN).any()


def test_only_trunk_below_crown_is_assigned():
    actual = separate_boxes(
        [(200, 50, 400, 400)], [0.7], [(297, 390, 303, 440), (500, 200, 510, 300)]
    )
    assert (actual.parts[430, 300], actual.parts[250, 505]) == (TRUNK, 0)


def test_undetected_trunk_requires_lone_trunks():
    assert separate_boxes([], [], [(300, 0, 360, 480)]).ids[9, 330] == 1
    assert not separate_boxes([], [], [(300, 0, 360, 480)], lone_trunks=False).ids.any()


def test_ids_parts_and_boxes_agree():
    random = np.random.default_rng(0)
    for _ in range(15):
        corners = np.sort(random.integers(0, 480, (12, 2, 2)), axis=1).reshape(-1, 4)
        corners[:, 2:] += 1
        actual = separate_boxes(corners[:8], random.random(8), corners[8:])
        assert np.array_equal(actual.ids > 0, actual.parts > 0)
        assert actual.ids.max() == len(actual.objects)
        for tree, box in enumerate(actual.objects.boxes, 1):
            rows, columns = np.nonzero(actual.ids == tree)
            assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
