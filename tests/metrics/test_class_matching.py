import pytest

from phytolens.metrics.class_matching import match_classes


@pytest.mark.parametrize(
    ("names", "others", "expected"),
    [
        (["Pine ", "oak"], ["OAK", "pine"], [1, 0]),
        (["background", "foreground"], ["background", "plant"], [0, 1]),
        (["class 0", "class 2", "class 7"], ["sky", "road", "tree", "car"], [0, 2, None]),
        (["oak", "pine"], ["ash", "birch"], [None, None]),
        (["oak", "pine"], ["oak", "ash"], [0, None]),
        (["crown"], ["Tree"], [0]),
        (["oak", "pine"], ["tree"], [None, None]),
    ],
)
def test_match_classes(names, others, expected):
    assert match_classes(names, others) == expected
