import numpy as np

from phytolens.core.class_map import UNKNOWN, ClassMap
from phytolens.core.objects import Objects
from phytolens.reports.drawing import draw_overlay


def test_outlines_scale_with_the_image():
    pixels = np.zeros((200, 400, 3), np.uint8)
    image = draw_overlay(pixels, Objects.from_boxes([[100, 40, 300, 160]]), long_side=200)
    rows, columns = np.nonzero(image.max(axis=2) > 60)
    assert image.shape == (100, 200, 3)
    assert np.allclose(
        [columns.min(), rows.min(), columns.max(), rows.max()], [50, 20, 150, 80], atol=1
    )
    assert not image[50, 100].any()
    assert not pixels.any()


def test_clear_and_unknown_classes_are_not_tinted():
    class_map = ClassMap(np.array([[0, 1, UNKNOWN]], np.uint8))
    pixels = np.full((1, 3, 3), 100, np.uint8)
    image = draw_overlay(pixels, class_map=class_map, palette=[(0, 0, 0), (200, 0, 100)], clear=[0])
    assert image[0].tolist() == [[100, 100, 100], [150, 50, 100], [100, 100, 100]]
